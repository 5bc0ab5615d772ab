"""Where a ``.pte`` keeps its weights: segments, named data and ``.ptd`` files."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats.flatbuffer import Corrupt, File, Span, Table, mapped, pick
from pytest_edgeconform.formats.neighbours import is_beside

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

MAX_RANK = 16

#: By ExecuTorch's ``ScalarType``: the name, and the numpy type that holds the stored bits.
SCALAR_TYPES = {
    0: ("uint8", "u1"),
    1: ("int8", "i1"),
    2: ("int16", "i2"),
    3: ("int32", "i4"),
    4: ("int64", "i8"),
    5: ("float16", "f2"),
    6: ("float32", "f4"),
    7: ("float64", "f8"),
    8: ("complex32", "u4"),
    9: ("complex64", "c8"),
    10: ("complex128", "c16"),
    11: ("bool", "b1"),
    12: ("qint8", "i1"),
    13: ("quint8", "u1"),
    14: ("qint32", "i4"),
    15: ("bfloat16", "u2"),
    16: ("quint4x2", "u1"),
    17: ("quint2x4", "u1"),
    22: ("bits16", "u2"),
    23: ("float8_e5m2", "u1"),
    24: ("float8_e4m3fn", "u1"),
    25: ("float8_e5m2fnuz", "u1"),
    26: ("float8_e4m3fnuz", "u1"),
    27: ("uint16", "u2"),
    28: ("uint32", "u4"),
    29: ("uint64", "u8"),
}
_STORED = dict(SCALAR_TYPES.values())


def checked_shape(sizes: tuple[int, ...]) -> tuple[int, ...]:
    if len(sizes) > MAX_RANK:
        raise Corrupt(f"a tensor has rank {len(sizes)}, past the limit of {MAX_RANK}")
    if sizes and min(sizes) < 0:
        raise Corrupt(f"a tensor has the shape {list(sizes)}")
    return sizes


def stored_size(dtype: str, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * int(_STORED[dtype][1:])


def loader(
    span: Span, dtype: str, shape: tuple[int, ...], dim_order: tuple[int, ...] | None = None
) -> Callable[[], Array]:
    """A ``Tensor.load`` for the start of ``span``. Types that numpy lacks come as their bits."""
    span = span.part(0, stored_size(dtype, shape), "a constant")
    return partial(_load, span, _STORED[dtype], shape, dim_order or tuple(range(len(shape))))


def _load(span: Span, stored: str, shape: tuple[int, ...], order: tuple[int, ...]) -> Array:
    import numpy as np

    count = math.prod(shape)
    try:
        flat = np.fromfile(span.path, f"<{stored}", count, offset=span.start)
        array = flat.reshape([shape[axis] for axis in order])
    except (OSError, ValueError) as error:
        raise FormatError(f"cannot read a constant from {span.path}: {error}") from None
    return array.transpose([order.index(axis) for axis in range(len(order))])


def segments(file: File, base: int, tables: Sequence[Table]) -> list[Span]:
    """Each ``DataSegment``, held against the size of the file."""
    extents = [(table.scalar(0, "Q"), table.scalar(1, "Q")) for table in tables]
    if not base and any(size for _, size in extents):
        raise Corrupt("it has segments, and no header that says where")
    return [
        file.span.part(base + offset if size else 0, size, f"data segment {index}")
        for index, (offset, size) in enumerate(extents)
    ]


def named(tables: Sequence[Table], spans: Sequence[Span]) -> dict[str, Span]:
    return {table.string(0): pick(spans, table.scalar(1, "I"), "segment") for table in tables}


def read_ptd(path: Path) -> dict[str, Span]:
    with mapped(path) as file:
        magic, offset, size, base = file.unpack(file.span, "<8x4s4xQQQ", "the header")
        if magic != b"FH01":
            raise Corrupt("it does not have the header of a .ptd file")
        root = file.root(file.span.part(0, offset + size, "the index"), b"FT01")
        return named(root.tables(2), segments(file, base, root.tables(1)))


class NamedData:
    """Weights by key, in the program or in its data files.

    With no data files given, those beside the program are searched, once a key calls for it.
    """

    def __init__(self, path: Path, own: dict[str, Span], data_files: Sequence[Path]) -> None:
        self._path, self._own = path, own
        self._files = {file: read_ptd(file) for file in data_files} or None
        #: The data files that were given or that hold a needed key, and the keys not found.
        self.used = dict.fromkeys(data_files)
        self.missing: dict[str, None] = {}

    def find(self, key: str) -> Span | None:
        if key in self._own:
            return self._own[key]
        if self._files is None:
            self._files = {file: read_ptd(file) for file in self._neighbours()}
        holders = [spans[key] for spans in self._files.values() if key in spans]
        if len(holders) != 1:
            self.missing[key] = None
            return None
        self.used[holders[0].path] = None
        return holders[0]

    def loader(
        self, key: str, dtype: str, shape: tuple[int, ...], dim_order: tuple[int, ...] | None = None
    ) -> Callable[[], Array]:
        span = self.find(key)
        return loader(span, dtype, shape, dim_order) if span else partial(_absent, self._path, key)

    def _neighbours(self) -> list[Path]:
        folder, twin = self._path.parent, self._path.with_suffix(".ptd")
        files = [twin] if twin.is_file() else sorted(folder.glob("*.ptd"))
        return [file for file in files if file.is_file() and is_beside(file, self._path)]


def _absent(path: Path, key: str) -> Array:
    raise FormatError(f"{path} keeps {key!r} in a .ptd file, and no single data file holds it")
