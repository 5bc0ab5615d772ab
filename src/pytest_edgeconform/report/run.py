"""What the reports are made from."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from pytest_edgeconform.checks.findings import Result


class Outcome(StrEnum):
    """How a check's test ended, the worst first."""

    FAILED = "failed"
    #: Skipped, as when an earlier step failed.
    NOT_RUN = "not run"
    KNOWN_FAILURE = "known failure"
    PASSED = "passed"


@dataclass(frozen=True)
class Record:
    result: Result
    outcome: Outcome
    #: The pytest node id; empty outside pytest.
    test: str = ""


@dataclass
class Run:
    #: In an order that does not depend on how the tests were scheduled.
    records: list[Record] = field(default_factory=list)
    #: For each suite and backend, what its recipe declares: the keys ``suite``, ``backend``,
    #: ``variant``, ``caveats``, ``rewrites``, ``parameters``, ``notes`` and so on of its manifest,
    #: and ``recorded``.
    variants: list[dict[str, Any]] = field(default_factory=list)
    #: One line for each release that was written or withheld.
    releases: list[str] = field(default_factory=list)
