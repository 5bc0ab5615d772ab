"""Lets a recipe import upstream's pinned source."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.sources.code import read_sources


@contextmanager
def importable(folder: Path) -> Iterator[None]:
    """Let the block import from a resolved folder. Other code under the same names is refused."""
    for name, content in read_sources(folder, ["."]).items():
        module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and Path(file).is_file() and Path(file).read_bytes() != content:
            raise UsageError(f"{module} was already imported from {file}, not from the pinned code")
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
