"""Small stand-ins for large arrays, by which two runs are compared in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.checks.metrics import ratio

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

_BUCKETS = 1021
_ROWS = 256
_TAIL = 32
_MAX_AXIS = 8192
#: A step of this factor between magnitudes sets the larger ones apart.
_APART = 100


@dataclass(frozen=True, eq=False)
class Sketch:
    size: int
    values: Array
    #: For each axis longer than 1, the size of the values at each place along it.
    profiles: Sequence[Array] = ()

    def distance(self, reference: Sketch) -> float:
        """About the relative RMS difference of the two arrays."""
        if self.size != reference.size:
            return math.inf
        return _gap(self.values, reference.values)

    def misplacement(self, reference: Sketch) -> float | None:
        """How far values have moved along an axis, in whatever order the axes come.

        ``None`` where the two have no axes in common, so that places cannot be compared.
        """
        if not (self.profiles and reference.profiles):
            return None
        if sorted(map(len, self.profiles)) == sorted(map(len, reference.profiles)):
            return max(
                min(_gap(ours, theirs) for ours in self.profiles if len(ours) == len(theirs))
                for theirs in reference.profiles
            )
        # A batch of rows is often flattened, which leaves its last axis alone.
        ours, theirs = self.profiles[-1], reference.profiles[-1]
        flattened = len(self.profiles) == 2 and len(ours) == len(theirs)
        return _gap(ours, theirs) if flattened else None


def _gap(values: Array, reference: Array) -> float:
    """Entries far above the rest, such as masked logits, would hide it; so it is held apart too."""
    gap = _relative(values, reference)
    if np.abs(reference).max(initial=0) < _APART:
        return gap
    sizes = np.sort(np.abs(reference))
    steps = np.flatnonzero((sizes[1:] >= _APART * np.maximum(sizes[:-1], 1)) & (sizes[:-1] > 0))
    if not steps.size:
        return gap
    rest = np.abs(reference) <= sizes[steps[0]]
    return max(gap, _relative(values[rest], reference[rest]))


def _relative(values: Array, reference: Array) -> float:
    return ratio(float(np.linalg.norm(values - reference)), float(np.linalg.norm(reference)))


def _flat(array: Array) -> Array:
    """NaN and Inf become numbers that stand out, so that they compare equal only in like places."""
    return np.nan_to_num(array.astype(np.float64).ravel(), False, 3e30, 2e30, -2e30)


@cache
def _signs() -> Array:
    return np.random.default_rng(0).choice([-1.0, 1.0], (_ROWS, _BUCKETS))


def ordered(array: Array) -> Sketch:
    """Signed sums that every entry goes into, so one wrong or misplaced entry shows."""
    flat, sums, signs = array.reshape(-1), np.zeros(_BUCKETS), _signs()
    for turn, first in enumerate(range(0, flat.size, signs.size)):
        block = _flat(flat[first : first + signs.size])
        rows = np.pad(block, (0, -block.size % _BUCKETS)).reshape(-1, _BUCKETS)
        sums += np.roll((rows * signs[: len(rows)]).sum(0), turn)
    return Sketch(array.size, sums)


def unordered(array: Array) -> Sketch:
    """The extremes and some quantiles, which a converter's change of layout leaves alone."""
    values = np.sort(array, axis=None)
    middle = values[:: max(1, values.size // _TAIL)]
    sizes, axes = np.abs(array).squeeze(), range(array.squeeze().ndim)
    profiles = [
        _flat(sizes.sum(tuple(other for other in axes if other != axis), np.float64))
        for axis in axes
        if sizes.shape[axis] <= _MAX_AXIS
    ]
    kept = np.concatenate([values[:_TAIL], middle, values[-_TAIL:]])
    return Sketch(array.size, _flat(kept), profiles)
