"""Runs all the checks of entries at once, and reaches a verdict on each."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby

from pytest_edgeconform.checks.findings import Level, Result
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.gate.checker import Checker, Outcome
from pytest_edgeconform.gate.entry import Entry
from pytest_edgeconform.gate.plan import Check, by_file

#: How a verdict ends, which is also the command's exit status.
PASSED, FAULTY, UNCHECKED = 0, 1, 2


@dataclass
class Verdict:
    entry: Entry
    outcomes: dict[Check, Outcome] = field(default_factory=dict)
    #: Why some checks could not be made, each cause once.
    errors: dict[str, EdgeError] = field(default_factory=dict)

    @property
    def failures(self) -> list[Outcome]:
        return [one for one in self.outcomes.values() if not (one.result.passed or one.known)]

    @property
    def status(self) -> int:
        """A proven fault outranks whatever else could not be checked."""
        if any(outcome.result.faulty for outcome in self.failures):
            return FAULTY
        return UNCHECKED if self.failures or self.errors else PASSED

    @property
    def compared(self) -> list[Result]:
        """The results in which the file's outputs met those of a golden or of its model."""
        results = (
            one.result for check, one in self.outcomes.items() if check.runs and check.sample
        )
        return [result for result in results if result.passed or result.measurements]

    @property
    def level(self) -> Level:
        """How the numbers were checked; loading and generated inputs do not count."""
        levels = [result.level or Level.STATIC for result in self.compared]
        return min(levels, key=lambda level: level.strength, default=Level.STATIC)


def verdicts(entries: Sequence[Entry], checker: Checker) -> Iterator[Verdict]:
    for checks in by_file(entries).values():
        with closing(checker):
            for entry, own in groupby(checks, key=lambda check: check.entry):
                yield _verdict(entry, list(own), checker)


def _verdict(entry: Entry, checks: Sequence[Check], checker: Checker) -> Verdict:
    verdict = Verdict(entry)
    try:
        checker.prepare(entry)
    except EdgeError as error:
        return Verdict(entry, errors={str(error): error})
    for check in checks:
        try:
            verdict.outcomes[check] = checker.run(check)
        except EdgeError as error:
            verdict.errors[str(error)] = error
    return verdict


def worst(statuses: Sequence[int]) -> int:
    return FAULTY if FAULTY in statuses else max(statuses)
