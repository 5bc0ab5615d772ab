"""Rewrites of resizes and of ``grid_sample``."""

import math
from array import array
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.changes import by_fixed_op
from pytest_edgeconform.rewrites.graph.layers import axes
from pytest_edgeconform.rewrites.graph.layers.matmuls import without_broadcast
from pytest_edgeconform.rewrites.graph.layers.textures import fits_texture
from pytest_edgeconform.rewrites.graph.needs import (
    When,
    calling,
    either,
    on_executorch_cpu,
    on_litert_cpu,
    on_litert_gpu,
    on_onnx_cpu,
    on_onnx_gpu,
    on_webgpu,
)
from pytest_edgeconform.rewrites.graph.normal import aten

#: The most entries of the matrix that resizes one axis.
_LARGEST_MATRIX = 1 << 24

_NEAREST, _BILINEAR = aten.upsample_nearest2d.vec, aten.upsample_bilinear2d.vec
_LINES = {aten.upsample_nearest1d.vec: _NEAREST, aten.upsample_linear1d.vec: _BILINEAR}
_SMOOTHED = aten._upsample_bilinear2d_aa.vec, aten._upsample_bicubic2d_aa.vec
_OTHERS = (
    *_SMOOTHED,
    aten._upsample_nearest_exact1d.vec,
    aten._upsample_nearest_exact2d.vec,
    aten.upsample_bicubic2d.vec,
    aten.upsample_nearest3d.vec,
    aten.upsample_trilinear3d.vec,
)


def _matrix(op: Any, x: Tensor, axis: int, sizes: Any, *settings: Any) -> Tensor:
    """What torch's own resize makes of an impulse at each place along one axis."""
    (*corners, factors), length, count = settings, x.shape[axis], x.dim() - 2
    sizes, factors = (one and [1] * (count - 1) + [one[axis]] for one in (sizes, factors))
    impulses = torch.eye(length, dtype=x.dtype).reshape(length, *[1] * count, length)
    return op(impulses, sizes, *corners, factors).reshape(length, -1).t()  # type: ignore[no-any-return]


