"""The one rule for a required level of evidence."""

from collections.abc import Sequence

from pytest_edgeconform.checks.findings import Finding, Kind, Level
from pytest_edgeconform.errors import unknown

RULE = "gate.evidence"


def level_named(name: str) -> Level:
    if name.lower() not in list(Level):
        raise unknown("level", name, map(str, Level))
    return Level(name.lower())


def strongest(*levels: Level | None) -> Level | None:
    """Where several places require a level, the strongest of them holds."""
    return max(filter(None, levels), key=lambda level: level.strength, default=None)


def shortfall(required: Level | None, level: Level, gaps: Sequence[str] = ()) -> list[Finding]:
    """Whether every number of a file was compared with a reference at the ``required`` level.

    ``level`` is that of the comparisons that were made, and ``gaps`` names what none of them
    covers. Agreement with plain CPU kernels does not count, since they run the same file.
    """
    if required is None or required is Level.STATIC:
        return []
    if gaps:
        found = f"not all checked: nothing was compared for {', '.join(gaps)}"
        remedy = "give a golden for it"
    elif level is Level.STATIC:
        found, remedy = "not all checked", "give it a golden, and check it with its runtime"
    elif level.strength < required.strength:
        found, remedy = f"checked at level {level}", "check it where that runtime or device is"
    else:
        return []
    message = f"its numbers were {found}, but level {required} is required"
    return [Finding(Kind.UNVERIFIED, RULE, message, remedy)]
