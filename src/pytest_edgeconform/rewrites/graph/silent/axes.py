"""Single ops that LiteRT's GPU accelerator gets wrong at some ranks, sizes or settings."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase, by_op
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.operands import LITERT_GPU
from pytest_edgeconform.rewrites.graph.recorder import is_constant


def _pad(x: Tensor, pads: list[int], value: float = 0) -> Any:
    pads = [*pads, *[0] * (2 * x.dim() - len(pads))]
    if not 3 <= x.dim() <= 4 or min(pads) < 0 or not any(pads):
        return NotImplemented
    batch = x.shape[0] + sum(pads[-2:])
    misplaced = batch > 1 and (x.dim() == 3 or x.shape[0] == 1)
    lanes = value and x.shape[-1] % 4 and pads[1] and not pads[0] % 4
    if not (misplaced or lanes):
        return NotImplemented
    for axis, before, after in zip(range(-1, -5, -1), pads[::2], pads[1::2], strict=False):
        shapes = ([*x.shape[:axis], size, *x.shape[axis:][1:]] for size in (before, after))
        first, last = (torch.full(shape, value, dtype=x.dtype) for shape in shapes)
        parts = [part for part in (first, x, last) if part.numel()]
        x = torch.cat(parts, axis) if len(parts) > 1 else x
    return x


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Any:
    return x[None].softmax(1).reshape(-1) if x.dim() == 1 else NotImplemented


def _flip(x: Tensor, dims: list[int]) -> Any:
    width = x.shape[-1] if x.dim() > 1 else 0
    if not {-1, x.dim() - 1} & {*dims} or width < 4 or width % 4 == 0:
        return NotImplemented
    filler = torch.zeros(*x.shape[:-1], -width % 4, dtype=x.dtype)
    return torch.cat([filler, x], -1).flip(dims)[..., :width]


def _need(why: str, rule: str, op: Any, function: Any) -> Need:
    return Need(LITERT_GPU, why, [rule], lambda graph: bool(by_op({op: function})(graph.copy())))


def _unless_only_lanes(x: Tensor, pads: list[int], value: float = 0) -> Any:
    return _pad(x, pads)


avoid_misread_axes = GraphRewrite(
    "avoid_misread_axes",
    "LiteRT's GPU accelerator pads, flips or normalises along the wrong axis at some shapes",
    by_op({aten.constant_pad_nd: _pad, aten._softmax: _softmax, aten.flip: _flip}),
    needs=[
        _need(
            "the accelerator pads a tensor with a batch along the wrong axis",
            "litert.wrong-axis/rank-3/PAD",
            aten.constant_pad_nd,
            _unless_only_lanes,
        ),
        _need(
            "the accelerator appends a value to rows in fours",
            "litert.channels-of-four/PADV2",
            aten.constant_pad_nd,
            _pad,
        ),
        _need(
            "the accelerator takes a softmax of a vector along the wrong axis",
            "litert.wrong-axis/SOFTMAX",
            aten._softmax,
            _softmax,
        ),
        _need(
            "the accelerator reverses rows in fours",
            "litert.channels-of-four/REVERSE_V2",
            aten.flip,
            _flip,
        ),
    ],
    phase=Phase.SHAPES,
)


def _matched_batches(left: Tensor, right: Tensor) -> Any:
    if min(left.dim(), right.dim()) < 2 or (is_constant(right) and right.dim() == 2):
        return NotImplemented
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if {math.prod(one.shape[:-2]) for one in (left, right)} == {math.prod(batch)}:
        return NotImplemented
    if math.prod(right.shape[:-2]) == 1:
        # The batch becomes more rows, so nothing is copied.
        rows = left.reshape(1, -1, left.shape[-1])
        matrix = right.reshape(right.shape[-2:] if is_constant(right) else (1, *right.shape[-2:]))
        return (rows @ matrix).reshape(*batch, left.shape[-2], -1)

    def repeated(operand: Tensor) -> Tensor:
        operand = operand.reshape(*[1] * (len(batch) + 2 - operand.dim()), *operand.shape)
        for axis, size in enumerate(batch):
            if operand.shape[axis] < size:
                operand = torch.cat([operand] * size, axis)
        return operand

    return repeated(left) @ repeated(right)


match_matmul_batches = GraphRewrite(
    "match_matmul_batches",
    "LiteRT's GPU accelerator does not broadcast the batch of a matrix product",
    by_op({aten.matmul: _matched_batches}),
    needs=[
        Need(
            LITERT_GPU,
            "the accelerator does not broadcast the batch of a matrix product",
            ["litert.matmul-broadcast/misread"],
        )
    ],
    phase=Phase.SHAPES,
)


def by_two_relus(x: Tensor, slope: float = 0.01) -> Tensor:
    """A leaky ReLU of any slope."""
    return functional.relu(x) - functional.relu(-x) * slope


expand_steep_leaky_relu = GraphRewrite(
    "expand_steep_leaky_relu",
    "LiteRT's GPU accelerator takes a leaky ReLU as a maximum, which needs a slope from 0 to 1",
    by_op(
        {
            aten.leaky_relu: lambda x, slope=0.01: (
                NotImplemented if 0 <= slope <= 1 else by_two_relus(x, slope)
            )
        }
    ),
    needs=[Need(LITERT_GPU, "the accelerator needs a slope from 0 to 1", ["litert.leaky-slope"])],
)
