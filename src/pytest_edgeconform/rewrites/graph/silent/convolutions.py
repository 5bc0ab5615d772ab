"""Convolutions whose numbers of channels a GPU's shader gets wrong."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU, ONNX_GPU
from pytest_edgeconform.rewrites.graph.nodes import arguments, shape_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant

#: Past this many groups, the ops of a convolution for each cost more than some zero weights do.
_MOST_PARTS = 8

_UNEVEN, _COMPUTED = "litert.conv-groups/narrow", "litert.conv-groups/computed"
_MULTIPLIER = "litert.depth-multiplier"


def _group_fault(weight: tuple[int, ...], stored: bool, transposed: bool, groups: int) -> str:
    """The rule of LiteRT's accelerator that a convolution breaks, if it breaks one."""
    outputs, inputs, *kernel = weight
    if transposed or groups == 1 or (inputs == 1 and outputs == groups):
        return ""
    if not stored:
        return _COMPUTED
    if inputs == 1:
        return _MULTIPLIER if max(kernel) == 1 else ""
    return _UNEVEN if inputs % 4 or outputs // groups % 4 else ""


def _regrouped(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    *geometry, groups = settings
    if not _group_fault(weight.shape, is_constant(weight), geometry[3], groups):
        return NotImplemented
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    merged = 4 // math.gcd(inputs, outputs, 4)
    if is_constant(weight) and groups > _MOST_PARTS and groups % merged == 0:
        # Each new group is some old ones, with zero weights between them.
        place = torch.arange(len(weight)) // outputs % merged
        blocks = [weight * (place == n).reshape(-1, *[1] * (x.dim() - 1)) for n in range(merged)]
        return aten.convolution(x, torch.cat(blocks, 1), bias, *geometry, groups // merged)
    parts = []
    for group in range(groups):
        rows = slice(group * outputs, (group + 1) * outputs)
        own = weight[rows], None if bias is None else bias[rows]
        parts.append(aten.convolution(x.narrow(1, group * inputs, inputs), *own, *geometry, 1))
    return torch.cat(parts, 1)


def _group_need(why: str, rule: str) -> Need:
    def breaks(graph: Graph) -> bool:
        calls = map(arguments, graph.calls(aten.convolution))
        return any(
            _group_fault(shape_of(w), graph.is_constant(w), c["transposed"], c["groups"]) == rule
            for c in calls
            for w in [c["weight"]]
        )

    return Need(LITERT_GPU, why, [rule], breaks)


regroup_convolutions = GraphRewrite(
    "regroup_convolutions",
    "LiteRT's GPU accelerator computes the groups of a convolution in fours of channels",
    by_op({aten.convolution: _regrouped}),
    needs=[
        _group_need("the accelerator needs a multiple of 4 channels in each group", _UNEVEN),
        _group_need("the accelerator miscomputes groups whose weights are computed", _COMPUTED),
        _group_need(
            "the accelerator miscomputes a 1x1 kernel that widens each channel", _MULTIPLIER
        ),
    ],
    phase=Phase.SHAPES,
)


def _padded(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    stride, padding, _, transposed, _, groups = settings
    outputs, inputs, *kernel = weight.shape
    awkward = inputs > 3 and inputs % 3 == 0 and inputs % 4 and outputs % 4 == 0
    whole = [size for size in x.shape[2:] if isinstance(size, int)] == kernel
    # The provider computes these two as a matrix product, which is right.
    product = not any(padding) and (max(*kernel, *stride) == 1 or whole)
    if not awkward or product or transposed or groups > 1 or len(kernel) > 2:
        return NotImplemented
    pads = [0, 0] * len(kernel) + [0, -inputs % 4]
    return aten.convolution(functional.pad(x, pads), functional.pad(weight, pads), bias, *settings)


pad_conv_channels = GraphRewrite(
    "pad_conv_channels",
    "ONNX Runtime's WebGPU provider miscomputes a convolution of 6, 9, 15 or 18 channels",
    by_op({aten.convolution: _padded}),
    needs=[
        Need(
            ONNX_GPU,
            "the provider miscomputes input channels that are a multiple of 3 and not of 4",
            ["onnx.conv-channels"],
        )
    ],
    phase=Phase.SHAPES,
)
