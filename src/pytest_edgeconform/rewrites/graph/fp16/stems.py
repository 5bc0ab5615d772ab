"""Has the first convolution of a vision model read the differences between neighbouring pixels.

Where a photo is smooth, a filter's large terms all but cancel, and a norm then magnifies what fp16
rounded off them. Summation by parts gives the same result from the differences, which are small
just there, with as many multiplications.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Phase
from pytest_edgeconform.rewrites.graph.changes import replace_once
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.nodes import is_fixed
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant

#: A convolution with no more input channels than this is taken to read an image.
IMAGE_CHANNELS = 4


def _by_parts(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    plain = not transposed and groups == 1 and set(dilation) == {1} and is_constant(weight)
    if not plain or weight.dim() != 4 or weight.shape[1] > IMAGE_CHANNELS:
        return NotImplemented
    if min(weight.shape[2:]) == 1 or not is_fixed(*input.shape[2:]):
        return NotImplemented
    if any(padding):
        input = functional.pad(input, [padding[-1]] * 2 + [padding[0]] * 2)
    taps, parts = weight.double(), []
    for axis in (3, 2):
        length, size = input.shape[axis], taps.shape[axis]
        # A step between two pixels is in every pixel after it, so it takes all of their weights.
        tails = taps.flip(axis).cumsum(axis).flip(axis)
        steps = input.narrow(axis, 1, length - 1) - input.narrow(axis, 0, length - 1)
        later = tails.narrow(axis, 1, size - 1).to(weight.dtype)
        parts.append(functional.conv2d(steps, later, None, stride))
        input, taps = input.narrow(axis, 0, length - size + 1), tails.narrow(axis, 0, 1)
    return parts[0] + parts[1] + functional.conv2d(input, taps.to(weight.dtype), bias, stride)


def _change(graph: Graph) -> int:
    nodes = graph.calls(aten.convolution.default)
    return sum(replace_once(graph, node, _by_parts, "edgeconform_differences") for node in nodes)


convolve_differences = GraphRewrite(
    "convolve_differences",
    "where an image is smooth, the terms of its first convolution cancel, and fp16 loses the rest",
    _change,
    phase=Phase.EXPAND,
)
