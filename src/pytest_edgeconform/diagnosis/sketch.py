"""Small stand-ins for large arrays, by which two runs are compared in bounded memory."""

from __future__ import annotations

import math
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


@dataclass(frozen=True, eq=False)
class Sketch:
    size: int
    values: Array

    def distance(self, reference: Sketch) -> float:
        """About the relative RMS difference of the two arrays."""
        if self.size != reference.size:
            return math.inf
        gap, norm = np.linalg.norm(self.values - reference.values), np.linalg.norm(reference.values)
        return ratio(float(gap), float(norm))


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
    return Sketch(array.size, _flat(np.concatenate([values[:_TAIL], middle, values[-_TAIL:]])))
