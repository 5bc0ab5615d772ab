"""Paths and globs in a gate file, which are relative to that file."""

import difflib
import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, islice
from pathlib import Path, PurePosixPath

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats import folders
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
    """What the patterns match, in order. Each must match; ``{stem}`` stands for ``stem``.

    A name with a wildcard matches in any case, so ``*.onnx`` takes ``B.ONNX``.
    """
    found: list[Path] = []
    for pattern in map(portable, patterns):
        literal = pattern.replace("{stem}", stem)
        if os.path.lexists(folder / literal):
            found.append(folder / literal)
            continue
        matches = sorted(_matches(folder, PurePosixPath(pattern).parts, stem), key=str)
        if pattern.endswith("/"):
            matches = list(filter(Path.is_dir, matches))
        if not matches:
            raise UsageError(f"{key} {literal!r} matches nothing{_nearest(folder, literal)}")
        found += matches
    return list(dict.fromkeys(found))


def _matches(path: Path, parts: Sequence[str], stem: str) -> Iterator[Path]:
    """As ``glob``, but the same on every system, and safe from links that lead in a circle."""
    if not parts:
        yield from filter(os.path.lexists, [path])
        return
    part, *rest = parts
    inside: Iterable[Path]
    if part == "**":
        below = list(folders.walk(path, _hidden))
        # The parents are the folders that the walk entered, which leaves out a second link to one.
        inside = {path, *(one.parent for one in below)} if rest else filterfalse(_hidden, below)
    elif re.search(r"[*?[]", part):
        # The model's own stem keeps its case: ``Net`` and ``net`` may each have their goldens.
        wanted = fnmatch.translate(part.replace("{stem}", "\0"))
        wanted = wanted.replace("\0", f"(?-i:{re.escape(stem)})")
        inside = (
            one
            for one in (path.iterdir() if path.is_dir() else ())
            if re.match(wanted, one.name, re.IGNORECASE)
            and (part.startswith(".") or not _hidden(one))
        )
    else:
        inside = [path / part.replace("{stem}", stem)]
    for one in inside:
        yield from _matches(one, rest, stem)


def _hidden(path: Path) -> bool:
    return path.name.startswith(".")


def _nearest(folder: Path, pattern: str) -> str:
    start = next(parent for parent in (folder / pattern).parents if parent.is_dir())
    paths = islice(walk(start), _CANDIDATES)
    names = {(name := relative(path, folder)).lower(): name for path in paths}
    near = difflib.get_close_matches(pattern.lower(), names, n=1, cutoff=0.4)
    return f"; did you mean {names[near[0]]!r}?" if near else f" in {folder}"


def relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def walk(start: Path) -> Iterator[Path]:
    """The files and folders under ``start``, but for hidden folders and environments."""
    return folders.walk(start, _not_ours)


def _not_ours(folder: Path) -> bool:
    return _hidden(folder) or folder.name in _NEVER_OURS or os.path.exists(folder / "pyvenv.cfg")
