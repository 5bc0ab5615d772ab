"""Brings every way of indexing a tensor to one form: picking along one axis of a table.

The table has the shape (batch, before, choices, after), the index (batch, picks), and the result
(batch, before, picks, after).
"""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.graph.tensors import reshaped
from pytest_edgeconform.rewrites.graph.values import whole
from pytest_edgeconform.rewrites.integers import WHOLE_FLOATS

#: ``pick(x, sizes, index)``, where ``x`` holds a table of those four sizes in any shape. The
#: result may have any shape too.
type Pick = Callable[[Tensor, Sequence[int], Tensor], Tensor]

#: More slices than this are slower than one lookup.
_MOST_SLICES = 16


class NoForm(Exception):
    """This way of picking cannot do the call exactly, or at a fair cost."""


def along(length: int, rank: int, dim: int) -> Tensor:
    """The coordinate that takes each element along ``dim`` from its own place."""
    return whole.counting(length, rank, dim).long()


def index_coordinates(x: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor]:
    """For ``x[indices]``, the index along each axis of ``x``, at the rank of the result."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise NoForm
    rank = max(index.dim() for index in given.values())
    whole_axes = [axis for axis in range(x.dim()) if axis not in given]
    # Indices that are apart put their dimensions first.
    start = min(given) if max(given) - min(given) == len(given) - 1 else 0
    coordinates = []
    for axis, size in enumerate(x.shape):
        if axis in given:
            index = from_the_front(given[axis], size)
            lead = [1] * (start + rank - index.dim())
            coordinates.append(
                reshaped(index, *lead, *index.shape, *[1] * (len(whole_axes) - start))
            )
        else:
            place = whole_axes.index(axis)
            coordinates.append(along(size, rank + len(whole_axes), place + rank * (place >= start)))
    return coordinates


def from_the_front(index: Tensor, size: int) -> Tensor:
    """The index with each negative entry counted from the end."""
    if is_constant(index):
        return index % size
    if size > WHOLE_FLOATS:
        raise NoForm
    places = index.float()
    return places + whole.positive(-places) * float(size)


def arranged(x: Tensor, order: Sequence[int]) -> Tensor:
    """The elements of ``x.permute(order)`` in any shape, with no op where none moves."""
    long = [axis for axis in order if x.shape[axis] > 1]
    if long == sorted(long):
        return x
    if x.dim() <= 4:
        return x.permute(*order)
    squeezed = reshaped(x, *(x.shape[axis] for axis in sorted(long)))
    return squeezed.permute([sorted(long).index(axis) for axis in long])


def _compact(index: Tensor) -> Tensor:
    """A constant without the axes along which it only repeats."""
    for axis in range(index.dim() if is_constant(index) else 0):
        if bool((index == (first := index.narrow(axis, 0, 1))).all()):
            index = first
    return index


def _long_axes(*tensors: Tensor) -> set[int]:
    return {axis for x in tensors for axis, size in enumerate(x.shape) if size > 1}


def take(x: Tensor, coordinates: Sequence[Tensor], shape: Sequence[int], pick: Pick) -> Tensor:
    """``x`` at the coordinates, which have the rank of ``shape`` and broadcast to it."""
    compact = dict(enumerate(map(_compact, coordinates)))
    #: For each axis of ``x`` that is taken whole and in order, its axis in the result.
    kept: dict[int, int] = {}
    for axis, index in compact.items():
        if is_constant(index) and len(places := _long_axes(index) - {*kept.values()}) == 1:
            own = along(x.shape[axis], len(shape), *places)
            if index.shape == own.shape and bool((index == own).all()):
                kept[axis] = min(places)
    chosen = {axis: i for axis, i in compact.items() if axis not in kept and x.shape[axis] > 1}
    if len(chosen) > 1 and _are_apart(compact):
        axis, index = next(iter(chosen.items()))
        if index.flatten().tolist() != list(range(x.shape[axis])):
            # One axis at a time needs far smaller indices.
            compact[axis] = torch.arange(index.numel()).reshape(index.shape)
            return take(select(x, axis, index.flatten(), pick), [*compact.values()], shape, pick)
    result = _take_chosen(x, kept, chosen, len(shape), pick)
    return result if result.shape == tuple(shape) else result.expand(*shape)


def select(x: Tensor, dim: int, index: Tensor, pick: Pick) -> Tensor:
    """``x.index_select(dim, index)``, for an index of any rank."""
    dim %= x.dim()
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    sizes = 1, math.prod(before), x.shape[dim], math.prod(after)
    picked = _sliced_or(pick, x, sizes, reshaped(index, 1, index.numel()))
    return reshaped(picked, *before, *index.shape, *after)


def _are_apart(coordinates: dict[int, Tensor]) -> bool:
    pairs = combinations(map(_long_axes, coordinates.values()), 2)
    return all(map(is_constant, coordinates.values())) and not any(a & b for a, b in pairs)


def _take_chosen(
    x: Tensor, kept: dict[int, int], chosen: dict[int, Tensor], rank: int, pick: Pick
) -> Tensor:
    index = flat_index(x, chosen, rank)
    varying, first = _long_axes(index), min(chosen, default=0)
    batch = [axis for axis in kept if kept[axis] in varying]
    before = [axis for axis in kept if axis not in batch and axis < first]
    after = [axis for axis in kept if axis not in batch and axis >= first]
    groups = batch, before, list(chosen), after
    sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
    order = [axis for group in groups for axis in group]
    table = arranged(x, [*order, *(axis for axis in range(x.dim()) if axis not in order)])

    lead = [kept[axis] for axis in batch]
    index = arranged(index, [*lead, *(axis for axis in range(rank) if axis not in lead)])
    shape = list(
        flat_shape := torch.broadcast_shapes([1] * rank, *(i.shape for i in chosen.values()))
    )
    for axis, place in kept.items():
        shape[place] = x.shape[axis]
    picked = _sliced_or(
        pick, table, sizes, reshaped(index, sizes[0], flat_shape.numel() // sizes[0])
    )

    picks = sorted(varying - {*lead})
    places = [*lead, *(kept[axis] for axis in before), *picks, *(kept[axis] for axis in after)]
    if places != sorted(places):
        picked = reshaped(picked, *(shape[place] for place in places))
        picked = picked.permute([places.index(place) for place in sorted(places)])
    return reshaped(picked, *shape)


def flat_index(x: Tensor, chosen: dict[int, Tensor], rank: int) -> Tensor:
    """One index for several axes of ``x``, as if they were flattened into one."""
    if len(chosen) < 2:
        return next(iter(chosen.values()), torch.zeros([1] * rank, dtype=torch.int64))
    fixed = all(map(is_constant, chosen.values()))
    if not fixed and math.prod(x.shape[axis] for axis in chosen) > WHOLE_FLOATS:
        raise NoForm
    total: Any = None
    for axis, index in chosen.items():
        places = index if fixed else index.float()
        total = places if total is None else total * x.shape[axis] + places
    return total  # type: ignore[no-any-return]


def _sliced_or(pick: Pick, x: Tensor, sizes: Sequence[int], index: Tensor) -> Tensor:
    batch, before, choices, after = sizes
    if choices == 1 and index.shape[1] == 1:
        return x
    runs = _runs(index[0].tolist()) if is_constant(index) and batch == 1 else None
    if runs is None:
        return pick(x, sizes, index)
    if runs == [range(choices)]:
        return x
    fits = (d for d in range(x.dim()) if (math.prod(x.shape[:d]), x.shape[d]) == (before, choices))
    if (dim := next(fits, None)) is None:
        x, dim = x.reshape(1, before, choices, after), 2
    parts = [
        x if run == range(choices) else torch.ops.aten.slice(x, dim, run[0], run[-1] + 1, run.step)
        for run in runs
    ]
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]


def _runs(places: list[int]) -> list[range] | None:
    """The places as a few rising ranges, or ``None`` if that takes too many."""
    runs: list[range] = []
    for place in places:
        last = runs[-1] if runs else range(0)
        if len(last) == 1 and place > last[0]:
            runs[-1] = range(last[0], place + 1, place - last[0])
        elif last and place == last[-1] + last.step:
            runs[-1] = range(last[0], place + 1, last.step)
        elif len(runs) == _MOST_SLICES:
            return None
        else:
            runs.append(range(place, place + 1))
    return runs
