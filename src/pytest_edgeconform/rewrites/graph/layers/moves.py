"""Rewrites of the ops that only move elements, as slices and concatenations."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.changes import by_fixed_op, in_turn
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.layers import axes
from pytest_edgeconform.rewrites.graph.layers.textures import fits_texture
from pytest_edgeconform.rewrites.graph.needs import (
    calling,
    either,
    on_litert_gpu,
    on_onnx_gpu,
    on_webgpu,
)
from pytest_edgeconform.rewrites.graph.nodes import fixed_and_filled, varying
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.tensors import reshaped

#: With more results, a Split has more buffers than ONNX Runtime's provider can bind.
_MOST_RESULTS = 11


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = axes.taken(x, dim, [(index - shift) % x.shape[dim] for index in range(x.shape[dim])])
    return x


def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    count = (x.shape[dim] - size) // step + 1
    each = axes.permuted(axes.windows(x, dim, size, step, count), (0, 1, 3, 2))
    return reshaped(each, *axes.with_size(x.shape, dim, count), size)


def _diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Any:
    first, second = first % x.dim(), second % x.dim()
    others = [axis for axis in range(x.dim()) if axis not in (first, second)]
    rows, columns = x.shape[first], x.shape[second]
    count = min(rows + min(offset, 0), columns - max(offset, 0))
    if count < 1:
        return NotImplemented
    flat = axes.rearranged(x, x.shape, [*others, first, second]).reshape(1, -1, rows * columns)
    picked = axes.part(flat, 2, offset if offset > 0 else -offset * columns, count, columns + 1)
    return picked.reshape(*(x.shape[axis] for axis in others), count)


def _as_strided(x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    """Windows within windows, from the largest stride to the smallest."""
    moving = [axis for axis in range(len(shape)) if shape[axis] > 1 and strides[axis]]
    order = sorted(moving, key=lambda axis: -strides[axis])
    reach = 1 + sum((shape[axis] - 1) * strides[axis] for axis in order)
    rows = axes.part(x.reshape(1, -1), 1, offset, reach)
    for axis in order:
        reach -= (shape[axis] - 1) * strides[axis]
        rows = axes.windows(rows, 1, reach, strides[axis], shape[axis]).reshape(-1, reach)
    rows = axes.rearranged(rows, [shape[axis] for axis in order], [*map(order.index, moving)])
    distinct = [size if axis in moving else 1 for axis, size in enumerate(shape)]
    return axes.expanded(reshaped(rows, *distinct), shape)


def _strided_reads(graph: Graph) -> int:
    """The normal form puts a row-major copy before each ``as_strided`` whose memory it knows."""
    count = 0
    for node in varying(graph, aten.as_strided):
        copy = node.all_input_nodes[0]
        if copy.target is aten.clone.default and fixed_and_filled(
            [node.meta["val"], copy.meta["val"]]
        ):
            source = copy.args[0]
            graph.substitute(node, graph.emit(node, _as_strided, source, *node.args[1:]))
            count += 1
    return count


def _places(length: int, size: int, gap: int, pad: int, step: int) -> int:
    return (length + 2 * pad - gap * (size - 1) - 1) // step + 1


def _im2col(x: Tensor, *settings: Sequence[int]) -> Tensor:
    """Each axis in turn gains a copy of itself for each entry of the window."""
    image, sizes = x.reshape(1, -1, *x.shape[-2:]), [x.numel() // math.prod(x.shape[-2:])]
    for axis, size, gap, pad, step in zip((2, 3), *settings, strict=True):
        count = _places(image.shape[axis], size, gap, pad, step)
        image = axes.padded(image, axis, pad, pad)
        taps = [axes.part(image, axis, tap * gap, count, step) for tap in range(size)]
        image, sizes = axes.joined(taps, axis), [*sizes, size, count]
    columns = axes.rearranged(image, sizes, (0, 1, 3, 2, 4))
    return columns.reshape(*x.shape[:-3], -1, sizes[2] * sizes[4])


def _col2im(x: Tensor, shape: Sequence[int], *settings: Sequence[int]) -> Tensor:
    """Along each axis in turn, the entries of the window are spread apart, shifted and added."""
    kernel, counts = settings[0], list(map(_places, shape, *settings, strict=True))
    planes = x.numel() // math.prod([*kernel, *counts])
    image = axes.rearranged(x, (planes, *kernel, *counts), (0, 1, 3, 2, 4))
    for length, count, size, gap, pad, step in zip(shape, counts, *settings, strict=True):
        spread = axes.padded(image.reshape(planes * size, count, 1, -1), 2, 0, step - 1)
        spread = spread.reshape(planes, size, count * step, -1)
        shifts = ((tap, tap * gap - pad) for tap in range(size))
        first, *others = (
            axes.padded(axes.part(spread, 1, tap, 1), 2, shift, length - shift - count * step)
            for tap, shift in shifts
        )
        image, planes = sum(others, first), planes * length
    return image.reshape(*x.shape[:-2], -1, *shape)


def _is_large(x: Tensor, dims: Sequence[int]) -> bool:
    return x.dim() <= axes.MAX_RANK and not fits_texture(x.shape)


def _flip(x: Tensor, dims: Sequence[int]) -> Any:
    """A slice for each entry, where no texture holds the tensor."""
    if not _is_large(x, dims) or max(x.shape[dim] for dim in dims) > 1024:
        return NotImplemented
    for dim in dims:
        x = axes.taken(x, dim, range(x.shape[dim])[::-1])
    return x


def _has_many_results(x: Tensor, sizes: Sequence[int], dim: int = 0) -> bool:
    return len(sizes) > _MOST_RESULTS


def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> Any:
    if not _has_many_results(x, sizes):
        return NotImplemented
    return [axes.part(x, dim, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


_INDEXED = aten.as_strided, aten.col2im, aten.diagonal, aten.im2col, aten.unfold

move_by_slices = GraphRewrite(
    "move_by_slices",
    "converters write roll, unfold, fold and as_strided with indexing, which GPU runtimes lack",
    in_turn(
        _strided_reads,
        by_fixed_op(
            {
                aten.col2im: _col2im,
                aten.diagonal: _diagonal,
                aten.flip: _flip,
                aten.im2col: _im2col,
                aten.roll: _roll,
                aten.split_with_sizes: _split,
                aten.unfold: _unfold,
            }
        ),
    ),
    needs=[
        on_webgpu(
            "the delegate has no roll, unfold, fold, diagonal or as_strided",
            either(calling(aten.roll, *_INDEXED), calling(aten.flip, such_that=_is_large)),
        ),
        on_litert_gpu(
            "the converter writes this move with a GATHER_ND or above rank 4",
            either(
                calling(*_INDEXED),
                calling(aten.roll, such_that=lambda x, *_: x.dim() > axes.MAX_RANK),
            ),
        ),
        on_onnx_gpu(
            "the provider has no Col2Im, and cannot split into so many parts",
            either(
                calling(aten.col2im), calling(aten.split_with_sizes, such_that=_has_many_results)
            ),
            ["onnx.cpu-node", "onnx.suspect"],
        ),
    ],
)
