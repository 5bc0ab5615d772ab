"""Prompts of any length that fits: clicks and boxes on an image, and sequences of token ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from hypothesis import strategies as st

from pytest_edgeconform.errors import UsageError

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

MAX_SIDE = 8192


class Point(NamedTuple):
    """A click, in pixels of the image. A negative one marks what to leave out."""

    x: float
    y: float
    positive: bool = True


@dataclass(frozen=True)
class Prompt:
    """Clicks, in the order made, and a box ``(left, top, right, bottom)``, on an image."""

    width: int
    height: int
    points: tuple[Point, ...] = ()
    box: tuple[float, float, float, float] | None = None


def _coordinates(side: int) -> st.SearchStrategy[float]:
    """Whole pixels first, so that a failure shrinks to them; then the edges and fractions."""
    edges = st.sampled_from([0, side - 1, side - 0.5, side])
    return st.integers(0, side) | edges | st.floats(0, side, allow_subnormal=False)


@st.composite
def prompts(draw: st.DrawFn, max_points: int) -> Prompt:
    """Prompts that are not empty and have at most ``max_points``, a box's corners counting as 2."""
    if max_points < 1:
        raise UsageError(f"a prompt needs room for a point, and there is room for {max_points}")
    width, height = draw(st.integers(1, MAX_SIDE)), draw(st.integers(1, MAX_SIDE))
    xs, ys = _coordinates(width), _coordinates(height)
    box = None
    if max_points >= 2 and draw(st.booleans()):
        (left, right), (top, bottom) = (sorted((draw(axis), draw(axis))) for axis in (xs, ys))
        box = (left, top, right, bottom)
    # The count is drawn first, as lists would seldom be full.
    count = draw(st.integers(0, max_points - 2) if box else st.integers(1, max_points))
    click = st.builds(Point, xs, ys, st.sampled_from([True, False]))
    return Prompt(width, height, tuple(draw(click) for _ in range(count)), box)


@st.composite
def token_sequences(
    draw: st.DrawFn,
    max_length: int,
    ids: range,
    *,
    prefix: Sequence[int] = (),
    suffix: Sequence[int] = (),
) -> list[int]:
    """Sequences of ``ids`` between the special tokens, of every length up to ``max_length``."""
    room = max_length - len(prefix) - len(suffix)
    if room < 1:
        raise UsageError(f"a length of {max_length} leaves no room between the special tokens")
    length = draw(st.integers(1, room))
    token = st.integers(ids.start, ids.stop - 1)
    return [*prefix, *draw(st.lists(token, min_size=length, max_size=length)), *suffix]


def pad_tokens(ids: Sequence[int], length: int, pad: int = 0) -> tuple[Array, Array]:
    """``int64[1,length]`` ids, padded on the right, and their attention mask."""
    if not 0 < len(ids) <= length:
        raise UsageError(f"a sequence must have 1 to {length} tokens, and this one has {len(ids)}")
    padded = np.array([[*ids, *[pad] * (length - len(ids))]], np.int64)
    return padded, (np.arange(length) < len(ids)).astype(np.int64)[None]
