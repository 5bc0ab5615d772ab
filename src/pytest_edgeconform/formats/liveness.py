"""The arithmetic of live memory, which the limit on a file and the count of its cost share."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate

_BITS = {"bool": 8, "quint4x2": 8, "quint2x4": 8}


def peak(lives: Iterable[tuple[int, int, int]], extra: Sequence[int]) -> int:
    """The most bytes that are held at any step of a graph, or at the step after its last.

    Each of ``lives`` is a size with the first and the last step that hold it. ``extra`` has what
    each step needs besides.
    """
    changes = [0] * (len(extra) + 2)
    for size, first, last in lives:
        changes[first] += size
        changes[last + 1] -= size
    return max(live + more for live, more in zip(accumulate(changes), (*extra, 0), strict=False))


@cache
def element_bits(dtype: str) -> int | None:
    """The width of one element, or ``None`` for a type that has none, such as text."""
    width = re.match(r"[a-z]+(\d+)", dtype)
    return _BITS.get(dtype, int(width[1]) if width else None)
