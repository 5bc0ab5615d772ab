"""Ops that the WebGPU runtime gets wrong for some values, which the data may decide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need
from pytest_edgeconform.rewrites.graph.changes import by_op, once
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import WEBGPU
from pytest_edgeconform.rewrites.graph.nodes import is_call
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.ranges import below_zero, signed_power


def _shifted(op: Callable[..., Tensor], x: Tensor, dim: int, half_to_float: bool) -> Any:
    return op(below_zero(x, dim), dim, half_to_float) if x.dim() else NotImplemented


_SOFTMAXES = (aten._softmax.default, aten._log_softmax.default)

subtract_softmax_maximum = GraphRewrite(
    "subtract_softmax_maximum",
    "the WebGPU runtime gives NaN for a softmax over a line that is all masked with finfo.min",
    once("subtract_softmax_maximum", {op: partial(_shifted, op) for op in _SOFTMAXES}),
    needs=[
        Need(
            WEBGPU,
            "the runtime gives NaN for a line that is all below -3.4e38",
            ["webgpu.softmax-masked-line"],
            when=None,
        )
    ],
)


def _power(x: Tensor, exponent: Any) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    if not isinstance(exponent, Tensor):
        return torch.ones_like(x) if exponent == 0 else NotImplemented
    same = torch.result_type(x, exponent) == x.dtype
    return signed_power(x, exponent.to(x.dtype)) if same else NotImplemented


def _has_undefined_power(graph: Graph) -> bool:
    """With any other exponent a negative base gives NaN in PyTorch too, so a model avoids it."""
    for node in graph.calls(aten.pow.Tensor_Tensor):
        base, exponent = node.all_input_nodes[0], node.all_input_nodes[-1]
        if graph.is_constant(base) and not graph.is_constant(exponent):
            if graph.value(base).min() < 0:
                return True
        elif graph.is_constant(exponent):
            signed = not is_call(base, aten.abs, aten.exp, aten.relu, aten.sigmoid, aten.sqrt)
            if signed and not (graph.value(exponent) % 1).any():
                return True
    return any(node.args[1] == 0 for node in graph.calls(aten.pow.Tensor_Scalar))


power_of_magnitude = GraphRewrite(
    "power_of_magnitude",
    "a GPU's pow is not defined for a negative base, or for 0 to the power 0",
    once(
        "power_of_magnitude",
        dict.fromkeys((aten.pow.Tensor_Tensor, aten.pow.Tensor_Scalar), _power),
    ),
    needs=[
        Need(
            WEBGPU,
            "the runtime's pow is not defined for a negative base, or for 0 to the power 0",
            ["webgpu.pow-negative-base", "webgpu.pow-zero-base"],
            _has_undefined_power,
        )
    ],
)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two parts with half the digits each, so that a product of such parts is not rounded."""
    spread = x * (2.0 ** (12 if x.dtype == torch.float32 else 27) + 1)
    high = spread - (spread - x)
    return high, x - high


def _floor_divide(x: Tensor, divisor: Any, rounding_mode: str | None) -> Any:
    """The nearest whole quotient, less one where the exact remainder is then negative."""
    if rounding_mode != "floor" or x.dtype != torch.float32:
        return NotImplemented
    divisor = torch.as_tensor(divisor, dtype=x.dtype)
    nearest, rest = (x / divisor).round(), x
    for part in _halves(nearest):
        for factor in _halves(divisor):
            rest = rest - part * factor
    return nearest - (rest / divisor < 0).to(x.dtype)


def _has_inexact_divisor(graph: Graph) -> bool:
    divisors: list[Any] = [node.args[1] for node in graph.calls(aten.div.Tensor_mode)]
    return any(isinstance(one, float) and float(torch.tensor(one)) != one for one in divisors)


exact_floor_division = GraphRewrite(
    "exact_floor_division",
    "the WebGPU runtime rounds a quotient before it takes the floor, so that 1 // 0.1 gives 10",
    by_op({aten.div.Tensor_mode: _floor_divide}),
    needs=[
        Need(
            WEBGPU,
            "the runtime rounds a quotient up before it takes the floor",
            ["webgpu.floor-divide-rounding"],
            _has_inexact_divisor,
        )
    ],
)


def _pooled(x: Tensor, *settings: Any) -> Tensor:
    seen = aten.max_pool2d((x > -torch.inf).to(x.dtype), *settings)
    nothing = torch.tensor(-torch.inf, dtype=x.dtype)
    return torch.where(seen > 0, aten.max_pool2d(x, *settings), nothing)


keep_pooled_infinities = GraphRewrite(
    "keep_pooled_infinities",
    "the WebGPU runtime's max pool gives -3.4e38 for a window that is all -inf",
    once("keep_pooled_infinities", {aten.max_pool2d.default: _pooled}),
    needs=[
        Need(
            WEBGPU,
            "the runtime gives -3.4e38 for a window that is all -inf",
            ["webgpu.max-pool-infinity"],
            when=None,
        )
    ],
)
