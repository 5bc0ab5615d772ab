"""Brings 1-D, 3-D and batched convolutions to a plain 2-D one of a single image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.changes import Change, by_fixed_op
from pytest_edgeconform.rewrites.graph.layers import axes
from pytest_edgeconform.rewrites.graph.needs import (
    When,
    calling,
    on_executorch_cpu,
    on_litert_gpu,
    on_onnx_gpu,
    on_webgpu,
)
from pytest_edgeconform.rewrites.graph.normal import aten

#: A batch of up to this many images is one convolution for each.
_MOST_IMAGES = 8


@dataclass(frozen=True)
class Convolution:
    """The arguments of ``aten.convolution``, with a value of each setting for each axis."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int

    @classmethod
    def of(cls, x: Tensor, *args: Any) -> Convolution:
        full: list[Any] = [
            axes.per_axis(one, x.dim() - 2) if isinstance(one, list) else one for one in args
        ]
        return cls(x, *full)

    @property
    def spatial(self) -> int:
        return self.x.dim() - 2

    def span(self, axis: int) -> int:
        """The distance from the first entry of a window to its last, along a negative axis."""
        return (self.weight.shape[axis] - 1) * self.dilation[axis]

    def size(self, axis: int) -> int:
        """The size of the result along a negative axis."""
        length, edges = self.x.shape[axis], 2 * self.padding[axis]
        if self.transposed:
            extra = self.output_padding[axis] - edges
            return (length - 1) * self.stride[axis] + self.span(axis) + 1 + extra
        return (length + edges - self.span(axis) - 1) // self.stride[axis] + 1

    @property
    def shape(self) -> tuple[int, ...]:
        maps = self.weight.shape[1] * self.groups if self.transposed else len(self.weight)
        return len(self.x), maps, *map(self.size, range(-self.spatial, 0))

    def __call__(self, **changes: Any) -> Tensor:
        """The result, with these arguments changed."""
        return torch.convolution(*vars(replace(self, **changes)).values())


def convolving(test: Callable[[Convolution], Any]) -> When:
    """Whether a graph has a convolution that passes ``test``."""
    return calling(aten.convolution, such_that=lambda *args: test(Convolution.of(*args)))


def by_convolution(function: Callable[[Convolution], Any]) -> Change:
    """As ``by_fixed_op``, for a function that takes a ``Convolution``."""
    return by_fixed_op({aten.convolution: lambda *args: function(Convolution.of(*args))})


def _mixes_in_groups(conv: Convolution) -> bool:
    plain = conv.groups == 1 or conv.groups == conv.x.shape[1] == conv.shape[1]
    return conv.spatial == 1 and not conv.transposed and not plain


def _line_as_image(conv: Convolution) -> Tensor:
    steps = {name: [1, *getattr(conv, name)] for name in ("stride", "dilation")}
    pads = {name: [0, *getattr(conv, name)] for name in ("padding", "output_padding")}
    image, weight = conv.x.unsqueeze(2), conv.weight.unsqueeze(2)
    return conv(x=image, weight=weight, **steps, **pads).reshape(conv.shape)


def _volume_as_images(conv: Convolution) -> Tensor:
    """Each frame of the result is an image whose channels are the frames under the kernel."""
    batch, channels, _, height, width = conv.x.shape
    frames, taps = conv.size(-3), conv.weight.shape[2]
    x = axes.padded(conv.x.flatten(3), 2, conv.padding[0], conv.padding[0])
    under = [axes.part(x, 2, tap * conv.dilation[0], frames, conv.stride[0]) for tap in range(taps)]
    stacked = batch, channels * taps, frames, height * width
    images = axes.rearranged(axes.joined(under, 2), stacked, (0, 2, 1, 3))
    names = "stride", "padding", "dilation", "output_padding"
    result = conv(
        x=images.reshape(batch * frames, channels * taps, height, width),
        weight=conv.weight.flatten(1, 2),
        **{name: getattr(conv, name)[1:] for name in names},
    )
    shape = batch, frames, result.shape[1], math.prod(result.shape[2:])
    return axes.rearranged(result, shape, (0, 2, 1, 3)).reshape(conv.shape)


def _as_2d(conv: Convolution) -> Any:
    if conv.spatial == 3 and not conv.transposed:
        return _volume_as_images(conv)
    line = _mixes_in_groups(conv) or (conv.spatial == 1 and conv.transposed)
    return _line_as_image(conv) if line else NotImplemented


_has_volumes = convolving(lambda conv: conv.spatial == 3)

convolve_in_2d = GraphRewrite(
    "convolve_in_2d",
    "GPU runtimes have no 3-D convolution, and the WebGPU runtime has few 1-D ones",
    by_convolution(_as_2d),
    needs=[
        on_webgpu(
            "the runtime has no 1-D convolution in groups",
            convolving(_mixes_in_groups),
            ["webgpu.conv1d"],
        ),
        on_webgpu(
            "the delegate has no transposed 1-D convolution",
            convolving(lambda conv: conv.spatial == 1 and conv.transposed),
            before="1.7",
        ),
        on_webgpu("the delegate has no 3-D convolution", _has_volumes),
        on_litert_gpu("the GPU has no 3-D convolution", _has_volumes),
        on_executorch_cpu("there is no kernel for a 3-D convolution", _has_volumes),
        on_onnx_gpu(
            "the provider has no 3-D convolution in groups",
            convolving(lambda conv: conv.spatial == 3 and conv.groups > 1),
            ["onnx.suspect"],
        ),
    ],
)


def _one_image(conv: Convolution) -> Any:
    (batch, channels, *sides), (_, maps, *result) = conv.x.shape, conv.shape
    if conv.spatial != 2 or batch == 1:
        return NotImplemented
    if batch <= _MOST_IMAGES or conv.transposed:
        return axes.joined([conv(x=axes.part(conv.x, 0, i, 1)) for i in range(batch)], 0)
    # The images go one above the other, and windows across a seam are thrown away.
    stride, pad, span = conv.stride[0], conv.padding[0], conv.span(-2)
    rows = result[0] + span // stride
    spaced = axes.padded(conv.x, 2, pad, rows * stride - pad - sides[0])
    tall = axes.permuted(spaced, (1, 0, 2, 3)).reshape(1, channels, -1, sides[1])
    tall = axes.padded(tall, 2, 0, span // stride * stride)
    each = conv(x=tall, padding=[0, conv.padding[1]]).reshape(maps, batch, rows, result[1])
    return axes.permuted(axes.part(each, 2, 0, result[0]), (1, 0, 2, 3))


convolve_one_image = GraphRewrite(
    "convolve_one_image",
    "the WebGPU partitioner takes a 2-D convolution only with a batch of 1",
    by_convolution(_one_image),
    needs=[on_webgpu("the partitioner takes a convolution only with a batch of 1")],
)
