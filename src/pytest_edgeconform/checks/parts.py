"""The error of each part of an output at the part's own scale, which large values cannot hide.

A part is the whole of one sample, a slice along any axis, the entries below some magnitude, a
cluster of entries of like magnitude, or what varies along an axis or between samples. A small part
may be small through cancellation, and then carries the rounding of larger numbers. Two things tell
that from a fault: other entries of about its size carry the same noise, and noise does not follow
the reference, as the error of zeros, of a wrong factor or of another sample's answer does.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.checks.ladder import ENOUGH, ODDS, Ladder

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


@dataclass(frozen=True)
class Rounding:
    """What one arithmetic may lose without a fault."""

    #: One rounding, as a share of the value that is rounded.
    step: float
    #: What a whole model may lose of a large offset, as a share of it.
    drift: float
    #: What cancellation or underflow may leave of any entry: as a share of a peak up to 1...
    residue: float
    #: ...and whatever the peak, as when two numbers near 1 are subtracted.
    least: float

    def floor(self, peak: float) -> float:
        """The size below which an entry counts as zero, in an output with this peak."""
        # The reference has float32's rounding too. A peak past 1000 may be a mask, which has none.
        return max(self.least, self.residue * min(peak, 1), SINGLE.step * min(peak, 1000))


SINGLE = Rounding(step=2**-21, drift=1e-5, residue=1e-5, least=2**-23)
HALF = Rounding(step=2**-11, drift=2e-3, residue=2**-10, least=2**-11)

#: The largest noise in a part, in units of the largest noise among larger entries.
_AGAIN = 3.0
#: A slice stands apart if most others are this many times larger.
_APART = 30.0
#: Fewer entries than this may be alike, or small, by chance.
_FEW = 8
#: An error follows the reference if their correlation is at least this.
_FOLLOWS = 0.4


@dataclass(frozen=True)
class Part:
    """One part of an output, and how far it is from the reference."""

    #: The difference that rounding does not explain, over ``scale``.
    error: float = 0.0
    name: str = "the whole output"
    scale: float = 0.0
    #: From the reference, a mask of the entries that are in the part.
    select: Callable[[Array], Array | bool] = lambda _: True

    def worst_entry(self, obtained: Array, expected: Array) -> tuple[int, ...]:
        """The index of the entry in this part that differs most."""
        gap = np.abs(np.subtract(obtained, expected, dtype=np.float64))
        flat = np.where(self.select(expected), gap, -1).argmax()
        return tuple(map(int, np.unravel_index(flat, expected.shape)))


def worst_part(
    obtained: Array,
    expected: Array,
    rounding: Rounding = SINGLE,
    peak: float = 0.0,
    negligible: float = 0.0,
    other: Array | None = None,
) -> Part:
    """The part of ``obtained`` that is furthest from ``expected``; both are finite floats.

    ``peak`` is the output's peak over all samples. Errors under ``negligible`` need not be found.
    ``other`` is the reference of another sample, of the same shape.
    """
    if not expected.size:
        return Part()
    with np.errstate(all="ignore"):
        parts = _Pair(obtained, expected, rounding, peak, negligible).parts(other)
        worst = max([Part(), *parts], key=lambda part: part.error)
    return replace(worst, error=float(worst.error))


def _between(low: float, high: float, reference: Array) -> Array:
    size = np.abs(reference)
    return (size >= low) & (size <= high)


def _at(index: tuple[int | slice, ...], reference: Array) -> Array:
    inside = np.zeros(reference.shape, bool)
    inside[index] = True
    return inside


def _thinned(array: Array) -> Array:
    """Enough of an array for a statistic, with as many axes."""
    while array.size > ENOUGH:
        array = array[(slice(None),) * int(np.argmax(array.shape)) + (slice(None, None, 3),)]
    return array


def _past_strays(excess: Array, strays: int, noise: float) -> float:
    """The largest excess in a part, where ``strays`` of its entries may have the ``noise`` of a
    larger part, which crosses zero there."""
    if not excess.size:
        return 0.0
    bulk = np.partition(excess, -1 - strays, None)[-1 - strays] if strays < excess.size else 0
    return max(float(bulk), float(excess.max()) - _AGAIN * noise)


class _Pair:
    """An output and its reference, with what the parts share."""

    def __init__(
        self, obtained: Array, expected: Array, rounding: Rounding, peak: float, negligible: float
    ) -> None:
        wide = np.float32 if expected.dtype.name in ("float16", "float32") else np.float64
        self.reference: Array = np.ascontiguousarray(expected, wide)
        self.difference = np.subtract(obtained, self.reference, dtype=wide, order="C")
        self.size, self.gap = np.abs(self.reference), np.abs(self.difference)
        self.rounding, self.negligible = rounding, negligible
        self.peak = max(peak, float(self.size.max()))
        self.floor = rounding.floor(self.peak)
        #: How far each entry is past what its own rounding explains.
        self.excess = self.gap - self.size * rounding.step - self.floor

    def parts(self, other: Array | None) -> Iterator[Part]:
        if self.excess.max() <= 0:
            return
        ladder = Ladder(self.size, self.gap, self.excess, self.floor)
        yield from self.whole()
        yield self.zeros(ladder)
        axes = [axis for axis, length in enumerate(self.reference.shape) if length > 1]
        for axis in axes:
            if self.reference.size >= _FEW * self.reference.shape[axis]:
                yield from self.slices(ladder, axis)
        yield from self.below(ladder)
        yield from self.clusters(ladder)
        for axis in axes if len(axes) > 1 else ():
            yield self.along(axis)
        if other is not None:
            yield self.between(other)

    def whole(self) -> Iterator[Part]:
        """This sample at its own peak, and at its range if it sits on a large offset."""
        top, excess = float(self.size.max()), float(self.excess.max())
        if top <= self.floor:
            return
        yield Part(excess / top, "this sample", top)
        span = float(self.reference.max()) - float(self.reference.min())
        if 8 * self.rounding.step < span / top < 1 / 8:
            error = (excess - self.rounding.drift * top) / span
            # A few entries may be alike by chance, so only most of their range is a fault.
            if self.size.size >= 2 * _FEW or (self.rounding is SINGLE and error > 0.5):
                yield Part(error, "what varies about the offset", span)

    def zeros(self, ladder: Ladder) -> Part:
        """The entries that count as zero. They have no scale, so they are held at 1 at most."""
        scale = min(self.peak, 1)
        error = (ladder.excess[0] - _AGAIN * ladder.noise) / scale if scale else 0
        return Part(error, "the entries near zero", scale, partial(_between, 0, self.floor))

    def slices(self, ladder: Ladder, axis: int) -> Iterator[Part]:
        """The slices along ``axis`` that look worst."""
        shape = self.size.shape
        others = tuple(other for other in range(len(shape)) if other != axis)
        tops, excess = (a.max(others).astype(np.float64) for a in (self.size, self.excess))
        most = np.where(tops > self.floor, excess / tops, 0)
        if most.max() <= self.negligible:
            return
        live = self.size > self.floor
        counts, gaps = live.sum(others), (self.gap * live).sum(others, np.float64)
        near = ladder.noise_near(tops, counts, counts, gaps)
        beyond = np.where(most > 0, (excess - near) / tops, 0)
        # Noise may follow a slice of a smooth map by chance, and clipping follows any slice.
        apart = (tops < np.median(tops) / _APART) & (counts > 0.9 * live.size / shape[axis])
        suspects = np.union1d(np.argsort(-beyond)[:_FEW], np.argsort(-most * apart)[:_FEW])
        for place in suspects[most[suspects] > self.negligible]:
            inside = tuple(place if other == axis else slice(None) for other in range(len(shape)))
            top = float(tops[place])
            error = _past_strays(self.excess[inside], 2, ladder.noise_over(top)) - near[place]
            error /= top
            if apart[place]:
                error = max(error, self.follows(self.reference[inside], self.difference[inside]))
            name = ", ".join(str(place) if other == axis else ":" for other in range(len(shape)))
            yield Part(min(error, most[place]), f"the slice [{name}]", top, partial(_at, inside))

    def below(self, ladder: Ladder) -> Iterator[Part]:
        """For each magnitude, the entries that are no larger."""
        tops, excess = ladder.tops, np.maximum.accumulate(np.r_[0, ladder.excess[1:]])
        near = ladder.noise_near(tops, np.arange(len(tops)), ladder.counts, ladder.gaps)
        for rung in map(int, ladder.octave_ends):
            top, strays = float(tops[rung]), ladder.strays(rung)
            most, noise = excess[rung] / top, ladder.noise_over(top)
            if most <= self.negligible:
                continue
            error = (excess[rung] - _AGAIN * noise - near[rung]) / top
            if 2 * strays < ladder.counts[rung]:
                inside, share = ladder.sample(1, rung)
                at_most = int((strays + 5 * math.sqrt(strays) + 3) * share)
                bulk = _past_strays(self.excess.flat[inside], at_most, noise)
                follows = self.follows(self.reference.flat[inside], self.difference.flat[inside])
                error = max(error, (bulk - near[rung]) / top, min(follows, most))
            name = f"the entries of magnitude up to {top:.3g}"
            yield Part(error, name, top, partial(_between, self.floor, top))

    def clusters(self, ladder: Ladder) -> Iterator[Part]:
        """Entries of like magnitude that stand apart, with the offset that they share taken off."""
        for first, last in ladder.clusters():
            inside, share = ladder.sample(first, last)
            if last < len(ladder.tops) - 1 and len(inside) * _FEW < ladder.counts[-1] * share:
                continue
            reference = self.reference.flat[inside]
            size = np.abs(reference)
            error = self.follows(size, self.difference.flat[inside] * np.sign(reference))
            if error and (low := float(size.min())) > (high := float(size.max())) / 2:
                name = f"the entries of magnitude {low:.5g} to {high:.5g}"
                yield Part(error, name, high - low, partial(_between, low, high))

    def along(self, axis: int) -> Part:
        """What varies along an axis, without the offsets that do not."""
        reference, difference = _thinned(self.reference), _thinned(self.difference)
        error, span = self.follows(reference, difference, axis), np.ptp(reference, axis).max()
        return Part(error, f"what varies along axis {axis}", float(span))

    def between(self, other: Array) -> Part:
        """What varies from sample to sample, without the offsets that every sample has."""
        own, other = _thinned(self.reference), _thinned(np.atleast_1d(other))
        both = np.stack([own, np.where(np.isfinite(other), other, own)])
        # Samples that differ by less than this arithmetic can hold have nothing to show.
        if np.abs(both[0] - both[1]).mean() <= self.rounding.step * np.abs(own).mean():
            return Part()
        difference = _thinned(self.difference)
        error = self.follows(both, np.stack([difference, np.zeros_like(difference)]), 0)
        return Part(error, "what varies between the samples", float(np.ptp(both, 0).max()))

    def follows(self, reference: Array, difference: Array, axis: int | None = None) -> float:
        """The share by which what varies in the reference is missing or overdone, or 0 if the
        difference could as well be noise."""
        unit = float(np.abs(reference).max(initial=0))
        if not unit:
            return 0.0
        x, y = (array.astype(np.float64) / unit for array in (reference, difference))
        # Rows that should be equal differ by all the rounding of the model that made them.
        step = self.rounding.step if axis is None else self.rounding.drift
        lost = step * math.sqrt(np.square(x).mean()) + self.floor / unit
        x, y = x - x.mean(axis, keepdims=True), y - y.mean(axis, keepdims=True)
        xx, xy, yy = (float((a * b).mean()) for a, b in ((x, x), (x, y), (y, y)))
        if not xx * yy > 0:
            return 0.0
        error = (abs(xy) / math.sqrt(xx) - lost) / math.sqrt(xx)
        explained = min(xy * xy / (xx * yy), 1.0)
        if error <= 0 or explained < _FOLLOWS**2:
            return 0.0
        # With the mean of two taken off, each value is the other's negative.
        count = len(np.unique(np.abs(x)))
        return error if count >= _FEW and (1 - explained) ** (count / 2 - 1) < 1 / ODDS else 0.0
