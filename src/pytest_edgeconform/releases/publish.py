"""Replaces a release folder as a whole, or not at all."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import msgspec

from pytest_edgeconform.errors import EdgeError, FormatError
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.releases.records import (
    RECIPE,
    VALIDATION,
    Contents,
    Release,
    Staged,
    Validation,
    read_contents,
    read_validation,
)


class PublishError(EdgeError):
    """A release could not be written. The earlier one is as it was."""


def require_replaceable(folder: Path) -> None:
    """Raise unless ``folder`` can take unvalidated files with no validated release being lost."""
    folder = folder.resolve()
    # A run that was killed between its two renames left the release under another name.
    earlier = folder if folder.exists() else _beside(folder, "old")
    try:
        validation = read_validation(earlier)
        found = "holds a validated release" if validation and validation.validated else ""
    except FormatError as error:
        found = f"may hold a validated release ({error})"
    if found:
        raise PublishError(
            f"{folder} {found}, which --edge-export-only would replace with unchecked files and "
            "no reference/; give another --edge-out, or add --edge-replace-validated"
        )


def publish(
    folder: Path,
    release: Release,
    validation: Validation,
    command: str,
    *,
    replace_validated: bool = False,
) -> None:
    """Write the files of ``release``, and both JSON files, to ``folder``.

    A file that is already right keeps its inode, and a changed one gets a new inode, so hard links
    elsewhere keep their content. Files that no earlier release listed are the user's, and stay.
    Unvalidated files take the place of a validated release only with ``replace_validated``.
    """
    listing = {name: staged.listed for name, staged in sorted(release.files.items())}
    contents = msgspec.to_builtins(Contents(release.versions, command, listing))
    everything = release.files | {
        RECIPE: Staged.of(_json(release.manifest | contents)),
        VALIDATION: Staged.of(_json(msgspec.to_builtins(validation))),
    }
    folder = folder.resolve()
    new, old = _beside(folder, "new"), _beside(folder, "old")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(_beside(folder, "lock")):
            _settle(folder, new, old)
            if not (validation.validated or replace_validated):
                require_replaceable(folder)
            try:
                _assemble(new, folder, everything)
                if folder.exists():
                    folder.rename(old)
                new.rename(folder)
            finally:
                _settle(folder, new, old)
    except OSError as error:
        raise PublishError(f"cannot write the release {folder}: {error}") from error


def _beside(folder: Path, state: str) -> Path:
    return folder.with_name(f".{folder.name}.{state}")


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
        target, earlier, sha256 = new / name, current / name, staged.listed.sha256
        if not target.resolve().is_relative_to(new):
            raise PublishError(f"{name} would be written outside the release {current}")
        target.parent.mkdir(parents=True, exist_ok=True)
        if earlier.is_file() and not earlier.is_symlink() and sha256_of(earlier) == sha256:
            _link(earlier, target)
            continue
        if staged.path:
            shutil.copyfile(staged.path, target)
        else:
            target.write_bytes(staged.content)
        if sha256_of(target) != sha256:
            raise PublishError(f"{name} changed after it was checked")
        with target.open("rb") as written:
            os.fsync(written.fileno())
    for path in replaced:
        with suppress(OSError):
            if (emptied := new / path.relative_to(current).parent).resolve().is_relative_to(new):
                os.removedirs(emptied)


def _listed(folder: Path) -> list[str]:
    try:
        contents = read_contents(folder)
    except FormatError:
        return []
    return [name for name in contents.files if not name.startswith("/")] if contents else []


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # A file system with no hard links.
        shutil.copy2(source, target)


def _json(document: Mapping[str, Any]) -> bytes:
    return (json.dumps(document, indent=2, allow_nan=False) + "\n").encode()
