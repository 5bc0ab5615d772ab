"""The keys of a gate file, and its decoding."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from pytest_edgeconform.errors import UsageError, unknown
from pytest_edgeconform.formats.files import first_bytes

FORMAT_VERSION = 1

BACKSLASH_ADVICE = (
    "inside double quotes a backslash starts an escape: write the path with / or in single quotes"
)

Text = Annotated[str, Meta(min_length=1)]
Texts = Text | Annotated[list[Text], Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0)]
Specs = list[str] | dict[str, str]


class ToleranceTable(Struct):
    metric: str = "error"
    limit: float | None = None
    reason: str = ""
    outputs: list[str | int] = field(default_factory=list)
    precision: str | None = None
    scale: float | None = None


class KnownFailureTable(Struct):
    check: str
    rule: Text
    reason: str
    op: str = ""
    count: int | None = None
    max_error: float | None = None
    match: str = ""
    precision: str = ""
    golden: str = ""
    version: Texts | None = None


class ArtifactTable(Struct):
    path: Texts
    backend: Texts
    data: Texts | None = None
    method: Text | None = None
    methods: list[str] | None = None
    inputs: Specs | None = None
    outputs: Specs | None = None
    banned_ops: list[Text] | None = None
    allowed_cpu_ops: list[Text] | None = None
    cpu_kernels: bool | None = None
    max_delegates: Count | None = None
    max_rank: Count | None = None
    max_bytes: Count | str | None = None
    max_multiply_adds: Count | Annotated[float, Meta(ge=0)] | str | None = None
    max_peak_bytes: Count | str | None = None
    max_ops: Count | None = None
    opset: Count | None = None
    sha256: str | dict[str, str] | None = None
    manifest: Text | None = None
    golden: Texts | None = None
    precision: Texts | None = None
    tolerances: list[ToleranceTable] = field(default_factory=list)
    nonfinite: list[str | int] = field(default_factory=list)
    uncompared: list[str | int] = field(default_factory=list)
    quantized: bool = False
    repeat: bool = True
    audit: bool = False
    static: bool = False
    require: str | None = None
    settings: dict[str, str | int | float | bool | list[str]] = field(default_factory=dict)
    known_failures: list[KnownFailureTable] = field(default_factory=list)


class GateTable(Struct):
    format_version: int = FORMAT_VERSION
    artifact: list[ArtifactTable] = field(default_factory=list)


_NESTED: dict[str, type] = {
    "artifact": ArtifactTable,
    "tolerances": ToleranceTable,
    "known_failures": KnownFailureTable,
}


def decode(path: Path) -> list[ArtifactTable]:
    """The artifacts of a gate file. Errors name the file."""
    first_bytes(path, "a gate file")
    raw = path.read_bytes()
    try:
        # The same byte order marks as in JSON: Windows editors and shells write them.
        document = tomllib.loads(raw.decode(json.detect_encoding(raw)))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        escape = any(word in str(error) for word in ("Unescaped", "hex value", "Escaped"))
        advice = f"; {BACKSLASH_ADVICE}" if escape else ""
        raise UsageError(f"{path} is not valid TOML: {error}{advice}") from None
    if (version := document.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise UsageError(
            f"{path} has format_version {version!r}; this release reads the number {FORMAT_VERSION}"
        )
    for fault in _stray_keys(document, GateTable, str(path)):
        raise UsageError(fault)
    tables = document.get("artifact")
    if not tables or not isinstance(tables, list):
        raise UsageError(f"{path} gates nothing; start each model's table with [[artifact]]")
    return [_artifact(table, place_of(path, index)) for index, table in enumerate(tables)]


def place_of(path: Path, index: int) -> str:
    return f"{path}, artifact {index + 1}"


def _artifact(table: Any, place: str) -> ArtifactTable:
    try:
        return msgspec.convert(table, ArtifactTable)
    except msgspec.ValidationError as error:
        cause = str(error).replace(" | null", "").replace("`$.", "`").replace("Object ", "")
        raise UsageError(f"{place}: {cause}") from None


def _stray_keys(table: Any, kind: type, place: str) -> Iterator[str]:
    """msgspec would refuse these too, but could not name the nearest spelling."""
    for key, value in table.items() if isinstance(table, dict) else ():
        if key not in kind.__annotations__:
            owners = [name for name, other in _NESTED.items() if key in other.__annotations__]
            misplaced = f"{key} belongs in an [[artifact]] table, above its sub-tables"
            stray = unknown("key", key, kind.__annotations__)
            yield f"{place}: {misplaced if 'artifact' in owners else stray}"
        elif key in _NESTED and isinstance(value, list):
            for index, inner in enumerate(value):
                yield from _stray_keys(inner, _NESTED[key], f"{place}, {key} {index + 1}")
