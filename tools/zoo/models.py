"""Finds the architectures of the zoo."""

import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
#: The files in zoo/ that list architectures.
SETS = ("core", "wider", "held_out")


@dataclass(frozen=True)
class Model:
    """One architecture. ``make(seed)`` gives its module and one sample of keyword inputs."""

    name: str
    set: str
    make: Callable[..., tuple[Any, dict[str, Any]]]

    @property
    def source(self) -> str:
        """What `edgeconform port` is given for it."""
        return f"{ROOT / 'zoo' / self.set}.py:{self.name}"


@cache
def models() -> dict[str, Model]:
    """Every architecture by its name. None is built until it is asked for."""
    sys.path.append(str(ROOT / "zoo"))
    files = {set: runpy.run_path(f"{ROOT / 'zoo' / set}.py") for set in SETS}
    return {
        name: Model(name, set, file[name]) for set, file in files.items() for name in file["NAMES"]
    }
