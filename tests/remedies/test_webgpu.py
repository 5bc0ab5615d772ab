"""Remedies for WebGPU payloads that the partitioner does not write from a plain model.

The payloads are built by hand, as the rules see them.
"""

from dataclasses import replace

import pytest

from tests.remedies.following import Claim, printed
from tests.webgpu.graphs import constant, f16, f32, findings, i32, op, program, size, tensor
from tests.webgpu.twins import (
    cached,
    conv,
    q4_linear,
    q8_conv,
    relu_with,
    returning_a_constant,
    unary,
)

MOST = 64 * 65_535


def cropped_transpose():
    wide = f32(1, 1, 5, 5)
    whole = conv(f32(1, 1, 4, 4), f32(1, 1, 2, 2), wide, transposed=True)
    return program(whole, op("slice_copy.Tensor", wide, 2, 0, 4, 1, f32(1, 1, 4, 5)))


def through(shape, call, x, result):
    """``call`` between two reshapes, the first of them to ``shape``."""
    inner = call(flat := f32(*shape))
    return program(
        op("view_copy", x, shape, flat),
        inner,
        op("view_copy", inner.outputs[0], result.shape, result),
    )


def pool(window):
    settings = (window,), (2,), (0,), (1,), True
    return op("max_pool2d_with_indices", f32(1, 1, 2, 2), *settings, [f32(1, 1, 1, 1)])


def sampling(padding, aligned):
    return unary("grid_sampler_2d", f32(1, 2, 2, 2), 0, padding, aligned)(f32(1, 1, 2, 2))


def cast(count):
    return op("_to_copy", f32(count), i32(count))


def size_from(source):
    copied = op("clone", given := i32(1), None, copy := i32(1))
    chosen = {"computed": copy, "input": given}[source]
    return program(copied, op("et_vk:select_as_symint", chosen, 0, 0, size()))


def rotary(*table):
    return unary("et_vk:apply_rotary_emb_interleaved", f32(*table))(f32(2, 5, 8))


def relu_of(x):
    return program(unary("relu")(x), inputs=lambda _: f32(4), outputs=lambda _: f32(4))


PAD = unary("constant_pad_nd", (0, 0), 0.0)
#: For each rule, a payload that breaks it, and the same once the remedy is followed.
PAYLOADS = {
    "bias-shape": (
        op("addmm", f32(1, 4), f32(2, 3), f32(3, 4), 1, 1, f32(2, 4)),
        program(
            op("mm", f32(2, 3), f32(3, 4), product := f32(2, 4)),
            op("add.Tensor", product, f32(1, 4), 1, f32(2, 4)),
        ),
    ),
    "constant-output": (
        returning_a_constant("et_vk:prepack"),
        op("add.Tensor", constant([1, 2]), f32(2), 1, f32(2)),
    ),
    "dispatch-limit": (cast(MOST + 4), program(cast(MOST), cast(4))),
    "empty-tensor": (
        op("cat", [f32(0, 4), f32(2, 4)], 0, f32(2, 4)),
        op("cat", [f32(2, 4)], 0, f32(2, 4)),
    ),
    "grid-sample-mode": (sampling(0, False), sampling(1, True)),
    "half-precision": (relu_of(f16(4)), relu_of(f32(4))),
    "index-form": (
        op("index.Tensor", f32(4, 3), [i32(2)], f32(2, 3)),
        op("index_select", f32(4, 3), 0, i32(2), f32(2, 3)),
    ),
    "io-count": (relu_with("inputs")(lambda _: None), relu_with("inputs")(replace)),
    "io-dtype": (
        relu_with("inputs")(lambda x: tensor("float64", *x.shape)),
        relu_with("inputs")(replace),
    ),
    "io-shape": (relu_with("outputs")(lambda _: f32(1, 2, 3, 5)), relu_with("outputs")(replace)),
    "kv-cache": (cached(batch=2), cached(batch=1)),
    "output-padding": (
        conv(f32(1, 1, 4, 4), f32(1, 1, 2, 2), f32(1, 1, 4, 4), transposed=True, extra=1),
        cropped_transpose(),
    ),
    "pool-window": (pool(3), pool(2)),
    "quantized-form": (
        q8_conv(groups=2),
        conv(f32(1, 4, 6, 6), constant([[[[0] * 3] * 3] * 2] * 4), f32(1, 4, 4, 4), groups=2),
    ),
    "quantized-width": (q4_linear(12), q4_linear(16)),
    "rank": (
        PAD(f32(1, 1, 2, 2, 2)),
        through((2, 2, 2), PAD, f32(1, 1, 2, 2, 2), f32(1, 1, 2, 2, 2)),
    ),
    "reduce-adjacent": (
        op("sum.dim_IntList", f32(2, 3, 4), (0, 2), False, f32(3)),
        program(
            op("sum.dim_IntList", f32(2, 3, 4), (2,), False, rows := f32(2, 3)),
            op("sum.dim_IntList", rows, (0,), False, f32(3)),
        ),
    ),
    "reduce-last": (
        op("amax", f32(2, 3), (0,), False, f32(3)),
        program(
            op("permute_copy", f32(2, 3), (1, 0), columns := f32(3, 2)),
            op("amax", columns, (-1,), False, f32(3)),
        ),
    ),
    "rotary-shape": (rotary(2, 5, 8), rotary(5, 8)),
    "symint-source": (size_from("computed"), size_from("input")),
}
CLAIMS = {rule: Claim(f"webgpu.{rule}") for rule in PAYLOADS}


@pytest.mark.parametrize("rule", PAYLOADS)
def test_the_remedy_cures_the_payload(rule):
    CLAIMS[rule].hold(*(printed(findings(payload)) for payload in PAYLOADS[rule]))