def _goes_by_shapes(x: Tensor, sizes: Any, *settings: Any) -> bool:
    """Whether a nearest or bilinear resize is the one that the ratio of its sizes describes."""
    *corners, factors = settings
    for axis in range(2 - x.dim(), 0):
        before = x.shape[axis]
        after = sizes[axis] if sizes else math.floor(before * factors[axis])
        if corners:
            if factors and not corners[0] and not math.isclose(before * factors[axis], after):
                return False
            continue
        # Torch picks the nearest entry in float32.
        step = _single(1 / factors[axis] if factors else before / after)
        picked = (min(int(_single(step * index)), before - 1) for index in range(after))
        if any(place != index * before // after for index, place in enumerate(picked)):
            return False
    return True


def _single(value: float) -> float:
    return array("f", [value])[0]


def _is_awkward(x: Tensor, sizes: Any, *settings: Any) -> bool:
    sides = sizes or [n * factor for n, factor in zip(x.shape[2:], settings[-1], strict=True)]
    fits = fits_texture(x.shape) and fits_texture([*x.shape[:2], *map(int, sides)])
    return not (fits and _goes_by_shapes(x, sizes, *settings))


def _is_no_multiple(x: Tensor, sizes: Any, factors: Any) -> bool:
    """LiteRT's converter measures from the centres, which is the same only at whole factors."""
    ratios = factors or [size / length for size, length in zip(sizes, x.shape[2:], strict=True)]
    return any(ratio % 1 for ratio in ratios)


def _resized(op: Any, x: Tensor, sizes: Any, *settings: Any) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    if op in _LINES:
        sizes, factors = (one and [1, *one] for one in (sizes, settings[-1]))
        return _LINES[op](x.unsqueeze(2), sizes, *settings[:-1], factors).squeeze(2)
    uneven = op is _NEAREST and _is_no_multiple(x, sizes, *settings)
    if op in (_NEAREST, _BILINEAR) and not (uneven or _is_awkward(x, sizes, *settings)):
        return NotImplemented
    if max(x.shape[2:]) ** 2 > _LARGEST_MATRIX:
        return NotImplemented
    for axis in range(-1, 1 - x.dim(), -1):
        matrix = _matrix(op, x, axis, sizes, *settings)
        if not torch.equal(matrix, torch.eye(x.shape[axis], dtype=x.dtype)):
            x = axes.mapped(x, axis, matrix)
    return x


def _off_ratio(*ops: Any) -> When:
    return calling(*ops, such_that=lambda *args: not _goes_by_shapes(*args))


_misplaced_by_litert = either(
    calling(_NEAREST, such_that=_is_no_multiple), _off_ratio(_NEAREST, _BILINEAR)
)
_NO_SMOOTHING = "there is no resize with antialiasing"

resize_by_axis = GraphRewrite(
    "resize_by_axis",
    "GPU runtimes resize only images, to the nearest entry or bilinearly, by the ratio of sizes",
    by_fixed_op({op: partial(_resized, op) for op in (_NEAREST, _BILINEAR, *_LINES, *_OTHERS)}),
    needs=[
        on_webgpu(
            "the delegate has no resize of this kind, size or ratio",
            either(calling(*_LINES, *_OTHERS), calling(_NEAREST, _BILINEAR, such_that=_is_awkward)),
            ["coverage.cpu-kernel", "webgpu.nearest-rounding", "webgpu.resize-scale"],
        ),
        on_litert_gpu(
            "the GPU has no resize of this kind or ratio",
            either(calling(*_LINES, *_OTHERS), _misplaced_by_litert),
        ),
        on_litert_cpu(_NO_SMOOTHING, calling(*_SMOOTHED)),
        on_litert_cpu("the converter samples other places than torch", _misplaced_by_litert),
        on_executorch_cpu(_NO_SMOOTHING, calling(aten._upsample_bicubic2d_aa)),
        on_onnx_cpu(_NO_SMOOTHING, calling(*_SMOOTHED)),
        on_onnx_gpu(
            "the provider does not antialias, and rounds a size that is not whole",
            either(calling(*_SMOOTHED), _off_ratio(_NEAREST, _BILINEAR, *_LINES)),
            ["onnx.resize-rounding", "onnx.suspect"],
        ),
    ],
)

_ZEROS, _BORDER = 0, 1


def _to_pixels(sides: Sequence[int], corners: bool) -> tuple[Tensor, Tensor]:
    """The scale and the shift that take a grid's x and y to a column and a row."""
    lengths = torch.tensor(sides[::-1], dtype=torch.float64).reshape(1, 1, 1, 2)
    return (lengths - int(corners)) / 2, (lengths - 1) / 2


def _with_border(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Any:
    if mode or padding not in (_ZEROS, _BORDER) or (padding == _BORDER and corners):
        return NotImplemented
    # With a ring of zeros around it, the border of the image is zeros.
    ringed = functional.pad(x, [1] * 4) if padding == _ZEROS else x
    scale, _ = _to_pixels(x.shape[2:], corners)
    scale = scale / _to_pixels(ringed.shape[2:], True)[0].clamp(min=0.5)
    return torch.grid_sampler_2d(ringed, grid * scale.to(grid.dtype), mode, _BORDER, True)


sample_with_border = GraphRewrite(
    "sample_with_border",
    "the WebGPU runtime samples a grid only with a border and with aligned corners",
    by_fixed_op({aten.grid_sampler_2d: _with_border}),
    needs=[
        on_webgpu(
            "the delegate samples only with a border and with aligned corners",
            rules=["coverage.cpu-kernel", "webgpu.grid-sample-mode"],
        )
    ],
)


def _by_products(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Any:
    """A point weighs each column and each row by one less its distance, or by 0."""
    if mode > 1 or padding not in (_ZEROS, _BORDER):
        return NotImplemented
    batch, channels, height, width = x.shape
    scale, shift = (one.to(grid.dtype) for one in _to_pixels((height, width), corners))
    points = (grid.reshape(batch, 1, -1, 2) * scale + shift).transpose(2, 3)

    def weights(index: int, length: int) -> Tensor:
        places = axes.part(points.round() if mode else points, 2, index, 1)
        places = places.clamp(0, length - 1) if padding == _BORDER else places
        entries = torch.arange(length, dtype=grid.dtype).reshape(1, 1, -1, 1)
        return (1 - (places - entries).abs()).clamp(min=0)

    rows = without_broadcast(x, weights(0, width))
    sampled = (rows * weights(1, height)).sum(2, True)
    return sampled.reshape(batch, channels, *grid.shape[1:3])


sample_by_products = GraphRewrite(
    "sample_by_products",
    "LiteRT's GPU accelerator has no grid_sample, nor has ONNX Runtime's at the exporter's opset",
    by_fixed_op({aten.grid_sampler_2d: _by_products}),
    needs=[
        on_litert_gpu("the GPU has no grid_sample"),
        on_onnx_gpu("the provider has no GridSample from opset 20"),
    ],
)
