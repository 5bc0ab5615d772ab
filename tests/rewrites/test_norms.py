import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform.rewrites import (
    RewriteError,
    add_zero_bias,
    flatten_layer_norm,
    fp16_safe_norm,
    pad_layer_norm,
    unit_rms_weight,
)
from tests.rewrites.helpers import (
    Net,
    assert_exact,
    exported_calls,
    noise,
    op_names,
    randomised,
    rewritten,
    seeded,
)

shapes = st.lists(st.integers(3, 8), min_size=1, max_size=3)
leads = st.lists(st.integers(1, 3), max_size=2)
epsilons = st.sampled_from([1e-12, 1e-6, 0.1])


def layer_norm(shape, weight, bias, eps=1e-5):
    parts = {
        name: nn.Parameter(torch.ones(shape)) if wanted else None
        for name, wanted in (("weight", weight), ("bias", bias))
    }
    return Net(lambda net, x: functional.layer_norm(x, shape, net.weight, net.bias, eps), **parts)


@pytest.mark.parametrize(
    ("rewrite", "applies"),
    [
        (add_zero_bias, lambda shape, weight, bias: weight != bias),
        (flatten_layer_norm, lambda shape, weight, bias: len(shape) > 1),
        (pad_layer_norm, lambda shape, weight, bias: math.prod(shape) % 4),
    ],
    ids=["add_zero_bias", "flatten_layer_norm", "pad_layer_norm"],
)
@seeded
@given(lead=leads, shape=shapes, weight=st.booleans(), bias=st.booleans(), eps=epsilons)
def test_exact_or_unmatched(rewrite, applies, lead, shape, weight, bias, eps):
    model, x = layer_norm(shape, weight, bias, eps), noise(*lead, *shape)
    if applies(shape, weight, bias):
        assert_exact(model, x, rewrite)
    else:
        with pytest.raises(RewriteError, match="matched nothing"):
            rewritten(model, x, rewrite)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", [flatten_layer_norm, pad_layer_norm], ids=lambda r: r.name)
def test_they_combine_in_either_order(other, order):
    x = noise(2, 3, 5)
    ours = assert_exact(layer_norm([3, 5], True, False), x, *[add_zero_bias, other][::order])
    (norm,) = (node for node in exported_calls(ours, x) if "layer_norm" in node.name)
    _, shape, weight, bias = norm.args[:4]
    assert len(shape) == 1
    assert (weight.op, bias.op) == ("placeholder", "placeholder")


def written_out(square, eps):
    return Net(lambda net, x: x * torch.rsqrt(square(x).mean(-1, keepdim=True) + eps))


NORMS = {
    "LayerNorm": lambda shape, eps: nn.LayerNorm(shape, eps),
    "bare LayerNorm": lambda shape, eps: nn.LayerNorm(shape, eps, elementwise_affine=False),
    "RMSNorm": lambda shape, eps: nn.RMSNorm(shape, eps),
    "RMSNorm with no eps": lambda shape, eps: nn.RMSNorm(shape),
    "pow": lambda shape, eps: written_out(lambda x: x.pow(2), eps),
    "**": lambda shape, eps: written_out(lambda x: x**2, eps),
    "square": lambda shape, eps: written_out(torch.square, eps),
    "x * x": lambda shape, eps: written_out(lambda x: x * x, eps),
}


@pytest.mark.parametrize("kind", NORMS)
@seeded
@given(lead=leads, shape=shapes, eps=epsilons, scale=st.sampled_from([0, 1e-4, 1, 600, 6e4]))
def test_fp16_safe_norm_is_exact_at_any_magnitude(kind, lead, shape, eps, scale):
    assert_exact(NORMS[kind](shape, eps), noise(*lead, *shape) * scale, fp16_safe_norm)


@pytest.mark.parametrize("kind", ["LayerNorm", "RMSNorm", "pow"])
def test_fp16_safe_norm_keeps_every_value_and_sum_in_range(kind):
    x = noise(3, 384) * torch.tensor([[0.05], [30], [1e4]])
    x[1, 7] = 600
    model = randomised(NORMS[kind]([384], 1e-6))
    ours = rewritten(model, x, fp16_safe_norm)
    assert not {"layer_norm", "rms_norm", "pow"} & set(op_names(exported_calls(ours, x)))

    class Fp16(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.mean:
                return args[0].sum(-1, keepdim=True).half().float() / args[0].shape[-1]
            result = func(*args, **(kwargs or {}))
            return result.half().float() if isinstance(result, torch.Tensor) else result

    with torch.no_grad(), Fp16():
        rounded = ours(x)
    torch.testing.assert_close(rounded, model(x), rtol=1e-2, atol=1e-2)


def test_an_rsqrt_of_something_else_is_left_alone():
    model = Net(lambda net, x: torch.rsqrt(x.pow(2).mean(0, keepdim=True) + 1e-6))
    with pytest.raises(RewriteError, match="matched nothing"):
        rewritten(model, noise(3, 4), fp16_safe_norm)


@seeded
@given(st.sampled_from([(), (1,), (3, 1), (3, 8), (8,), (1, 8)]), st.booleans())
def test_an_rms_norm_gets_ones_unless_its_weight_is_a_row(shape, weight_first):
    def forward(net, x):
        rows = (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)).type_as(x)
        return net.weight * rows if weight_first else rows * net.weight

    model = Net(forward, weight=nn.Parameter(torch.empty(shape)))
    if shape in ((8,), (1, 8)):
        with pytest.raises(RewriteError, match="matched nothing"):
            rewritten(model, noise(3, 8), unit_rms_weight)
    else:
        assert_exact(model, noise(3, 8), unit_rms_weight)
