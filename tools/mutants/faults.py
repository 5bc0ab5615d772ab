"""Faults that are planted in an exported file's bytes, where its constants are found by value.

This needs no knowledge of a format, and takes far less time than another export.
"""

import itertools
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

Random = np.random.Generator


@dataclass(frozen=True)
class Patch:
    """One fault: the bytes that replace those at ``start``."""

    kind: str
    description: str
    start: int
    replacement: bytes

    def applied(self, healthy: bytes) -> bytes:
        end = self.start + len(self.replacement)
        return healthy[: self.start] + self.replacement + healthy[end:]


@dataclass(frozen=True)
class Stored:
    """A parameter in a file: its values, where they start, and the order of their axes there."""

    name: str
    values: np.ndarray
    start: int
    axes: tuple[int, ...]

    def patch(self, kind: str, description: str, values: np.ndarray) -> Patch:
        replacement = values.astype(np.float32).transpose(self.axes).tobytes()
        return Patch(kind, f"{self.name}: {description}", self.start, replacement)

    def spans(self, place: int) -> bool:
        return self.start <= place < self.start + self.values.nbytes


def locate(parameters: Mapping[str, np.ndarray], data: bytes) -> list[Stored]:
    """The parameters that the file holds as they are, in any order of their axes.

    One that the exporter folded into another is left out.
    """
    found = []
    for name, values in parameters.items():
        layouts = {
            values.transpose(axes).tobytes(): axes
            for axes in ((0, 2, 3, 1), (1, 2, 3, 0), (0, 1, 2, 3), (0, 1, 2), (0, 1), (1, 0), (0,))
            if len(axes) == values.ndim
        }
        places = ((data.find(stored), axes) for stored, axes in layouts.items())
        found += [Stored(name, values, *place) for place in places if place[0] >= 0][:1]
    return found


def _noise(share: float) -> Callable[[np.ndarray, Random], np.ndarray]:
    return lambda w, random: w + share * w.std() * random.normal(size=w.shape)


def _four_bits(w: np.ndarray, random: Random) -> np.ndarray:
    step = np.abs(w).max() / 7
    return np.round(w / step) * step


def _one_entry(w: np.ndarray, random: Random) -> np.ndarray:
    changed = w.copy()
    changed.flat[random.integers(w.size)] += 5 * w.std()
    return changed


_WEIGHTS: dict[str, Callable[[np.ndarray, Random], np.ndarray]] = {
    "zeros": lambda w, random: 0 * w,
    "negated": lambda w, random: -w,
    "times 1.01": lambda w, random: 1.01 * w,
    "times 1.2": lambda w, random: 1.2 * w,
    "noise of 1%": _noise(0.01),
    "noise of 20%": _noise(0.2),
    "rounded to 4 bits": _four_bits,
    "one entry off by 5 deviations": _one_entry,
    "read in the other axis order": lambda w, random: w.T.reshape(w.shape),
}


def weights(stored: list[Stored], random: Random) -> Iterator[Patch]:
    """Each way of changing one layer's weights in turn, in a random layer, without end."""
    for description, change in itertools.cycle(_WEIGHTS.items()):
        one = stored[random.integers(len(stored))]
        yield one.patch("weights", description, change(one.values, random))


def channels(stored: list[Stored], random: Random) -> Iterator[Patch]:
    """Two input or output channels of a random layer swapped, without end."""
    layers = [one for one in stored if one.values.ndim > 1 and min(one.values.shape[:2]) > 1]
    while True:
        one, axis = layers[random.integers(len(layers))], int(random.integers(2))
        order = np.arange(one.values.shape[axis])
        a, b = random.choice(order, 2, replace=False)
        order[[a, b]] = b, a
        description = f"{('outputs', 'inputs')[axis]} {a} and {b} swapped"
        yield one.patch("channels", description, one.values.take(order, axis))


def heads(
    stored: list[Stored], layout: Mapping[str, tuple[int, int]], random: Random
) -> Iterator[Patch]:
    """The outputs of each head, in a random order, times each of some factors."""
    every = [
        (one, axis, count, head, factor)
        for one in stored
        for suffix, (axis, count) in layout.items()
        if one.name.endswith(suffix)
        for head in range(count)
        for factor in (0, -1, 0.9)
    ]
    for choice in random.permutation(len(every)):
        one, axis, count, head, factor = every[choice]
        pieces = np.split(one.values, count, axis)
        pieces[head] = factor * pieces[head]
        yield one.patch("head", f"head {head} times {factor}", np.concatenate(pieces, axis))


def eps(value: float, stored: list[Stored], data: bytes, random: Random) -> Iterator[Patch]:
    """Each copy of the norms' eps, in a random order, with each of some other values.

    A file may have one copy for each norm, or one for all.
    """
    every = [
        (form, found.start(), other)
        for form in ("<f", "<d")
        for found in re.finditer(re.escape(struct.pack(form, value)), data)
        if not any(one.spans(found.start()) for one in stored)
        for other in (1e-6, 1e-4, 1e-3, 1e-2)
    ]
    for choice in random.permutation(len(every)):
        form, start, other = every[choice]
        description = f"the {value:g} at byte {start} is {other:g}"
        yield Patch("eps", description, start, struct.pack(form, other))
