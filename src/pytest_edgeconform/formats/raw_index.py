"""The JSON index of a golden that is stored as raw tensors."""

from pathlib import Path, PureWindowsPath
from typing import Annotated

import msgspec

from pytest_edgeconform.errors import FormatError, unknown
from pytest_edgeconform.formats.files import first_bytes

_DTYPES = [
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"complex{bits}" for bits in (64, 128)),
]

_Size = Annotated[int, msgspec.Meta(ge=0, le=2**32)]


class Entry(msgspec.Struct, forbid_unknown_fields=True, eq=False):
    file: str
    dtype: str
    shape: Annotated[tuple[_Size, ...], msgspec.Meta(max_length=32)]
    name: str = ""

    def __post_init__(self) -> None:
        self.dtype = self.dtype.lower()
        if self.dtype not in _DTYPES:
            raise ValueError(str(unknown("dtype", self.dtype, _DTYPES)))
        file = PureWindowsPath(self.file)
        if file.anchor or ".." in file.parts:
            raise ValueError(f"{self.file} is outside the index's folder")
        self.file = file.as_posix()


class Index(msgspec.Struct, forbid_unknown_fields=True):
    """Tensors in call order."""

    format_version: int
    outputs: list[Entry]
    inputs: list[Entry] = msgspec.field(default_factory=list)


def read(path: Path, version: int) -> Index:
    first_bytes(path, "a golden's index")
    try:
        index = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Index, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise FormatError(f"{path} is not a golden's index: {error}") from None
    if index.format_version != version:
        raise FormatError(
            f"{path} has format_version {index.format_version}; this release reads {version}"
        )
    return index
