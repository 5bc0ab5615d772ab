"""Moves along the axes of a tensor, in ops that every GPU runtime has, and at rank 4 at most."""

import math
from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.tensors import reshaped

MAX_RANK = 4
#: The most tensors that one concatenation is given, so that a shader can bind them all.
_JOINED = 8


def with_size(shape: Sequence[int], dim: int, size: int) -> list[int]:
    """The shape with another size along one axis."""
    sizes = list(shape)
    sizes[dim] = size
    return sizes


def per_axis(values: Sequence[int], count: int) -> list[int]:
    """A setting with a value for each axis, where one may have been given for all."""
    return list(values) * (count // len(values))


def around(x: Tensor, dim: int) -> tuple[Tensor, int]:
    """``x`` at rank 4, with the axes before ``dim`` merged and those after it, and its new axis."""
    dim %= x.dim()
    before, after = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
    if after == 1:
        return reshaped(x, 1, 1, before, x.shape[dim]), 3
    return reshaped(x, 1, before, x.shape[dim], after), 2


def low(x: Tensor, dim: int) -> tuple[Tensor, int]:
    """As ``around``, for a tensor above rank 4 alone."""
    return (x, dim) if x.dim() <= MAX_RANK else around(x, dim)


def part(x: Tensor, dim: int, start: int, length: int, step: int = 1) -> Tensor:
    """``length`` entries along an axis. A slice of everything would crash LiteRT."""
    if length == x.shape[dim]:
        return x
    end, step = start + (length - 1) * step + 1, step if length > 1 else 1
    return torch.ops.aten.slice.Tensor(x, dim, start, end, step)  # type: ignore[no-any-return]


def joined(parts: Sequence[Tensor], dim: int) -> Tensor:
    """``cat`` of the parts that are not empty, a few at a time."""
    parts = [one for one in parts if one.shape[dim]]
    while len(parts) > _JOINED:
        parts = [joined(parts[i : i + _JOINED], dim) for i in range(0, len(parts), _JOINED)]
    # Counted from the end, since lowering for WebGPU would confuse an axis of 1 with a 1.0.
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim % parts[0].dim() - parts[0].dim())


