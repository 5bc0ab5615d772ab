"""Single ops that LiteRT's GPU accelerator gets wrong at some ranks, sizes or settings."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU, would_change
from pytest_edgeconform.rewrites.graph.nodes import is_fixed
from pytest_edgeconform.rewrites.graph.normal import aten


def _pad(x: Tensor, pads: list[int], value: float = 0) -> Any:
    """The value that is appended to a row which is no multiple of 4 becomes a constant."""
    if not (
        is_fixed(*x.shape, *pads)
        and value
        and pads
        and pads[1] > 0
        and pads[0] % 4 == 0
        and x.shape[-1] % 4
    ):
        return NotImplemented
    others = [pads[0], 0, *pads[2:]]
    x = aten.constant_pad_nd(x, others, value) if any(others) else x
    return torch.cat([x, torch.full((*x.shape[:-1], pads[1]), value, dtype=x.dtype)], -1)


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Any:
    return x[None].softmax(1).reshape(-1) if x.dim() == 1 else NotImplemented


def _flip(x: Tensor, dims: list[int]) -> Any:
    width = x.shape[-1] if x.dim() > 1 and is_fixed(*x.shape) else 0
    if not {-1, x.dim() - 1} & {*dims} or width < 4 or width % 4 == 0:
        return NotImplemented
    filler = torch.zeros(*x.shape[:-1], -width % 4, dtype=x.dtype)
    return torch.cat([filler, x], -1).flip(dims)[..., :width]


def _need(why: str, rule: str, op: Any, function: Any) -> Need:
    return Need(LITERT_GPU, why, [rule], would_change(by_op({op: function}), op))


avoid_misread_axes = GraphRewrite(
    "avoid_misread_axes",
    "LiteRT's GPU accelerator pads, flips or normalises along the wrong axis at some shapes",
    by_op({aten.constant_pad_nd: _pad, aten._softmax: _softmax, aten.flip: _flip}),
    needs=[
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
