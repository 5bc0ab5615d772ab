"""A bounds-checked FlatBuffers reader for files that may be corrupt.

The ``flatbuffers`` package has no verifier in Python and imports numpy, so it suits neither
untrusted files nor a quick static check.
"""

import mmap
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.names import remember

#: Offsets may point at the same bytes again and again, so reading is metered: a table costs
#: ``TABLE_COST`` and a list entry 1. A file gets ``FREE_COST`` plus its size, up to ``MAX_COST``.
TABLE_COST, FREE_COST, MAX_COST = 8, 500_000, 20_000_000

_STRUCTS = {code: struct.Struct(f"<{code}") for code in "?bBhHiIqQfd"}
_U32, _I32 = _STRUCTS["I"].unpack_from, _STRUCTS["i"].unpack_from


class Corrupt(Exception):
    """What is wrong with a file. ``mapped`` adds the file's name."""


def pick[T](items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise Corrupt(f"it refers to {what} {index} and has {len(items)}")
    return items[index]


class Span(NamedTuple):
    """A range of bytes in a file."""

    path: Path
    start: int
    size: int

    def part(self, offset: int, size: int, what: str) -> Span:
        if size < 0 or offset + size > self.size:
            raise Corrupt(f"{what} needs {offset + size:,} bytes, and there are {self.size:,}")
        return Span(self.path, self.start + offset, size)


class File:
    """A mapped file. Only the pages that hold its structure are ever touched."""

    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self.data = data
        self.span = Span(path, 0, len(data))
        self._allowance = self._left = min(FREE_COST + len(data), MAX_COST)
        self._vtables: dict[int, tuple[int, ...]] = {}

    def spend(self, cost: int) -> None:
        self._left -= cost
        if self._left < 0:
            raise Corrupt(f"it is past the limit of {self._allowance:,} entries for its size")

    def unpack(self, span: Span, layout: str, what: str) -> tuple[Any, ...]:
        span.part(0, struct.calcsize(layout), what)
        return struct.unpack_from(layout, self.data, span.start)

    def magic(self, span: Span, offset: int = 4) -> bytes:
        return self.data[span.start + offset : span.start + min(offset + 4, span.size)]

    def root(self, span: Span, *identifiers: bytes) -> Table:
        if self.magic(span) not in identifiers:
            raise Corrupt(f"found the identifier {self.magic(span)!r} for {identifiers[0]!r}")
        return Table(self, span, span.start + _U32(self.data, span.start)[0])

    def slots(self, span: Span, position: int) -> tuple[int, ...]:
        """The offset of each field of the table at ``position``; 0 for one that is left out."""
        self.spend(TABLE_COST)
        end = span.start + span.size
        if position + 4 > end:
            raise Corrupt("a table lies past the end")
        vtable = position - _I32(self.data, position)[0]
        slots = self._vtables.get(vtable)
        if slots is None:
            if not span.start <= vtable <= end - 4:
                raise Corrupt("a table's layout lies outside the file")
            length = _STRUCTS["H"].unpack_from(self.data, vtable)[0]
            if length < 4 or length % 2 or vtable + length > end:
                raise Corrupt("a table's layout has an impossible length")
            self.spend(length)
            slots = struct.unpack_from(f"<{length // 2 - 2}H", self.data, vtable + 4)
            self._vtables[vtable] = slots
        return slots


class Table:
    """One table. Fields go by their position in the schema, where a union takes two."""

    __slots__ = ("_file", "_position", "_slots", "_span")

    def __init__(self, file: File, span: Span, position: int) -> None:
        self._file, self._span, self._position = file, span, position
        self._slots = file.slots(span, position)

    def scalar(self, field: int, code: str, default: Any = 0) -> Any:
        if field >= len(self._slots) or not (offset := self._slots[field]):
            return default
        return _STRUCTS[code].unpack_from(self._file.data, self._position + offset)[0]

    def table(self, field: int) -> Table | None:
        target = self._follow(field)
        return Table(self._file, self._span, target) if target else None

    def union(self, field: int) -> tuple[int, Table]:
        table = self.table(field + 1)
        if table is None:
            raise Corrupt("an entry has no content")
        return self.scalar(field, "B"), table

    def tables(self, field: int) -> list[Table]:
        start, count = self._extent(field, 4)
        offsets = self._items(start, count, "I")
        file, span = self._file, self._span
        return [Table(file, span, start + 4 * i + offset) for i, offset in enumerate(offsets)]

    def vector(self, field: int, code: str) -> tuple[Any, ...]:
        return self._items(*self._extent(field, _STRUCTS[code].size), code)

    def span(self, field: int) -> Span:
        """Where a vector of bytes lies, without reading it."""
        return Span(self._span.path, *self._extent(field, 1))

    def blob(self, field: int) -> bytes:
        start, count = self._extent(field, 1)
        self._file.spend(count // 16)
        return self._file.data[start : start + count]

    def string(self, field: int) -> str:
        return remember(self.blob(field).decode())

    def _follow(self, field: int) -> int:
        offset: int = self.scalar(field, "I")
        return offset and self._position + self._slots[field] + offset

    def _extent(self, field: int, width: int) -> tuple[int, int]:
        if not (target := self._follow(field)):
            return 0, 0
        count = _U32(self._file.data, target)[0]
        if target + 4 + count * width > self._span.start + self._span.size:
            raise Corrupt("a list runs past the end")
        return target + 4, count

    def _items(self, start: int, count: int, code: str) -> tuple[Any, ...]:
        self._file.spend(count)
        return struct.unpack_from(f"<{count}{code}", self._file.data, start)


@contextmanager
def mapped(path: Path) -> Iterator[File]:
    """Map ``path`` for the block, and turn what is wrong with it into a ``FormatError``."""
    try:
        with path.open("rb") as stream:
            data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError) as error:
        raise FormatError(f"cannot read {path}: {error}") from None
    faults = {
        struct.error: "an offset points past the end",
        UnicodeDecodeError: "a name is garbled",
    }
    with data:
        try:
            yield File(path, data)
        except (Corrupt, struct.error, UnicodeDecodeError) as error:
            cause = faults.get(type(error), error)
            raise FormatError(f"{path} is truncated or corrupt: {cause}") from None
