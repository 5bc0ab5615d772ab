"""The cures for silent faults are exact, are planned where they are needed, and nowhere else.

``tests/remedies`` takes each through the real converter.
"""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as f

from pytest_edgeconform import backends, rewrites
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.rewrites.graph import library
from pytest_edgeconform.rewrites.graph.base import applying
from tests.remedies import silent
from tests.remedies.silent import FAULTS, HEADS, IMAGE, KERNEL, ROWS, SCALE, B, W, X, dense
from tests.rewrites.graph.helpers import assert_exact, assert_same, exported, few
from tests.rewrites.helpers import noise

CURES = {name for fault in FAULTS.values() for name in fault.names}


def planned(model, inputs, backend, **settings):
    chosen = backends.get(backend)
    graph = rewrites.Graph(exported(model, *inputs))
    return {cure.rewrite.name for cure in library.plan(graph, chosen, chosen.settings(settings))}


def assert_cured_exactly(name, model, *inputs):
    """Unlike ``assert_exact``, it lets the rewrite find nothing to do."""
    graph = rewrites.Graph(exported(model, *inputs))
    list(applying(graph, [getattr(rewrites, name)]))
    torch.testing.assert_close(graph.run(*inputs)[0], model(*inputs), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "bias-of-scores",
        "bias-of-attention",
        "constant-with-a-batch",
        "many-groups",
        "padded-maximum",
        "output-also-pooled",
        "zero-as-a-dimension",
    ],
)
def test_a_second_form_of_a_fault_is_predicted_and_cured(name):
    fault = FAULTS[name]
    assert fault.by in planned(fault.model, fault.inputs, fault.backend)
    assert_exact([getattr(rewrites, fault.by)], fault.model, *fault.inputs)


@pytest.mark.parametrize("model", silent.BEHIND_MOVES.values(), ids=silent.BEHIND_MOVES)
def test_a_constant_is_aligned_behind_what_the_converter_drops_or_moves(model):
    assert "align_constant_operands" in planned(model, (X,), "litert-gpu")
    assert_exact([rewrites.align_constant_operands], model, X)


@pytest.mark.parametrize(("biases", "lost"), [((None, B), True), ((B, B), False)])
def test_a_normalised_output_is_lost_to_the_one_layer_without_a_bias(biases, lost):
    weight = noise(8, 8)

    def model(x):
        hidden = f.layer_norm(dense(x), [8], SCALE, B)
        return hidden, *(f.linear(hidden, weight, bias) for bias in biases)

    assert ("copy_merged_outputs" in planned(model, (X,), "litert-gpu")) == lost
    if lost:
        assert_exact([rewrites.copy_merged_outputs], model, X)


def test_a_transpose_of_one_entry_is_the_same_output():
    def model(x):
        return (score := x.sum().reshape(1, 1)), score.t()

    assert "separate_outputs" in planned(model, (X,), "litert-gpu")
    assert_exact([rewrites.separate_outputs], model, X)


def test_a_select_between_uniform_constants_is_made_at_the_size_of_its_mask():
    def model(x):
        return torch.where(x[..., :1] > 0, torch.zeros(x.shape), -9.0).sin()

    assert {"align_selects", "expand_by_cat"} <= planned(model, (X,), "litert-gpu")
    assert_exact([rewrites.align_selects], model, X)


@few
@given(st.sampled_from([0.1, 1.0, 30.0, 1e4]))
def test_only_the_tanh_form_of_gelu_is_written_out(scale):
    def model(x):
        return f.gelu(x, approximate="tanh")

    assert planned(model, (X,), "xnnpack") == {"write_out_tanh_gelu"}
    assert not planned(f.gelu, (X,), "xnnpack")
    assert_exact([rewrites.write_out_tanh_gelu], model, X * scale)


def test_a_bias_that_is_fused_across_a_transpose_is_left():
    assert not planned(lambda x: dense(x).mT + silent.COLUMN, (X,), "litert-gpu")


