"""Cuts the ops that are too large for the WebGPU delegate into pieces."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.profiles.webgpu.common import MAX_WORKGROUPS
from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Phase
from pytest_edgeconform.rewrites.graph.changes import by_fixed_op
from pytest_edgeconform.rewrites.graph.layers import axes
from pytest_edgeconform.rewrites.graph.layers.convolutions import Convolution, by_convolution
from pytest_edgeconform.rewrites.graph.layers.textures import TEXTURE
from pytest_edgeconform.rewrites.graph.needs import When, on_webgpu, would_change
from pytest_edgeconform.rewrites.graph.normal import aten

#: The most elements that one slice gives, or that one input of a concatenation has.
MOST_MOVED = 64 * MAX_WORKGROUPS
#: The most pixels that one convolution gives.
MOST_PIXELS = 32 * MAX_WORKGROUPS


def _pieces(length: int, most: int) -> Iterator[tuple[int, int]]:
    """The start and length of each of as few pieces as will do, of nearly one length."""
    size = math.ceil(length / math.ceil(length / max(most, 1)))
    return ((start, min(size, length - start)) for start in range(0, length, size))


def _piece_of(conv: Convolution, axis: int, start: int, count: int) -> Tensor:
    """``count`` results from ``start`` along one axis, from the input that they read."""
    stride, pad, span = conv.stride[axis], conv.padding[axis], conv.span(axis)
    length, unpadded = conv.x.shape[axis], axes.with_size(conv.padding, axis, 0)
    if not conv.transposed:
        first, end = start * stride - pad, (start + count - 1) * stride - pad + span + 1
        return conv(x=axes.padded(conv.x, axis, -first, end - length), padding=unpadded)
    # Rounding outwards makes a piece reach past each end of what is wanted from it.
    first, end = (start + pad - span) // stride, -(-(start + pad + count) // stride) + 1
    whole = conv(
        x=axes.padded(conv.x, axis, -first, end - length),
        padding=unpadded,
        output_padding=axes.with_size(conv.output_padding, axis, 0),
    )
    return axes.part(whole, axis, start + pad - first * stride, count)


def _convolution(conv: Convolution) -> Any:
    if conv.spatial > 2:
        return NotImplemented
    pixels = math.prod(conv.shape[2:]) if conv.spatial == 2 else 0
    for axis in range(-conv.spatial, 0):
        length = conv.size(axis)
        if max(conv.x.shape[axis], length) <= TEXTURE[0] and pixels <= MOST_PIXELS:
            continue
        # The input that a piece reads, and its result, should each fit one slice.
        across = max(conv.x.numel() // conv.x.shape[axis], math.prod(conv.shape) // length)
        room = min(TEXTURE[0], MOST_MOVED // across, MOST_PIXELS * length // max(pixels, 1))
        stride, span = conv.stride[axis], conv.span(axis)
        most = room - 2 * span - 4 * stride if conv.transposed else (room - span) // stride
        if 0 < most < length:
            pieces = [_piece_of(conv, axis, *piece) for piece in _pieces(length, most)]
            return torch.cat(pieces, axis)
    return NotImplemented


split_long_convolutions = GraphRewrite(
    "split_long_convolutions",
    "the WebGPU partitioner takes no convolution along more than 16,384 samples",
    by_convolution(_convolution),
    needs=[
        on_webgpu(
            "the delegate takes no convolution this long",
            rules=["coverage.cpu-kernel", "webgpu.dispatch-limit"],
        )
    ],
    phase=Phase.SHAPES,
)


def _cut(x: Tensor, dim: int, start: int, count: int) -> list[Tensor]:
    """A range along an axis, as pieces of the rows that have that axis and all after it."""
    before = math.prod(x.shape[: dim % x.dim()])
    rows, after = x.reshape(before, -1), x.numel() // (before * x.shape[dim])
    pieces = _pieces(count * after, MOST_MOVED // before)
    return [axes.part(rows, 1, start * after + first, length) for first, length in pieces]


def _range(x: Tensor, dim: int, start: int, count: int, step: int = 1) -> Tensor:
    across = x.numel() // x.shape[dim]
    if across * count <= MOST_MOVED:
        return axes.part(x, dim, start, count, step)
    if step == 1:
        whole = torch.cat(_cut(x, dim, start, count), -1)
    else:
        flat, axis = axes.around(x, dim)
        pieces = _pieces(count, MOST_MOVED // across)
        whole = torch.cat(
            [axes.part(flat, axis, start + i * step, n, step) for i, n in pieces], axis
        )
    return whole.reshape(axes.with_size(x.shape, dim, count))


def _can_cut(x: Tensor, dim: int, count: int, step: int = 1) -> bool:
    """Whether ``count`` entries are too many, and the least piece of them is not."""
    across = x.numel() // x.shape[dim]
    least = math.prod(x.shape[: dim % x.dim()]) if step == 1 else across
    return least <= MOST_MOVED < across * count


def _slice(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    places = range(x.shape[dim])[start:end:step]
    if not _can_cut(x, dim, len(places), step):
        return NotImplemented
    return x if len(places) == x.shape[dim] else _range(x, dim, places.start, len(places), step)


def _select(x: Tensor, dim: int, index: int) -> Any:
    if not _can_cut(x, dim, 1):
        return NotImplemented
    return _range(x, dim, index % x.shape[dim], 1).squeeze(dim)


def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> Any:
    if not _can_cut(x, dim, max(sizes)):
        return NotImplemented
    return [_range(x, dim, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    if not any(_can_cut(x, dim, x.shape[dim]) for x in tensors):
        return NotImplemented
    whole = torch.cat([piece for x in tensors for piece in _cut(x, dim, 0, x.shape[dim])], -1)
    return whole.reshape(axes.with_size(tensors[0].shape, dim, -1))


def _has_large(*ops: Any) -> When:
    return would_change(by_fixed_op({op: _MOVES[op] for op in ops}), *ops)


_MOVES: dict[Any, Any] = {
    aten.cat: _cat,
    aten.select: _select,
    aten.slice: _slice,
    aten.split_with_sizes: _split,
}
_TOO_MANY = f"the runtime moves at most {MOST_MOVED:,} elements in one op"
_RULES = ["webgpu.dispatch-limit"]

split_large_moves = GraphRewrite(
    "split_large_moves",
    f"the WebGPU runtime slices or concatenates at most {MOST_MOVED:,} elements at a time",
    by_fixed_op(_MOVES),
    needs=[
        on_webgpu(_TOO_MANY, rules=_RULES, before="1.6"),
        on_webgpu(_TOO_MANY, _has_large(aten.split_with_sizes), _RULES, before="1.7"),
        on_webgpu(_TOO_MANY, _has_large(aten.select), _RULES),
    ],
    phase=Phase.SHAPES,
)
