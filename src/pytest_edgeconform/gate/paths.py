"""Paths and globs in a gate file, which are relative to that file."""

from __future__ import annotations

import difflib
import glob
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.gate.schema import BACKSLASH_ADVICE

#: How many paths are looked at for the nearest spelling of a path.
_CANDIDATES = 2000
_NEVER_OURS = {"node_modules", "__pycache__", "site-packages"}


def portable(text: str) -> str:
    """A path as written on Windows or elsewhere, with forward slashes."""
    if any(character < " " for character in text):
        raise UsageError(f"the path {text!r} holds a control character; {BACKSLASH_ADVICE}")
    return text.replace("\\", "/")


def expand(folder: Path, patterns: Iterable[str], key: str, stem: str = "") -> list[Path]:
    """What the patterns match, in order. Each must match; ``{stem}`` stands for ``stem``."""
    found: list[Path] = []
    for pattern in map(portable, patterns):
        literal = pattern.replace("{stem}", stem)
        if os.path.lexists(folder / literal):
            found.append(folder / literal)
            continue
        escaped = pattern.replace("{stem}", glob.escape(stem))
        matches = sorted(glob.glob(escaped, root_dir=folder, recursive=True))
        if not matches:
            raise UsageError(f"{key} {literal!r} matches nothing{_nearest(folder, literal)}")
        found += [folder / match for match in matches]
    return list(dict.fromkeys(found))


def _nearest(folder: Path, pattern: str) -> str:
    start = next(parent for parent in (folder / pattern).parents if parent.is_dir())
    paths = itertools.islice(walk(start), _CANDIDATES)
    names = {(name := relative(path, folder)).lower(): name for path in paths}
    near = difflib.get_close_matches(pattern.lower(), names, n=1, cutoff=0.4)
    return f"; did you mean {names[near[0]]!r}?" if near else f" in {folder}"


def relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def walk(start: Path) -> Iterator[Path]:
    """The files and folders under ``start``, but for hidden folders and environments."""
    for root, folders, files in os.walk(start):
        if "pyvenv.cfg" in files:
            folders.clear()
            continue
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in _NEVER_OURS)
        yield from (Path(root, name) for name in (*sorted(files), *folders))
