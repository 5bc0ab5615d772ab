"""Activations and other functions of one float, in the few that every runtime has.

No form here overflows where the function itself does not.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.changes import by_float_op
from pytest_edgeconform.rewrites.graph.layers.arithmetic import indicator, over
from pytest_edgeconform.rewrites.graph.needs import (
    calling,
    on_executorch_cpu,
    on_litert_cpu,
    on_litert_gpu,
    on_onnx_gpu,
    on_webgpu,
)
from pytest_edgeconform.rewrites.graph.normal import aten

#: Past this, exp(-x) is too small for float32 to add to 1.
_SATURATED = 18
#: To this power, every positive float32 is near enough to 1 for sinh to be nearly linear.
_ROOT = 2**-12


def _log(x: Tensor) -> Tensor:
    """An estimate from a high root, and a step of Halley's method, which cubes its error."""
    root = x.pow(_ROOT)
    estimate = (root - over(1, root)) * (0.5 / _ROOT)
    # The same bounds on both sides keep the step finite at 0 and at infinity.
    ratio = x.clamp(math.exp(-87), math.exp(87)) / estimate.clamp(-87, 87).exp()
    return estimate + (ratio - 1) / (ratio + 1) * 2


logarithm_by_pow = GraphRewrite(
    "logarithm_by_pow",
    "the WebGPU runtime has no logarithm",
    by_float_op({aten.log: _log}),
    needs=[on_webgpu("the delegate has no logarithm")],
)


def _expm1(x: Tensor) -> Tensor:
    return (x.clamp(-_SATURATED, _SATURATED) * 0.5).tanh() * (x.exp() + 1)


def _log1p(x: Tensor) -> Tensor:
    """A step of Newton's method brings back the digits of a small x that adding 1 rounds away."""
    estimate, near = (x + 1).log(), x.clamp(-0.5, 0.5)
    return estimate + (near - _expm1(estimate.clamp(math.log(0.5), math.log(1.5)))) / (near + 1)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    def times(values: Tensor, factor: float) -> Tensor:
        return values if factor == 1 else values * factor

    return times(x.clamp(min=0) + times(_expm1(times(x.clamp(max=0), input_scale)), alpha), scale)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = x if beta == 1 else x * beta
    rest = _log1p((-scaled.abs()).exp())
    if threshold < _SATURATED:
        rest = torch.where(scaled > threshold, scaled.clamp(max=0), rest)
    return scaled.clamp(min=0) + rest if beta == 1 else (scaled.clamp(min=0) + rest) / beta


def _mish(x: Tensor) -> Tensor:
    power = x.clamp(max=_SATURATED).exp()
    square = power * (power + 2)
    return x * (square / (square + 2))


def _erf(x: Tensor) -> Tensor:
    """gelu(z) + gelu(-z) is z * erf(z / sqrt(2))."""
    z = x.clamp(-6, 6) * math.sqrt(2)
    return (functional.gelu(z) + functional.gelu(-z)) * z / (z * z + 1e-30)


def _atan(x: Tensor) -> Tensor:
    """Halves the angle three times, after which six terms of the series are enough."""
    small = x.clamp(-1e15, 1e15)
    for _ in range(3):
        small = small / ((small * small + 1).sqrt() + 1)
    square = small * small
    series = square * (-8 / 11) + 8 / 9
    for term in (-7, 5, -3, 1):
        series = series * square + 8 / term
    return series * small


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = _atan(y.abs() / x.abs().clamp(min=torch.finfo(torch.float32).tiny))
    angle = angle + indicator(x < 0, x) * (math.pi - angle * 2)
    return angle * (1 - indicator(y < 0, y) * 2)


def _asin(x: Tensor) -> Tensor:
    return _atan(x / (((1 - x) * (1 + x)).sqrt() + 1)) * 2


def _asinh(x: Tensor) -> Tensor:
    size = x.abs()
    capped = size.clamp(max=1e15)
    magnitude = _log1p(size + size * (capped / ((capped * capped + 1).sqrt() + 1)))
    return magnitude * (1 - indicator(x < 0, x) * 2)


_FUNCTIONS: dict[Any, Any] = {
    aten.acos: lambda x: _atan(((1 - x) / (1 + x)).sqrt()) * 2,
    aten.acosh: lambda x: _log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt()),
    aten.asin: _asin,
    aten.asinh: _asinh,
    aten.atan: _atan,
    aten.atan2: _atan2,
    aten.atanh: lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    aten.cosh: lambda x: (x - math.log(2)).exp() + (-x - math.log(2)).exp(),
    aten.erfc: lambda x: 1 - _erf(x),
    aten.expm1: _expm1,
    aten.log10: lambda x: x.log() / math.log(10),
    aten.log1p: _log1p,
    aten.log2: lambda x: x.log() / math.log(2),
    aten.log_sigmoid: lambda x: -_softplus(-x),
    aten.mish: _mish,
    aten.sinh: lambda x: (_expm1(x) - _expm1(-x)) * 0.5,
    aten.softplus: _softplus,
    aten.tan: lambda x: x.sin() / x.cos(),
}
_LATER = {aten.elu: _elu, aten.erf: _erf}

write_out_functions = GraphRewrite(
    "write_out_functions",
    "some runtimes lack activations such as ELU, Mish and Softplus, and the rarer functions",
    by_float_op(_FUNCTIONS | _LATER),
    needs=[
        on_webgpu("the delegate lacks this function", calling(*_FUNCTIONS)),
        on_webgpu("the delegate has no elu or erf", calling(*_LATER), before="1.7"),
        on_litert_gpu("the converter has no erfc", calling(aten.erfc)),
        on_litert_cpu("the converter has no erfc", calling(aten.erfc)),
        on_executorch_cpu("there is no kernel for erfc", calling(aten.erfc)),
        on_onnx_gpu("the exporter writes atan2 with an IsNaN", calling(aten.atan2)),
    ],
)