def healthy(x, image):
    rows = f.layer_norm(f.gelu(dense(x)) * SCALE + ROWS, [8], SCALE, B)
    maps = f.max_pool2d(f.conv2d(image, KERNEL).relu(), 2, padding=1)
    return rows, f.linear(rows, W.t().contiguous()).softmax(-1), f.leaky_relu(maps)


@pytest.mark.parametrize("backend", ["webgpu", "litert-gpu", "onnx-webgpu"])
def test_a_healthy_model_gets_none(backend):
    assert not planned(healthy, (X, IMAGE), backend) & CURES


@pytest.mark.parametrize(
    ("name", "backend", "settings"),
    [
        ("layer-scale", "litert-gpu", {"version": "2.5"}),
        ("narrow-groups", "litert-gpu", {"version": "2.4"}),
        ("six-channels", "onnx-web", silent.JSEP),
        ("six-channels", "onnx", {}),
    ],
)
def test_a_runtime_without_the_fault_does_not_get_the_cure(name, backend, settings):
    fault = FAULTS[name]
    assert fault.by not in planned(fault.model, fault.inputs, backend, **settings)


def test_a_finding_leads_to_the_cure_for_a_case_of_its_rule():
    finding = Finding(Kind.WRONG, "litert.conv-groups", "it is wrong")
    found = library.cures([finding], backends.get("litert-gpu"))
    assert "regroup_convolutions" in [cure.rewrite.name for cure in found]


@few
@given(st.data(), st.lists(st.integers(1, 3), min_size=1, max_size=4))
def test_any_broadcast_with_a_constant(data, shape):
    def some_of_it():
        rank = data.draw(st.integers(1, len(shape)))
        return noise(*(data.draw(st.sampled_from([size, 1])) for size in shape[-rank:]))

    constant = some_of_it() + 5
    assert_cured_exactly("align_constant_operands", lambda x: constant - x, some_of_it())


@few
@given(st.sampled_from([2, 3, 12]), st.integers(1, 3), st.integers(2, 5), st.integers(1, 2))
def test_any_groups(groups, inputs, outputs, spatial):
    weight, bias = noise(groups * outputs, inputs, *[1] * spatial), noise(groups * outputs)
    convolve = (f.conv1d, f.conv2d)[spatial - 1]
    x = noise(2, groups * inputs, *[4] * spatial)
    assert_exact(
        [rewrites.regroup_convolutions], lambda x: convolve(x, weight, bias, 2, 1, 1, groups), x
    )


@few
@given(st.integers(4, 8), st.integers(2, 3), st.integers(1, 3), st.booleans())
def test_any_padded_average(side, window, stride, ceil):
    def pool(x):
        return f.avg_pool2d(x, window, stride, 1, ceil)

    assert_exact([rewrites.keep_ops_apart], pool, noise(1, 2, side, side + 1))


@pytest.mark.parametrize("divisor", [0.1, -0.3, 7.0, 1e-3])
def test_floor_division_at_the_multiples(divisor):
    x = torch.cat([torch.arange(-3000, 3000) * divisor, noise(500) * 50])
    program = rewrites.rewrite_program(
        exported(lambda x: x // divisor, x), [rewrites.exact_floor_division]
    )
    assert torch.equal(program.module()(x), x // divisor)


def test_levelled_joins_hold_at_other_sizes():
    def model(x):
        deep = x.tanh().sin().exp()
        return torch.where(x > 0, deep, x) * deep.sum(-1, keepdim=True)

    shapes = (({1: torch.export.Dim("n", max=9)},),)
    program = exported(model, X, dynamic_shapes=shapes)
    program = rewrites.rewrite_program(
        program, [rewrites.follow_dynamic_sizes, rewrites.level_dynamic_joins]
    )
    assert_same(program, model, noise(1, 3, 6))


def test_a_whole_scale_of_attention_is_kept():
    def attend(q):
        return f.scaled_dot_product_attention(q, q, q, scale=1.0)

    assert_exact([rewrites.separate_scalar_types], attend, HEADS)
