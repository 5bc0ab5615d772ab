"""Norms that the WebGPU runtime computes wrongly."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import by_op, once
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import WEBGPU
from pytest_edgeconform.rewrites.graph.nodes import is_call, shape_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.ranges import centred_groups


def _matters(values: Tensor | None, neutral: int) -> bool:
    return values is not None and not (is_constant(values) and bool((values == neutral).all()))


def _plain(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Any:
    lone = (bias is None and _matters(weight, 1)) or (weight is None and _matters(bias, 0))
    width, kept = math.prod(shape), x.shape[: -len(shape)]
    if not lone and width == shape[-1]:
        return NotImplemented
    affine = [
        torch.full([width], neutral, dtype=x.dtype) if values is None else values.flatten()
        for values, neutral in ((weight, 1), (bias, 0))
    ]
    result, *statistics = aten.native_layer_norm(x.flatten(len(kept)), [width], *affine, eps)
    if len(shape) == 1:
        return result, *statistics
    return result.reshape(x.shape), *(one.reshape(*kept, *[1] * len(shape)) for one in statistics)


complete_layer_norms = GraphRewrite(
    "complete_layer_norms",
    "the WebGPU runtime needs a LayerNorm to be over one dimension, with a weight and a bias",
    by_op({aten.native_layer_norm: _plain}),
    needs=[
        Need(
            WEBGPU,
            "the runtime normalises the last dimension only, and ignores a lone weight or bias",
            [f"webgpu.layer-norm-{name}" for name in ("bias", "weight", "dims")],
        )
    ],
)


def _operand(node: Any, op: Any) -> Any:
    """The first operand of ``node`` that is a call of ``op``."""
    operands = node.all_input_nodes if node else ()
    return next((one for one in operands if is_call(one, op)), None)


def _is_rms_norm(node: object) -> bool:
    """Whether lowering fuses it with the next product: ``x * rsqrt(mean(x * x, -1) + eps)``."""
    root = _operand(node, aten.rsqrt) if is_call(node, aten.mul.Tensor) else None
    mean = _operand(_operand(root, aten.add.Tensor), aten.mean.dim)
    if mean is None or list(mean.args[1:]) != [[-1], True]:
        return False
    return is_call(mean.args[0], aten.mul.Tensor, aten.pow.Tensor_Scalar)


def _by_ones(rows: Tensor) -> Tensor:
    return rows * torch.ones(rows.shape[-1], dtype=rows.dtype)


def _weigh(graph: Graph) -> int:
    count = 0
    for node in graph.calls(aten.mul.Tensor):
        rows, scale = node.args if _is_rms_norm(node.args[0]) else node.args[::-1]
        if isinstance(rows, fx.Node) and _is_rms_norm(rows):
            row, given = shape_of(rows)[-1:], shape_of(scale)
            if not (given[-1:] == row and all(size == 1 for size in given[:-1])):
                node.replace_input_with(rows, graph.emit(node, _by_ones, rows))
                count += 1
    return count


weigh_rms_norms = GraphRewrite(
    "weigh_rms_norms",
    "the WebGPU runtime reads whatever scales an RMSNorm as one value for each element of a row",
    _weigh,
    needs=[
        Need(
            WEBGPU,
            "the runtime misreads a scale of an RMSNorm that is not one value for each element",
            ["webgpu.rms-norm-weight"],
        )
    ],
    phase=Phase.LAST,
)


def _centred(x: Tensor, weight: Tensor | None, bias: Tensor | None, *sizes: Any) -> Any:
    """The mean that the op also returns is left out, as it is no longer the input's."""
    return aten.native_group_norm(centred_groups(x, sizes[3]), weight, bias, *sizes)[:1]


centre_groups = GraphRewrite(
    "centre_groups",
    "the WebGPU runtime loses a group's variance to rounding where its mean is far larger",
    once("centre_groups", {aten.native_group_norm.default: _centred}),
    needs=[
        Need(
            WEBGPU,
            "the runtime loses the variance of a group whose mean is far larger",
            ["webgpu.group-norm-cancellation"],
            when=None,
        )
    ],
)
