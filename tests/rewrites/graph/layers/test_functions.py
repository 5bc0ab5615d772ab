import math

import pytest
import torch
from torch.nn import functional

from pytest_edgeconform import rewrites
from pytest_edgeconform.rewrites import rewrite_program
from tests.rewrites.graph.helpers import exported, op_names
from tests.rewrites.graph.layers.helpers import assert_replaced, planned
from tests.rewrites.helpers import noise

#: Numbers of every size from 1e-12 to 1e30, with both signs, and 0.
SIZES = torch.cat([torch.logspace(-12, 30, 400), noise(400).abs() * 5])
ANY = torch.cat([-SIZES, torch.zeros(1), SIZES])
EXPONENTS, FRACTIONS = ANY.clamp(-80, 80), ANY.clamp(-1, 1)


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (torch.log, torch.cat([SIZES, 1 / SIZES, torch.tensor([0, math.inf, -1])])),
        (torch.log2, SIZES),
        (torch.log10, SIZES),
        (torch.log1p, ANY.clamp(min=-1)),
        (torch.expm1, EXPONENTS),
        (functional.elu, ANY),
        (functional.selu, ANY),
        (functional.softplus, ANY),
        (lambda x: functional.softplus(x, 2, 3), ANY),
        (functional.logsigmoid, ANY),
        (functional.mish, ANY),
        (torch.erf, ANY),
        (torch.erfc, ANY),
        (torch.tan, FRACTIONS),
        (torch.atan, ANY),
        (lambda x: torch.atan2(x, x.roll(599)), ANY),
        (torch.asin, FRACTIONS),
        (torch.acos, FRACTIONS),
        (torch.sinh, EXPONENTS),
        (torch.cosh, EXPONENTS),
        (torch.asinh, ANY),
        (torch.acosh, SIZES + 1),
        (torch.atanh, FRACTIONS),
    ],
)
def test_each_function_is_right_at_every_size(function, values):
    """Each value is held to its own size, where ``assert_exact`` goes by the largest."""
    program = exported(function, values)
    graph = rewrites.Graph(program)
    assert rewrites.write_out_functions.edit(graph) + rewrites.logarithm_by_pow.edit(graph)
    (obtained,) = graph.run(values)
    expected = function(values.double()).float()
    torch.testing.assert_close(obtained, expected, rtol=1e-5, atol=5e-7, equal_nan=True)


def test_a_small_softplus_keeps_its_digits():
    values = torch.linspace(-30, 0, 50)
    both = [rewrites.write_out_functions, rewrites.logarithm_by_pow]
    program = rewrite_program(exported(functional.softplus, values), both)
    assert not {"log", "softplus"} & set(op_names(program))
    expected = functional.softplus(values)
    torch.testing.assert_close(program.module()(values), expected, rtol=1e-5, atol=0)


def test_a_newer_runtime_needs_less():
    assert planned("webgpu", functional.elu, ANY, version="1.5") == ["write_out_functions"]
    assert planned("webgpu", functional.elu, ANY, version="1.7") == []


def test_plain_arithmetic():
    def model(x, y):
        scaled = torch.add(x, y, alpha=2), torch.sub(x, y, alpha=3), torch.rms_norm(x, [5])
        return scaled, 2 / x, 3**x, x.exp2(), torch.maximum(x, y), x.clamp(y, y + 1)

    ops = "reciprocal maximum exp2 clamp"
    assert_replaced(rewrites.plain_arithmetic, ops, model, noise(4, 5), noise(1, 5))


def test_round_by_floor_division():
    def model(x):
        quotients = x % 0.75, x.fmod(-0.75), x.div(0.75, rounding_mode="trunc")
        return quotients, x.floor(), x.ceil(), x.trunc(), x.round(), x.sign()

    ops = "floor ceil trunc round sign remainder fmod"
    values = torch.cat([noise(50) * 3, torch.arange(-12, 12) / 4])
    assert_replaced(rewrites.round_by_floor_division, ops, model, values)


@pytest.mark.parametrize(
    "model", [torch.nn.Hardtanh(0, 1), lambda x: x.clamp(0, 1), lambda x: x.relu().clamp(max=1)]
)
def test_widen_unit_clamp(model):
    assert_replaced(rewrites.widen_unit_clamp, "hardtanh", model, ANY)
    assert planned("litert-gpu", model, ANY, version="2.3") == ["widen_unit_clamp"]
    assert planned("litert-gpu", model, ANY, version="2.5") == []
