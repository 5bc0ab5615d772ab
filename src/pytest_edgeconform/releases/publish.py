"""Replaces a release folder as a whole, or not at all."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats.files import sha256_of

FORMAT_VERSION = 1
RECIPE, VALIDATION = "recipe.json", "validation.json"


class PublishError(EdgeError):
    """A release could not be written. The earlier one is as it was."""


@dataclass(frozen=True)
class Staged:
    """A file to release: a path on this machine, or its bytes if it comes from another."""

    content: Path | bytes
    sha256: str
    size: int

    @classmethod
    def of(cls, content: bytes) -> Staged:
        return cls(content, hashlib.sha256(content).hexdigest(), len(content))


def publish(
    folder: Path,
    files: Mapping[str, Staged],
    recipe: Mapping[str, Any],
    validation: Mapping[str, Any],
) -> None:
    """Write ``files`` and both JSON files to ``folder``.

    A file that is already right keeps its inode, and a changed one gets a new inode, so hard links
    elsewhere keep their content. Files that no earlier release listed are the user's, and stay.
    """
    listing = {name: {"size": f.size, "sha256": f.sha256} for name, f in sorted(files.items())}
    documents = {RECIPE: {**recipe, "files": listing}, VALIDATION: validation}
    everything = dict(files) | {
        name: Staged.of(_json({**document, "format_version": FORMAT_VERSION}))
        for name, document in documents.items()
    }
    folder = folder.resolve()
    new, old = (folder.with_name(f".{folder.name}.{state}") for state in ("new", "old"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_name(f".{folder.name}.lock")):
            _settle(folder, new, old)
            try:
                _assemble(new, folder, everything)
                if folder.exists():
                    folder.rename(old)
                new.rename(folder)
            finally:
                _settle(folder, new, old)
    except OSError as error:
        raise PublishError(f"cannot write the release {folder}: {error}") from error


def _settle(folder: Path, new: Path, old: Path) -> None:
    """Leave one whole release, whatever step a run was stopped at."""
    if old.exists() and not folder.exists():
        old.rename(folder)
    for leftover in (new, old):
        if leftover.exists():
            shutil.rmtree(leftover)


def _assemble(new: Path, current: Path, files: Mapping[str, Staged]) -> None:
    replaced = {current / name for name in (*files, *_listed(current))}
    if current.exists():

        def ours(parent: str, names: list[str]) -> list[str]:
            return [name for name in names if Path(parent, name) in replaced]

        shutil.copytree(current, new, symlinks=True, ignore=ours, copy_function=_link)
    for name, staged in files.items():
        target, earlier = new / name, current / name
        if not target.resolve().is_relative_to(new):
            raise PublishError(f"{name} would be written outside the release {current}")
        target.parent.mkdir(parents=True, exist_ok=True)
        if earlier.is_file() and not earlier.is_symlink() and sha256_of(earlier) == staged.sha256:
            _link(earlier, target)
            continue
        if isinstance(staged.content, Path):
            shutil.copyfile(staged.content, target)
        else:
            target.write_bytes(staged.content)
        if sha256_of(target) != staged.sha256:
            raise PublishError(f"{name} changed after it was checked")
        with target.open("rb") as written:
            os.fsync(written.fileno())
    for path in replaced:
        with suppress(OSError):
            if (emptied := new / path.relative_to(current).parent).resolve().is_relative_to(new):
                os.removedirs(emptied)


def _listed(folder: Path) -> list[str]:
    try:
        return [
            name for name in json.loads((folder / RECIPE).read_bytes())["files"] if name[0] != "/"
        ]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # A file system with no hard links.
        shutil.copy2(source, target)


def _json(document: Mapping[str, Any]) -> bytes:
    return (json.dumps(document, indent=2, allow_nan=False) + "\n").encode()