def copies(x: Tensor, dim: int, count: int) -> Tensor:
    """``count`` copies along an axis, in a number of concatenations that grows as its logarithm."""
    if count <= _JOINED:
        return joined([x] * count, dim)
    wide, rest = copies(joined([x] * _JOINED, dim), dim, count // _JOINED), count % _JOINED
    return joined([wide, *[x] * rest], dim)


def padded(x: Tensor, dim: int, before: int, after: int, value: float = 0) -> Tensor:
    """A constant at both ends of one axis. A negative amount crops."""
    start, end = max(-before, 0), x.shape[dim] - max(-after, 0)
    shape = with_size(x.shape, dim, x.shape[dim] + before + after)
    if end <= start:
        return torch.full(shape, value, dtype=x.dtype)
    if x.dim() <= MAX_RANK and max(before, after) <= 0:
        return part(x, dim, start, end - start)
    flat, axis = (x, dim % 4) if x.dim() == MAX_RANK and dim % 4 else around(x, dim)
    flat, before, after = part(flat, axis, start, end - start), max(before, 0), max(after, 0)
    if not x.is_floating_point() or value:
        ends = [with_size(flat.shape, axis, size) for size in (before, after)]
        first, last = (torch.full(end, value, dtype=x.dtype) for end in ends)
        flat = joined([first, flat, last], axis)
    elif before or after:
        flat = functional.pad(flat, [0, 0] * (3 - axis) + [before, after])
    return reshaped(flat, *shape)


def flipped(x: Tensor, dim: int) -> Tensor:
    """Never along the last axis, which LiteRT reverses in fours."""
    before = math.prod(x.shape[: dim % x.dim()])
    return x.reshape(1, before, x.shape[dim], -1).flip(2).reshape(x.shape)


def taken(x: Tensor, dim: int, indices: Sequence[int]) -> Tensor:
    """The entries at these indices: a slice for each rising run, and copies of a repeated one."""
    flat, axis = low(x, dim)
    runs: list[list[int]] = []
    for index, same in groupby(indices):
        count = len(list(same))
        if count == 1 and runs and runs[-1][2] == 1 and sum(runs[-1][:2]) == index:
            runs[-1][1] += 1
        else:
            runs.append([index, 1, count])
    parts = [copies(part(flat, axis, start, length), axis, count) for start, length, count in runs]
    return reshaped(joined(parts, axis), *with_size(x.shape, dim, len(indices)))


def mapped(x: Tensor, dim: int, matrix: Tensor) -> Tensor:
    """One axis times a constant matrix, which has a row for each entry of the result."""
    dim %= x.dim()
    before, after = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
    rows = rearranged(x, (before, x.shape[dim], after), (0, 2, 1))
    product = functional.linear(reshaped(rows, 1, before * after, x.shape[dim]), matrix.to(x.dtype))
    back = rearranged(product, (before, after, len(matrix)), (0, 2, 1))
    return reshaped(back, *with_size(x.shape, dim, len(matrix)))


def _blocks(shape: Sequence[int], order: Sequence[int]) -> tuple[list[int], list[int]]:
    """The same permutation without axes of one entry, and with neighbours that stay so merged."""
    kept = [axis for axis in range(len(shape)) if shape[axis] != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if axis in kept):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    stored = sorted(runs)
    return [math.prod(shape[axis] for axis in run) for run in stored], [*map(stored.index, runs)]


def rearranged(x: Tensor, shape: Sequence[int], order: Sequence[int]) -> Tensor:
    """The elements of ``x.reshape(shape).permute(order)``, in a shape for the caller to change."""
    sizes, order = _blocks(shape, order)
    if len(sizes) < 2:
        return x
    if len(sizes) <= MAX_RANK:
        return reshaped(x, *sizes).permute(order)
    # Bring the first block that is out of place to its place, by swapping two ranges of axes.
    place = next(place for place, axis in enumerate(order) if axis != place)
    axis = order[place]
    step = [*range(place), axis, *range(place, axis), *range(axis + 1, len(sizes))]
    moved = rearranged(x, sizes, step)
    return rearranged(moved, [sizes[i] for i in step], [step.index(i) for i in order])


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    """``x.permute(order)``, in steps of rank 4 at most."""
    order = [axis % x.dim() for axis in order]
    return reshaped(rearranged(x, x.shape, order), *(x.shape[axis] for axis in order))


def merged(shapes: Sequence[Sequence[int]]) -> list[list[int]]:
    """Shapes that broadcast together, with neighbouring axes merged where all broadcast alike."""
    rank = max(map(len, shapes))
    columns = zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes), strict=True)
    wide = (column for column in columns if max(column) > 1)
    runs = [list(run) for _, run in groupby(wide, lambda column: [size > 1 for size in column])]
    return [[math.prod(column[i] for column in run) for run in runs] for i in range(len(shapes))]


def expanded(x: Tensor, shape: Sequence[int]) -> Tensor:
    """``x.expand(shape)``, one run of axes at a time."""
    have, wanted = merged([x.shape, shape])
    for axis, size in enumerate(wanted):
        if have[axis] != size:
            before, after = math.prod(wanted[:axis]), math.prod(have[axis + 1 :])
            x = reshaped(x, 1, before, 1, after).expand(1, before, size, after)
    return reshaped(x, *shape)


def windows(x: Tensor, dim: int, size: int, step: int, count: int) -> Tensor:
    """``count`` windows along an axis, as (axes before, window, place in it, axes after)."""
    dim %= x.dim()
    before, after = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
    spanned = math.ceil(size / step)
    if count <= spanned:
        flat, axis = around(x, dim)
        each = joined([part(flat, axis, i * step, size) for i in range(count)], axis)
        return reshaped(each, before, count, size, after)
    blocks = count - 1 + spanned
    even = padded(x, dim, 0, blocks * step - x.shape[dim])
    even = reshaped(even, before, blocks, step, after)
    return part(joined([part(even, 1, i, count) for i in range(spanned)], 2), 2, 0, size)
