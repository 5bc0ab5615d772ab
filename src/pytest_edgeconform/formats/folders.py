"""Finds files under a folder, through links too, and without going round in circles."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path


def walk(start: Path, skip: Callable[[Path], bool] = lambda folder: False) -> Iterator[Path]:
    """The files and folders under ``start``, but for the folders that ``skip`` is true of.

    A folder is entered once however many links lead to it, by its own path if it has one here.
    """
    seen: set[str] = set()
    pending = deque([start])
    while pending:
        for root, folders, files in os.walk(pending.popleft()):
            if (real := os.path.realpath(root)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not skip(Path(root, name)))
            yield from (Path(root, name) for name in (*sorted(files), *folders))
            links = filter(Path.is_symlink, (Path(root, name) for name in folders))
            pending += (link for link in links if not _leads_back(link))


def revisits(path: Path, start: Path) -> bool:
    """Whether the way from ``start`` down to ``path`` passes through one folder twice."""
    passed = [os.path.realpath(parent) for parent in path.parents if parent.is_relative_to(start)]
    return len(set(passed)) < len(passed)


def _leads_back(folder: Path) -> bool:
    """Whether ``folder`` is a link to a folder that holds it."""
    target = os.path.realpath(folder)
    above = Path(os.path.abspath(folder)).parents
    return any(Path(os.path.realpath(parent)).is_relative_to(target) for parent in above)
