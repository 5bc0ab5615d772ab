"""How far two runs are from each other, as one number that any two arrays have."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.checks.metrics import peak, ratio

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


def worst(obtained: Iterable[Array], expected: Iterable[Array]) -> float:
    """The largest ``error`` among pairs of outputs."""
    return max(map(error, obtained, expected, strict=False), default=0)


def error(obtained: Array, expected: Array) -> float:
    """The largest difference over the expected peak; infinite for a NaN or Inf of its own."""
    if obtained.shape != expected.shape:
        return math.inf
    if expected.dtype.kind in "OSUc":
        return 0.0 if np.array_equal(obtained, expected) else math.inf
    ours, theirs = obtained.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not finite.all():
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return math.inf
        ours, theirs = ours[finite], theirs[finite]
    return ratio(peak(ours - theirs), peak(theirs))
