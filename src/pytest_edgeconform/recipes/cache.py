"""Lowered files, stored under a key of everything that determines them."""

import os
import re
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import msgspec

from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.formats.graph import Origin
from pytest_edgeconform.home import cache_folder

DEFAULT_LIMIT = 10 * 2**30
_INDEX = "entry.json"
_FILES = "files"


@dataclass(frozen=True)
class Entry:
    """The files of one lowering by name with their hashes, and where each node came from."""

    sha256: dict[str, str]
    origins: dict[str, Origin]


def write_entry(folder: Path, build: Callable[[Path], Mapping[str, Origin]]) -> None:
    """Have ``build`` fill a new folder of files, and index them."""
    files = folder / _FILES
    files.mkdir(parents=True)
    origins = dict(build(files))
    hashes = {path.name: sha256_of(path) for path in sorted(files.iterdir())}
    (folder / _INDEX).write_bytes(msgspec.json.encode(Entry(hashes, origins)))


def read_entry(folder: Path) -> tuple[Path, Entry] | None:
    """An entry's folder of files and its index, or ``None`` unless every hash is right."""
    try:
        entry = msgspec.json.decode((folder / _INDEX).read_bytes(), type=Entry)
        found = {path.name: sha256_of(path) for path in (folder / _FILES).iterdir()}
    except OSError, ValueError, msgspec.MsgspecError:
        return None
    return (folder / _FILES, entry) if found and found == entry.sha256 else None


class Cache:
    """It holds no absolute path, so it can be restored anywhere."""

    def __init__(self, folder: Path | None = None, limit: int = DEFAULT_LIMIT) -> None:
        self.root, self.limit = folder or cache_folder(), limit
        self.folder = self.root / "artifacts"

    def get(self, key: str) -> tuple[Path, Entry] | None:
        found = read_entry(self.folder / key)
        if found:
            with suppress(OSError):  # A cache that is mounted read-only still serves.
                os.utime(self.folder / key)
        return found

    def put(self, key: str, build: Callable[[Path], Mapping[str, Origin]]) -> None:
        """Build the entry, unless another process does so first. It appears whole or not at all."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock(key):
            if self.get(key):
                return
            self._remove(key)
            partial = self.folder / f"{key}.partial"
            try:
                write_entry(partial, build)
                partial.rename(self.folder / key)
            finally:
                shutil.rmtree(partial, ignore_errors=True)

    def sizes(self) -> dict[str, int]:
        """The bytes under each key, the least recently used first."""
        sizes: dict[str, int] = {}
        for folder in sorted(self.folder.glob("*/"), key=_last_use):
            key = folder.name.removesuffix(".partial")
            # The folder may have been the user's before it was named as a cache.
            if re.fullmatch("[0-9a-f]{64}", key) or (folder / _INDEX).exists():
                sizes[key] = sizes.get(key, 0) + sum(_size(path) for path in folder.rglob("*"))
        return sizes

    def prune(self, limit: int | None = None, *, used_before: float | None = None) -> int:
        """Remove the least recently used entries down to ``limit``, and what killed runs left.

        Returns the bytes freed. An entry that is being built is kept, as is one used since the
        time ``used_before``.
        """
        sizes = self.sizes()
        excess = sum(sizes.values()) - (self.limit if limit is None else limit)
        freed = 0
        for key, size in sizes.items():
            old = _last_use(self.folder / key) <= (used_before or time.time())
            if (freed < excess and old) or not (self.folder / key).exists():
                try:
                    with self._lock(key).acquire(blocking=False):
                        self._remove(key)
                except filelock.Timeout, OSError:
                    continue
                freed += size
        return freed

    def _lock(self, key: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self.folder / f"{key}.lock")

    def _remove(self, key: str) -> None:
        for name in (key, f"{key}.partial"):
            shutil.rmtree(self.folder / name, ignore_errors=True)


def _last_use(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def _size(path: Path) -> int:
    """0 for a folder, and for a file that another process has just removed."""
    try:
        return path.stat().st_size if path.is_file() else 0
    except FileNotFoundError:
        return 0
