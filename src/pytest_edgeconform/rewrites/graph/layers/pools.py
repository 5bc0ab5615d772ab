"""Rewrites of pools: adaptive ones, those in three dimensions, and unusual settings."""

import functools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.changes import by_first_result
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.layers import axes
from pytest_edgeconform.rewrites.graph.layers.axes import per_axis
from pytest_edgeconform.rewrites.graph.layers.textures import fits_texture
from pytest_edgeconform.rewrites.graph.needs import (
    calling,
    either,
    on_executorch_cpu,
    on_litert_cpu,
    on_litert_gpu,
    on_onnx_cpu,
    on_onnx_gpu,
    on_webgpu,
)
from pytest_edgeconform.rewrites.graph.nodes import shape_of, varying
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.tensors import reshaped

#: A window of up to this many entries is one slice for each of them.
_MOST_SLICES = 8


def _spans(length: int, size: int) -> list[range]:
    """The entries that each result of an adaptive pool covers."""
    return [range(i * length // size, -(-(i + 1) * length // size)) for i in range(size)]


def _even(x: Tensor, sizes: Sequence[int]) -> bool:
    return all(x.shape[axis] % sizes[axis] == 0 for axis in range(-len(sizes), 0))


def _adaptive_average(x: Tensor, sizes: Sequence[int]) -> Tensor:
    shape = *x.shape[: -len(sizes)], *sizes
    if x.shape == shape:
        return x
    if max(sizes) == 1:
        image = x.dim() == 4 and len(sizes) == 2 and fits_texture(x.shape)
        rows = x if image else x.reshape(1, math.prod(shape), -1)
        return reshaped(rows.mean([-1, -2] if image else [-1], keepdim=True), *shape)
    if len(sizes) == 2 and _even(x, sizes):
        return functional.avg_pool2d(x, [x.shape[axis] // sizes[axis] for axis in (-2, -1)])
    for axis in range(-1, -1 - len(sizes), -1):
        matrix = torch.zeros(sizes[axis], x.shape[axis], dtype=torch.float64)
        for row, span in enumerate(_spans(x.shape[axis], sizes[axis])):
            matrix[row, span.start : span.stop] = 1 / len(span)
        x = x if sizes[axis] == x.shape[axis] else axes.mapped(x, axis, matrix)
    return x


def _adaptive_maximum(x: Tensor, sizes: Sequence[int]) -> Tensor:
    if max(sizes) == 1:
        shape = *x.shape[: -len(sizes)], *sizes
        return x.reshape(1, math.prod(shape), -1).amax(-1, keepdim=True).reshape(shape)
    if len(sizes) == 2 and _even(x, sizes):
        return functional.max_pool2d(x, [x.shape[axis] // sizes[axis] for axis in (-2, -1)])
    for axis in range(-1, -1 - len(sizes), -1):
        flat, dim = axes.around(x, axis)
        spans = _spans(x.shape[axis], sizes[axis])
        peaks = [axes.part(flat, dim, one.start, len(one)).amax(dim, True) for one in spans]
        x = axes.joined(peaks, dim).reshape(axes.with_size(x.shape, axis, sizes[axis]))
    return x


def _leaves_as_strided(graph: Graph) -> bool:
    """Torch decomposes a global pool of a channels-last tensor to a mean and an ``as_strided``."""
    pools = [n for n in varying(graph, aten.adaptive_avg_pool2d) if shape_of(n)[-2:] == (1, 1)]
    images = [node.all_input_nodes[0] for node in pools]
    return any(map(_is_channels_last, (node.meta["val"] for node in images))) or bool(
        images
        and varying(graph, aten.permute)
        and any(map(_is_channels_last, _retraced(graph, images)))
    )


def _is_channels_last(x: Tensor) -> bool:
    return suggest_memory_format(x) == torch.channels_last


def _retraced(graph: Graph, nodes: Sequence[fx.Node]) -> list[Tensor]:
    """These nodes with the strides that a converter will find, now that copies are gone."""
    values: dict[fx.Node, Any] = {}
    with nodes[0].meta["val"].fake_mode, torch.no_grad():
        for node in graph.fx.nodes:
            if all(one in values for one in nodes):
                break
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            called = node.op == "call_function" and not graph.is_constant(node)
            values[node] = node.target(*args, **kwargs) if called else node.meta.get("val")
    return [values[node] for node in nodes]


_AVERAGES = aten.adaptive_avg_pool2d, aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d
_MAXIMA = aten.adaptive_max_pool2d, aten.adaptive_max_pool3d
_has_maxima = calling(*_MAXIMA)
_NO_MAXIMA = "the converter has no adaptive max pool"

fix_adaptive_pools = GraphRewrite(
    "fix_adaptive_pools",
    "few runtimes have an adaptive pool",
    by_first_result(
        dict.fromkeys(_AVERAGES, _adaptive_average) | dict.fromkeys(_MAXIMA, _adaptive_maximum)
    ),
    needs=[
        on_webgpu(
            "the delegate has no adaptive pool",
            either(
                calling(aten._adaptive_avg_pool3d, *_MAXIMA),
                calling(
                    *_AVERAGES,
                    such_that=lambda x, sizes: max(sizes) > 1 or not fits_texture(x.shape),
                ),
            ),
        ),
        on_webgpu("this pool becomes an as_strided, which the delegate lacks", _leaves_as_strided),
        on_litert_gpu(
            "the converter writes this adaptive pool with ops that the GPU lacks",
            either(
                calling(aten._adaptive_avg_pool3d, *_MAXIMA),
                calling(*_AVERAGES, such_that=lambda x, sizes: not _even(x, sizes)),
            ),
        ),
        on_executorch_cpu(
            "there is no kernel for this adaptive pool",
            calling(aten._adaptive_avg_pool3d, *_MAXIMA),
        ),
        *(on(_NO_MAXIMA, _has_maxima) for on in (on_litert_cpu, on_onnx_cpu, on_onnx_gpu)),
    ],
)


def _windowed(x: Tensor, shape: Sequence[int], peak: bool, *settings: Sequence[int]) -> Tensor:
    """The sum or maximum of each window, one axis at a time. ``shape`` is that of the result."""
    for axis, size, step, pad, gap in zip(range(-len(settings[0]), 0), *settings, strict=True):
        count = shape[axis]
        length = (count - 1) * step + (size - 1) * gap + 1
        result = axes.with_size(x.shape, axis, count)
        flat, dim = axes.low(x, axis)
        flat = axes.padded(flat, dim, pad, length - pad - x.shape[axis], -math.inf if peak else 0)
        if size > _MOST_SLICES and gap == 1:
            each = axes.windows(flat, dim, size, step, count)
            flat = each.amax(2, True) if peak else each.sum(2, True)
        else:
            parts = [axes.part(flat, dim, i * gap, count, step) for i in range(size)]
            flat = functools.reduce(torch.maximum if peak else torch.add, parts)
        x = reshaped(flat, *result)
    return x


def _pool(op: Any, x: Tensor, size: Any, step: Any = (), pad: Any = (0,), *more: Any) -> Any:
    count, peak = 3 if "3d" in op.__name__ else 2, "max" in op.__name__
    if count == 2 and not any(test(peak, x, size, step, pad, *more) for test in _LIMITS):
        return NotImplemented
    gap = more[0] if peak and more else (1,)
    settings = [per_axis(one, count) for one in (size, step or size, pad, gap)]
    ones = torch.ones(1, 1, *x.shape[-count:], dtype=torch.float64)
    pooled = op(ones, size, step, pad, *more)
    pooled = pooled if isinstance(pooled, Tensor) else pooled[0]
    result = _windowed(x, pooled.shape, peak, *settings)
    if peak:
        return result
    # Torch's own pool of ones tells what it divides each window by.
    factors = pooled / _windowed(ones, pooled.shape, peak, *settings)
    if len(factors.unique()) == 1:
        return result * factors.flatten()[0].item()
    return result * factors[0, 0][(None,) * (x.dim() - count)].to(x.dtype)


def _beyond_webgpu(
    peak: bool, x: Tensor, size: Any, step: Any = (), pad: Any = (0,), *_: Any
) -> bool:
    sides = zip(x.shape[-2:], per_axis(size, 2), per_axis(pad, 2), strict=True)
    return x.dim() != 4 or not fits_texture(x.shape) or any(n + 2 * p < k for n, k, p in sides)


def _is_dilated(peak: bool, x: Tensor, *settings: Any) -> bool:
    return peak and len(settings) > 3 and max(settings[3]) > 1


def _beyond_litert(
    peak: bool, x: Tensor, size: Any, step: Any = (), pad: Any = (0,), *more: Any
) -> bool:
    if peak:
        return _is_dilated(peak, x, size, step, pad, *more)
    ceil, counts_pad, divisor = more + (False, True, None)[len(more) :]
    sides = zip(x.shape[-2:], *(per_axis(one, 2) for one in (size, step or size, pad)), strict=True)
    same = all(max((-(-n // s) - 1) * s + k - n, 0) == 2 * p for n, k, s, p in sides)
    uneven = not counts_pad and (ceil or (any(pad) and not same))
    return x.dim() != 4 or divisor is not None or uneven


_LIMITS = _beyond_webgpu, _beyond_litert
_PEAKS = aten.max_pool2d, aten.max_pool2d_with_indices
_VOLUMES = aten.avg_pool3d, aten.max_pool3d_with_indices


def _pooling(test: Any) -> Any:
    averages = calling(aten.avg_pool2d, such_that=partial(test, False))
    return either(averages, calling(*_PEAKS, such_that=partial(test, True)), calling(*_VOLUMES))


write_out_pools = GraphRewrite(
    "write_out_pools",
    "GPU runtimes pool only images, and not with every setting",
    by_first_result({op: partial(_pool, op) for op in (aten.avg_pool2d, *_PEAKS, *_VOLUMES)}),
    needs=[
        on_webgpu(
            "the delegate has no pool at this rank or size",
            _pooling(_beyond_webgpu),
            ["coverage.cpu-kernel", "webgpu.pool-window", "webgpu.rank"],
        ),
        on_litert_gpu(
            "the GPU has no pool at this rank, or with these settings", _pooling(_beyond_litert)
        ),
        on_executorch_cpu("there is no kernel for a 3-D pool", calling(*_VOLUMES)),
        on_onnx_gpu(
            "the provider ignores the dilation of a pool",
            calling(*_PEAKS, such_that=partial(_is_dilated, True)),
            ["onnx.pool-dilations"],
        ),
    ],
)
