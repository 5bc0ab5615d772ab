"""Writes a transposed convolution as plain ones, with no more multiplications than it had."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.layers import axes
from pytest_edgeconform.rewrites.graph.layers.convolutions import Convolution, convolving
from pytest_edgeconform.rewrites.graph.needs import (
    on_executorch_cpu,
    on_litert_cpu,
    on_litert_gpu,
    on_onnx_gpu,
    on_webgpu,
)
from pytest_edgeconform.rewrites.graph.nodes import fixed_and_filled, is_call, is_reshape, varying
from pytest_edgeconform.rewrites.graph.normal import aten

#: What LiteRT's converter fuses with a convolution, and what it looks past for that.
_ACTIVATIONS = aten.clamp, aten.hardtanh, aten.relu
_FOLDED = aten._native_batch_norm_legit_no_training, aten.add, aten.mul, operator.getitem


def _is_unconverted(conv: Convolution) -> bool:
    """Whether LiteRT's converter fails on it, or puts zeros where its output padding is."""
    unusual = conv.groups > 1 or max(conv.dilation) > 1 or any(conv.output_padding)
    axis_range = range(-conv.spatial, 0)
    same = all(conv.size(axis) == conv.x.shape[axis] * conv.stride[axis] for axis in axis_range)
    cropped = any(conv.padding) and max(conv.stride) > 1 and not same
    gaps = any(conv.span(axis) + 1 < conv.stride[axis] for axis in axis_range)
    return conv.transposed and (unusual or cropped or gaps or conv.spatial == 3)


def _is_miscropped(conv: Convolution) -> bool:
    """LiteRT's GPU accelerator crops as much as a plain convolution of the input would pad."""
    return any(
        max(conv.span(axis) - (conv.x.shape[axis] - 1) % conv.stride[axis], 0) // 2 != pad
        for axis, pad in enumerate(conv.padding, -conv.spatial)
        if any(conv.padding) and max(conv.stride) > 1
    )


def _is_activated(graph: Graph, node: fx.Node) -> bool:
    while len(node.users) == 1:
        (node,) = node.users
        alone = sum(not graph.is_constant(one) for one in node.all_input_nodes) == 1
        if not (alone and (is_reshape(node) or is_call(node, *_FOLDED))):
            return is_call(node, *_ACTIVATIONS)
    return False


def _phase(
    conv: Convolution, weight: Tensor, starts: Sequence[int], sizes: Sequence[int]
) -> Tensor:
    """The results at ``starts`` and at each stride from there, which one set of taps makes."""
    x, gaps = conv.x, []
    for axis in range(-conv.spatial, 0):
        stride, dilation = conv.stride[axis], conv.dilation[axis]
        place = starts[axis] + conv.padding[axis]
        taps = [tap for tap in range(weight.shape[axis]) if (place - tap * dilation) % stride == 0]
        # A phase that no tap reaches is the bias alone.
        weight = axes.taken(weight, axis, taps[::-1] or [0]) * bool(taps)
        gaps.append(dilation // math.gcd(stride, dilation))
        first = (place - taps[-1] * dilation) // stride if taps else 0
        length = sizes[axis] + (weight.shape[axis] - 1) * gaps[-1]
        x = axes.padded(x, axis, -first, first + length - x.shape[axis])
    zeros, ones = [0] * conv.spatial, [1] * conv.spatial
    return Convolution(x, weight, conv.bias, ones, zeros, gaps, False, zeros, conv.groups)()


def _by_phases(activated: bool, *args: Any) -> Any:
    conv = Convolution.of(*args)
    if not (activated or _is_unconverted(conv) or _is_miscropped(conv)):
        return NotImplemented
    (batch, maps, *wanted), count = conv.shape, conv.spatial
    inputs, outputs, *kernel = conv.weight.shape
    by_group = conv.groups, inputs // conv.groups, outputs, math.prod(kernel)
    weight = axes.rearranged(conv.weight, by_group, (0, 2, 1, 3)).reshape(maps, -1, *kernel)
    sizes = [-(-size // stride) for size, stride in zip(wanted, conv.stride, strict=True)]
    starts = itertools.product(*map(range, conv.stride))
    phases = [
        _phase(conv, weight, start, sizes).reshape(1, 1, batch * maps, -1) for start in starts
    ]
    order = [count, *(axis for i in range(count) for axis in (count + 1 + i, i))]
    woven = axes.rearranged(axes.joined(phases, 1), (*conv.stride, batch * maps, *sizes), order)
    result = woven.reshape(batch, maps, *map(math.prod, zip(sizes, conv.stride, strict=True)))
    for axis in range(-count, 0):
        result = axes.padded(result, axis, 0, wanted[axis] - result.shape[axis])
    return result


def _rewrite(graph: Graph) -> int:
    calls = [node for node in varying(graph, aten.convolution) if node.args[6]]
    return sum(
        graph.replace(node, partial(_by_phases, _is_activated(graph, node)))
        for node in calls
        if fixed_and_filled(node.meta["val"])
    )


_NO_TRANSPOSE = "the converter fails on this transposed convolution, or gets its edge wrong"
_transposes_volumes = convolving(lambda conv: conv.transposed and conv.spatial == 3)

transposed_conv_by_phases = GraphRewrite(
    "transposed_conv_by_phases",
    "runtimes take a transposed convolution only with some settings",
    _rewrite,
    needs=[
        on_litert_gpu(
            "the converter or the GPU refuses this transposed convolution, or gets it wrong",
            rules=["litert.convert", "litert.op-version", "litert.transpose-conv"],
        ),
        on_litert_cpu(_NO_TRANSPOSE, convolving(_is_unconverted)),
        on_webgpu("the delegate has no 3-D convolution", _transposes_volumes),
        on_webgpu(
            "the runtime needs an output padding that is less than the stride",
            convolving(
                lambda conv: any(map(int.__ge__, conv.output_padding, conv.stride, strict=True))
            ),
            ["webgpu.output-padding"],
        ),
        on_executorch_cpu("there is no kernel for a 3-D convolution", _transposes_volumes),
        on_onnx_gpu(
            "the provider miscomputes transposed groups of one output, and has none in 3-D",
            convolving(
                lambda conv: (
                    conv.transposed and (conv.spatial == 3 or conv.groups == conv.shape[1] > 1)
                )
            ),
            ["onnx.suspect"],
        ),
    ],
)
