"""An output's entries in rungs by magnitude, and the rounding noise that each rung shows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: A pattern counts if chance would give it less than once in this many outputs.
ODDS = 1e6
#: A statistic is estimated from about this many entries at most.
ENOUGH = 2**15
#: Entries up to this many times larger than a part show what noise to expect in it.
_NEAR = 16.0
#: The largest noise in a part, in units of the mean noise of entries like it.
_CREST = 12.0


class Ladder:
    """Four rungs to an octave, without the empty ones. Rung 0 holds what counts as zero.

    ``size`` is each entry's magnitude in the reference, ``gap`` its absolute difference and
    ``excess`` what its own rounding does not explain of that. Sizes up to ``floor`` count as zero.
    """

    def __init__(self, size: Array, gap: Array, excess: Array, floor: float) -> None:
        size = size.ravel()
        # The leading bits of a positive float are its exponent and then its first digits.
        bits = size.view(f"i{size.itemsize}") >> (np.finfo(size.dtype).nmant - 2)
        self._keys = np.multiply(bits, size > floor, dtype=np.intp)
        counts, gaps = np.bincount(self._keys), np.bincount(self._keys, gap.ravel())
        # A zero is often clipped or masked, and so says nothing of the noise.
        counts[0], gaps[0] = 0, 0
        self._rungs = np.union1d(0, np.flatnonzero(counts))
        #: The largest magnitude and the largest excess in each rung.
        self.tops, self.excess = self._largest(size), self._largest(excess.ravel())
        #: The number of entries from rung 1 up to each rung, and the sum of their differences.
        self.counts, self.gaps = counts[self._rungs].cumsum(), gaps[self._rungs].cumsum()
        noise = np.r_[0, self._largest(gap.ravel())[1:]]
        #: The largest difference of any entry that does not count as zero.
        self.noise = float(noise.max())
        # Values that are all alike, such as a mask or the sky, do not cross zero.
        for run in self._runs():
            noise[run] *= self._rungs[run[-1]] - self._rungs[run[0]] > 1
        self._above = np.maximum.accumulate(np.r_[0, noise[:0:-1]])[::-1]
        #: The last rung of each octave, but for that of the zeros and the topmost.
        self.octave_ends = np.flatnonzero(np.diff(self._rungs[1:] // 4)) + 1

    def _largest(self, values: Array) -> Array:
        largest = np.zeros(self._rungs[-1] + 1, values.dtype)
        np.maximum.at(largest, self._keys, values)
        return largest[self._rungs].astype(np.float64)

    def noise_over(self, top: float) -> float:
        """The largest difference among the entries over ``top`` whose values may cross zero."""
        return float(self._above[max(0, int(np.searchsorted(self.tops, top, "right")) - 1)])

    def noise_near(self, tops: Array, distinct: Array, counts: Array, gaps: Array) -> Array:
        """The noise to allow in some parts, going by the other entries that are not much larger.

        Each part has a peak, a number of distinct values, a number of entries and a sum of
        differences. The fewer its values, the further below the rest it may be by chance.
        """
        reach = np.maximum(_NEAR, np.maximum(ODDS ** (1 / distinct), self.counts[-1] / counts))
        last = np.searchsorted(self.tops, tops * reach, "right") - 1
        others = self.counts[last] - counts
        rest: Array = _CREST * np.maximum(self.gaps[last] - gaps, 0) / others
        return np.where(others > 0, rest, 0)

    def strays(self, rung: int) -> float:
        """How many entries up to ``rung`` are expected to be small only by chance.

        Values that cross zero are spread evenly near it, so for each of magnitude ``m`` there is
        another below ``t`` about ``t / m`` of the time.
        """
        above = np.diff(self.counts)[rung:] * self.tops[rung] / self.tops[rung + 1 :]
        return float(above.sum())

    def clusters(self) -> Iterator[tuple[int, int]]:
        """The first and last rung of each run that has an empty octave on either side."""
        for run in self._runs():
            if self.excess[run].max() > 0:
                yield int(run[0]), int(run[-1])

    def _runs(self) -> list[Array]:
        ends = np.flatnonzero(np.diff(self._rungs[1:]) > 4) + 1
        return [run for run in np.split(np.arange(1, len(self._rungs)), ends) if run.size]

    def sample(self, first: int, last: int) -> tuple[Array, float]:
        """The flat places of enough of the entries in these rungs, and what share they are."""
        step = int((self.counts[last] - self.counts[first - 1]) // ENOUGH) | 1
        keys = self._keys[::step]
        inside = (keys >= self._rungs[first]) & (keys <= self._rungs[last])
        return np.flatnonzero(inside) * step, 1 / step
