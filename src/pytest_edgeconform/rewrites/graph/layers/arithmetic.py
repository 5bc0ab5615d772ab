"""Rewrites of arithmetic on floats that a runtime has in another spelling only."""

import math
import operator
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need
from pytest_edgeconform.rewrites.graph.changes import by_float_op
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import (
    calling,
    either,
    on_executorch_cpu,
    on_litert_cpu,
    on_litert_gpu,
    on_onnx_gpu,
    on_webgpu,
)
from pytest_edgeconform.rewrites.graph.nodes import arguments, is_call, varying
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.tensors import larger


def over(numerator: float, x: Tensor) -> Tensor:
    """``numerator / x``, which Python would write with a reciprocal."""
    return torch.tensor(numerator, dtype=x.dtype) / x


def _clamp(x: Tensor, least: Tensor | None = None, most: Tensor | None = None) -> Tensor:
    x = x if least is None else larger(x, least)
    return x if most is None else torch.minimum(x, most)


def _scales(x: Any, y: Any, alpha: float = 1) -> bool:
    return alpha != 1


def _unscaled(op: Any, x: Any, y: Any, alpha: float = 1) -> Any:
    return op(x, y * alpha) if _scales(x, y, alpha) else NotImplemented


def _power(base: float, x: Tensor) -> Any:
    return (x * math.log(base)).exp() if base > 0 and base != 1 else NotImplemented


_LACKED_BY_WEBGPU: dict[Any, Any] = {
    aten.add.Scalar: lambda x, y, alpha=1: x + y * alpha,
    aten.clamp.Tensor: _clamp,
    aten.div.Scalar: operator.truediv,
    aten.exp2.default: partial(_power, 2),
    aten.maximum.default: larger,
    aten.pow.Scalar: _power,
    aten.reciprocal.default: partial(over, 1),
    aten.sub.Scalar: lambda x, y, alpha=1: x - y * alpha,
}
_NO_SCALE = "the converter has no exp2, and no alpha in a sum"
_scales_or_doubles = either(
    calling(aten.exp2), calling(aten.add.Tensor, aten.sub.Tensor, such_that=_scales)
)

plain_arithmetic = GraphRewrite(
    "plain_arithmetic",
    "some runtimes lack a reciprocal, a maximum, or the form of an op that takes a number",
    by_float_op(
        {
            **_LACKED_BY_WEBGPU,
            aten.add.Tensor: partial(_unscaled, torch.add),
            aten.mul.Scalar: operator.mul,
            aten.sub.Tensor: partial(_unscaled, torch.sub),
        }
    ),
    needs=[
        on_webgpu("the delegate lacks this spelling of arithmetic", calling(*_LACKED_BY_WEBGPU)),
        on_webgpu("the delegate has no mul.Scalar", calling(aten.mul.Scalar), before="1.7"),
        on_litert_gpu(_NO_SCALE, _scales_or_doubles),
        on_litert_cpu(_NO_SCALE, _scales_or_doubles),
        on_executorch_cpu("there is no kernel for exp2", calling(aten.exp2)),
    ],
)


def _floor(x: Tensor) -> Tensor:
    return torch.div(x, 1, rounding_mode="floor")


def _trunc(x: Tensor) -> Tensor:
    return _floor(x.clamp(min=0)) - _floor((-x).clamp(min=0))


def indicator(condition: Tensor, like: Tensor) -> Tensor:
    """1 where the condition holds and 0 elsewhere, in the type of ``like``."""
    return condition.to(like.dtype)


def _round(x: Tensor) -> Tensor:
    """A half goes to the even neighbour."""
    below = _floor(x)
    rest, odd = x - below, below - _floor(below * 0.5) * 2
    return below + indicator(rest > 0.5, x) + indicator(rest == 0.5, x) * odd


def _divide(x: Tensor, y: Any, *, rounding_mode: str | None) -> Any:
    return _trunc(x / y) if rounding_mode == "trunc" else NotImplemented


def _truncates(x: Tensor, y: Any, *, rounding_mode: str | None) -> bool:
    return rounding_mode == "trunc"


_ROUNDED: dict[Any, Any] = {
    aten.ceil: lambda x: -_floor(-x),
    aten.floor: _floor,
    aten.fmod: lambda x, y: x - _trunc(x / y) * y,
    aten.remainder: lambda x, y: x - torch.div(x, y, rounding_mode="floor") * y,
    aten.sign: lambda x: indicator(x > 0, x) - indicator(x < 0, x),
    aten.trunc: _trunc,
}
_division_truncates = calling(aten.div.Tensor_mode, such_that=_truncates)

round_by_floor_division = GraphRewrite(
    "round_by_floor_division",
    "WebGPU runtimes lack most ways to round, and the sign and remainder that go with them",
    by_float_op({**_ROUNDED, aten.div.Tensor_mode: _divide, aten.round.default: _round}),
    needs=[
        on_webgpu(
            "the delegate has no floor, ceil, trunc, sign or remainder",
            either(calling(*_ROUNDED), _division_truncates),
            ["coverage.cpu-kernel", "webgpu.rounding-mode"],
        ),
        on_onnx_gpu(
            "the provider has no Round, Sign or Mod",
            either(calling(aten.fmod, aten.round, aten.sign, aten.trunc), _division_truncates),
        ),
    ],
)


def _bounds(node: fx.Node) -> tuple[Any, Any]:
    """The least and the most that a call clamps to, with ``None`` for no limit."""
    if is_call(node, aten.clamp.default, aten.hardtanh.default):
        _, least, most = arguments(node).values()
        return least, most
    return (0, None) if is_call(node, aten.relu) else (None, None)


def _widened(x: Tensor, *_: Any) -> Tensor:
    return (x * 2).clamp(0, 2) * 0.5


def _widen(graph: Graph) -> int:
    def is_unit(node: fx.Node) -> bool:
        both = {_bounds(node), _bounds(node.all_input_nodes[0])}
        return _bounds(node) == (0, 1) or both == {(0, None), (None, 1)}

    clamps = varying(graph, aten.clamp.default, aten.hardtanh.default, aten.relu)
    floats = (node for node in clamps if node.meta["val"].is_floating_point())
    return sum(graph.replace(node, _widened) for node in floats if is_unit(node))


widen_unit_clamp = GraphRewrite(
    "widen_unit_clamp",
    "LiteRT's converter makes a clamp from 0 to 1 an op that older GPU accelerators lack",
    _widen,
    needs=[
        on_litert_gpu("the GPU has no RELU_0_TO_1", rules=["litert.unsupported-op/RELU_0_TO_1"]),
        Need(
            ["xnnpack"],
            "lowering fails on a hardtanh whose upper bound is the default",
            when=calling(aten.hardtanh, such_that=lambda x, *bounds: bounds == (0,)),
        ),
    ],
)
