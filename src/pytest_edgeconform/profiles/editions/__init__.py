"""What is known about each series of a runtime: one data file, ``FAMILY/SERIES.json``."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pytest_edgeconform import versions

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Edition:
    """The rules of a family as they stand for one series, such as LiteRT 2.5."""

    family: str
    series: str
    #: ``run`` where the runtime was probed, and ``read`` where only its packages were read.
    basis: str
    #: What was run or read.
    source: str
    #: The ids of the rules that were shown not to hold. Every other rule is kept.
    absent: frozenset[str] = frozenset()
    #: What else the family's rules take from the version, such as a table of ops.
    facts: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def holds(self, rule: str) -> bool:
        return rule not in self.absent

    def describes(self, version: str) -> bool:
        return versions.series(version) == self.series


def known(family: str) -> list[str]:
    """The series that have a data file, oldest first."""
    return sorted((path.stem for path in (FOLDER / family).glob("*.json")), key=versions.order)


def newest_run(family: str) -> str | None:
    """The newest series whose rules have met their runtime."""
    return next((one for one in known(family)[::-1] if nearest(family, one).basis == "run"), None)


@cache
def nearest(family: str, version: str) -> Edition:
    """The edition of that version, or else the last before it, or else the first."""
    every = known(family)
    earlier = [one for one in every if versions.order(one) <= versions.order(version)]
    series = earlier[-1] if earlier else every[0]
    data = json.loads((FOLDER / family / f"{series}.json").read_bytes())
    return Edition(family, series, **data | {"absent": frozenset(data.get("absent", ()))})
