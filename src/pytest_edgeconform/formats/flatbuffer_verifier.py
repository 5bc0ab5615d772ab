"""The checks of FlatBuffers' C++ verifier, which a runtime makes before it reads a file.

A reader looks only at the fields that it needs, and a runtime refuses a file for any field. The
verifier follows every offset, and never reads the items of a list of numbers.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pytest_edgeconform.formats.flatbuffer import TABLE_COST, Corrupt, File, Span

_SCALAR, _TEXT, _NUMBERS, _TABLE, _TABLES, _UNION = range(6)


class _Field(NamedTuple):
    name: str
    kind: int
    #: The bytes of a scalar, or of an item of a list.
    width: int
    #: The table that it refers to, or the members of a union.
    targets: tuple[str, ...]
    required: bool


class _Layout(NamedTuple):
    """What follows from one vtable, which many tables share."""

    #: The bytes from a table's start to the end of its last field.
    reach: int
    #: The remainders by 8 of the positions at which all its fields are aligned.
    remainders: frozenset[int]
    #: For each field that is an offset: where it is, where the field before it is, and its type.
    references: tuple[tuple[int, int, _Field], ...]


class Schema:
    """The tables of a format by name, the root first, each as its fields in order.

    A field is ``name:type``, with ``!`` after one that the runtime cannot do without. A type is a
    scalar's size in bytes, ``text``, a table's name, a list such as ``[4]`` or ``[Table]``, or a
    union such as ``A|B``. No table may contain itself.
    """

    def __init__(self, tables: Mapping[str, str]) -> None:
        self.tables = {name: tuple(_fields(fields)) for name, fields in tables.items()}

    def verify(self, file: File, span: Span) -> None:
        """Raise ``Corrupt`` unless ``span`` holds a sound buffer of this schema."""
        with (
            memoryview(file.data)[span.start : span.start + span.size] as octets,
            octets[: span.size & ~3].cast("I") as words,
        ):
            file.spend(TABLE_COST)
            _Walk(self, file, octets, words).table(next(iter(self.tables)), words[0])


def _fields(text: str) -> Iterator[_Field]:
    for field in text.split():
        name, _, spelled = field.removesuffix("!").partition(":")
        item = spelled.strip("[]")
        if "|" in item:
            yield _Field(name, _SCALAR, 1, (), False)  # Which member it is.
            kind = _UNION
        elif item.isdigit():
            kind = _SCALAR if item == spelled else _NUMBERS
        else:
            kind = _TEXT if item == "text" else _TABLE if item == spelled else _TABLES
        width = int(item) if item.isdigit() else 1 if kind == _TEXT else 4
        yield _Field(name, kind, width, tuple(item.split("|")), field.endswith("!"))


class _Walk:
    """One verification. Positions count from the start of the buffer, as alignment does."""

    def __init__(self, schema: Schema, file: File, octets: memoryview, words: memoryview) -> None:
        self._schema, self._file, self._octets, self._words = schema, file, octets, words
        self._size = len(octets)
        self._layouts: dict[tuple[str, int], _Layout] = {}

    def table(self, name: str, at: int) -> None:
        words, size = self._words, self._size
        if at & 3 or at + 4 > size:
            raise Corrupt(f"a table of the kind {name} is misaligned or lies past the end")
        key = name, (at - words[at >> 2]) & 0xFFFFFFFF
        reach, remainders, references = self._layouts.get(key) or self._layout(*key)
        if at + reach > size or at & 7 not in remainders:
            raise Corrupt(f"a field of {name} is misaligned or lies past the end")
        for offset, before, (field, kind, width, targets, _) in references:
            distance = words[(at + offset) >> 2]
            target = at + offset + distance
            if not distance or target & 3 or target + 4 > size:
                raise Corrupt(f"{name}.{field} has an impossible offset")
            if kind == _UNION:
                # A member that the schema lacks is for the format's reader to judge.
                if before and 0 < (member := self._octets[at + before]) <= len(targets):
                    self.table(targets[member - 1], target)
            elif kind == _TABLE:
                self.table(targets[0], target)
            elif (end := target + 4 + words[target >> 2] * width) > size:
                raise Corrupt(f"{name}.{field} runs past the end")
            elif kind == _TABLES:
                self._file.spend(words[target >> 2] * TABLE_COST)
                for item in range(target + 4, end, 4):
                    self.table(targets[0], item + words[item >> 2])
            elif kind == _TEXT and (end == size or self._octets[end]):
                raise Corrupt(f"{name}.{field} does not end where its length says")

    def _layout(self, name: str, vtable: int) -> _Layout:
        if vtable & 1 or vtable + 4 > self._size:
            raise Corrupt(f"the layout of {name} is misaligned or lies outside the file")
        length = self._half(vtable)
        if length & 1 or vtable + length > self._size:
            raise Corrupt(f"the layout of {name} has an impossible length")
        reach, remainders, references, before = 4, {0, 4}, [], 0
        for index, field in enumerate(self._schema.tables[name]):
            slot = 4 + 2 * index
            if offset := self._half(vtable + slot) if slot < length else 0:
                width = field.width if field.kind == _SCALAR else 4
                reach = max(reach, offset + width)
                remainders = {rest for rest in remainders if (rest + offset) % width == 0}
                if field.kind != _SCALAR:
                    references.append((offset, before, field))
            elif field.required:
                raise Corrupt(f"{name}.{field.name} is missing")
            before = offset
        layout = _Layout(reach, frozenset(remainders), tuple(references))
        self._layouts[name, vtable] = layout
        return layout

    def _half(self, at: int) -> int:
        return int.from_bytes(self._octets[at : at + 2], "little")
