"""What a release records about itself, and what is sent to the process that publishes it."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.errors import EdgeError, FormatError

FORMAT_VERSION = 1
RECIPE, VALIDATION = "recipe.json", "validation.json"


class Listed(msgspec.Struct, frozen=True):
    """One file of a release."""

    size: int
    sha256: str


class Contents(msgspec.Struct, frozen=True):
    """The fields that ``recipe.json`` has besides those of the manifest."""

    #: The version of each package that made the files.
    versions: dict[str, str]
    #: The pytest command that made them.
    command: str
    files: dict[str, Listed]
    format_version: int = FORMAT_VERSION


class Validation(msgspec.Struct, frozen=True):
    """``validation.json``: what was checked, and with what outcome."""

    #: False for files that ``--edge-export-only`` wrote.
    validated: bool
    suite: str
    backend: str
    variant: str
    caveats: list[str]
    #: Whether a stored manifest and goldens were among the checks.
    recorded: bool
    results: list[Result]
    format_version: int = FORMAT_VERSION
    #: The versions of the backend's runtime that the files were checked for.
    runtime_versions: list[str] = []


class Staged(msgspec.Struct, frozen=True):
    """A file to release: its ``path`` on this machine, or its ``content`` from another."""

    listed: Listed
    path: str | None = None
    content: bytes = b""

    @classmethod
    def of(cls, content: bytes) -> Staged:
        return cls(Listed(len(content), hashlib.sha256(content).hexdigest()), content=content)


class Release(msgspec.Struct, frozen=True):
    """A build's files, staged by the process that checked them."""

    suite: str
    backend: str
    variant: str
    caveats: list[str]
    recorded: bool
    #: The manifest, as it is snapshotted.
    manifest: dict[str, Any]
    versions: dict[str, str]
    files: dict[str, Staged]


def validation_of(
    release: Release, results: Sequence[Result], *, validated: bool, recorded: bool
) -> Validation:
    """The record of a release's checks. Raises if one of them ran other bytes than are staged."""
    for result in results:
        file = result.subject.rpartition("/")[2]
        staged = release.files.get(file)
        if result.sha256 and staged and result.sha256 != staged.listed.sha256:
            raise EdgeError(f"{result.check} checked other bytes than those of {file}")
    return Validation(
        validated=validated,
        suite=release.suite,
        backend=release.backend,
        variant=release.variant,
        caveats=release.caveats,
        recorded=recorded,
        results=[replace(result, pictures=[]) for result in results],
        runtime_versions=list(dict.fromkeys(r.version for r in results if r.version)),
    )


def read_contents(folder: Path) -> Contents | None:
    """What the release in ``folder`` holds, or ``None`` if there is no release."""
    return _read(folder / RECIPE, Contents)


def read_validation(folder: Path) -> Validation | None:
    """How the release in ``folder`` was checked, or ``None`` if there is no release."""
    return _read(folder / VALIDATION, Validation)


def _read[T](path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError, NotADirectoryError:
        return None
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise FormatError(f"{path} cannot be read: {error}") from error
