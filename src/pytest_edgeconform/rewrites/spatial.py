"""Rewrites of the ops that change the size of an image."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.calls import Scope, replace_calls
from pytest_edgeconform.rewrites.record import tracing


def _per_axis(value: Any, axes: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value]
    return values * axes if len(values) == 1 else values


def _stuff(image: Tensor, stride: Sequence[int]) -> Tensor:
    """``stride - 1`` zeros after each row and column, with no tensor above rank 4."""
    batch, channels, height, width = image.shape
    if stride[1] > 1:
        image = functional.pad(image.reshape(batch, channels, -1, 1), (0, stride[1] - 1))
        width = width * stride[1]
        image = image.reshape(batch, channels, height, width)
    if stride[0] > 1:
        image = functional.pad(image, (0, (stride[0] - 1) * width))
    return image.reshape(batch, channels, -1, width)


def _as_conv(
    axes: int,
    scope: Scope,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    if axes == 3:
        raise scope.refuse("a 3-D transposed convolution has no form of rank 4")

    def planar(value: Any, neutral: int) -> list[int]:
        return [neutral] * (2 - axes) + [int(each) for each in _per_axis(value, axes)]

    kernel, stride, dilation = planar(weight.shape[2:], 1), planar(stride, 1), planar(dilation, 1)
    padding, output_padding = planar(padding, 0), planar(output_padding, 0)

    def flipped() -> Tensor:
        by_group = weight.reshape(groups, -1, weight.shape[1], *kernel)
        return by_group.transpose(1, 2).flatten(0, 1).flip(-2, -1)

    image = input if input.dim() == axes + 2 else input[None]
    image = _stuff(image if axes == 2 else image[:, :, None], stride)
    pads: list[int] = []
    for axis in (-1, -2):
        before = dilation[axis] * (kernel[axis] - 1) - padding[axis]
        pads += [before, before + output_padding[axis] - (stride[axis] - 1)]
    if max(pads) > 0:
        image = functional.pad(image, [max(pad, 0) for pad in pads])
    # A slice, since the WebGPU runtime refuses a negative pad.
    left, right, top, bottom = (min(pad, 0) for pad in pads)
    if min(pads) < 0:
        image = image[..., -top : bottom or None, -left : right or None]
    weights = scope.derive(groups, flipped, weight)
    result = functional.conv2d(image, weights, bias, dilation=dilation, groups=groups)
    result = result if axes == 2 else result.squeeze(2)
    return result if input.dim() == axes + 2 else result.squeeze(0)


zero_stuff_conv_transpose = replace_calls(
    "zero_stuff_conv_transpose",
    "the GPU delegates of some phones refuse a transposed convolution",
    {f"conv_transpose{axes}d": functools.partial(_as_conv, axes) for axes in (1, 2, 3)},
)


def _as_matmuls(
    scope: Scope,
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    **options: Any,
) -> Any:
    axes = input.dim() - 2
    name, given = ("size", size) if scale_factor is None else ("scale_factor", scale_factor)
    targets = _per_axis(given, axes)
    fractional = name == "scale_factor" and any(
        factor % 1 and (int(length) * factor) % 1
        for length, factor in zip(input.shape[2:], targets, strict=True)
    )
    rounded = options["mode"] == "nearest" and any(
        _rounds_down(length, name, target)
        for length, target in zip(input.shape[2:], targets, strict=True)
    )
    by_factor = fractional and not options["recompute_scale_factor"]
    if not (options["align_corners"] or by_factor or rounded):
        return NotImplemented
    if not input.is_floating_point():
        raise scope.refuse(f"a resize of {input.dtype} rounds, and a matmul does not")
    result = input
    for axis in range(-1, -1 - axes, -1):
        settings = input.shape[axis], input.dtype, axes, name, targets[axis]
        make = functools.partial(_matrix, *settings, **options)
        matrix = scope.constant((settings, sorted(options.items())), make)
        # The constant goes on the right: LiteRT's GPU accelerator refuses it on the left.
        result = (result.transpose(axis, -1) @ matrix).transpose(axis, -1)
    if not tracing():
        # Some of torch's kernels treat special sizes in a way that is not one matrix per axis.
        theirs = functional.interpolate(input, size, scale_factor, **options)
        rounding = 100 * torch.finfo(input.dtype).eps * input.abs().max()
        if (result - theirs).abs().max() > rounding:
            raise scope.refuse(f"torch's resize to {list(theirs.shape)} is not separable")
    return result.contiguous()


def _rounds_down(length: Any, name: str, target: Any) -> bool:
    """Whether torch's nearest resize, which divides in float32, misses exact division's pixel."""
    if isinstance(length, torch.SymInt) or isinstance(target, torch.SymInt):
        return False
    before = int(length)
    after = int(target if name == "size" else before * target)
    step = np.float32(before / after if name == "size" else 1 / target)
    picked = (np.arange(after, dtype=np.float32) * step).astype(int).clip(max=before - 1)
    return bool((picked != np.arange(after) * before // after).any())


def _matrix(
    length: int, dtype: torch.dtype, axes: int, name: str, target: float, **options: Any
) -> Tensor:
    """What torch's own resize makes of an impulse at each position along one axis."""
    impulses = torch.eye(length, dtype=dtype).reshape(length, *[1] * axes, length)
    options[name] = [1] * (axes - 1) + [target]
    return functional.interpolate(impulses, **options).reshape(length, -1)


resize_by_matmul = replace_calls(
    "resize_by_matmul",
    "older GPU delegates refuse align_corners, and the WebGPU runtime ignores a fractional scale",
    {"interpolate": _as_matmuls},
)
