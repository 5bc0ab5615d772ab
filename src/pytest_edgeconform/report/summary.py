"""A run's records, grouped in the ways that the terminal, Markdown and HTML reports share."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_edgeconform.checks.findings import Kind, Level, Measurement
from pytest_edgeconform.report import text
from pytest_edgeconform.report.run import Outcome, Record, Run

#: A subject, and a backend with its version.
Pair = tuple[str, str]

#: Up to this many pairs of a file and a backend, each check with numbers has a line of its own.
_FEW = 4
#: More files than this that pass the same checks at the same levels are shown as one.
_MANY = 8


def group[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In the order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def budget_used(measured: Measurement) -> float | None:
    """The share of its limit that a measurement takes up, so that unlike metrics can be ranked."""
    value, limit = measured.value, measured.limit
    if limit is None:
        return None
    if value is None:
        return 0.0 if measured.passed else math.inf
    if not measured.higher_is_better:
        used, allowed = value, limit
    elif measured.metric == "sqnr":
        used, allowed = 10 ** min((limit - value) / 20, 300), 1.0
    elif limit <= 1:
        used, allowed = 1 - value, 1 - limit
    else:
        used, allowed = limit, value
    share = max(used, 0) / allowed if allowed > 0 else math.inf if used > 0 else 0.0
    # A user's own metric may have any range; its verdict is what counts.
    return min(share, 1.0) if measured.passed else max(share, 1.0)


def severity(measured: Measurement) -> tuple[bool, bool, float]:
    """Sorts measurements with the worst last."""
    used = budget_used(measured)
    if used is not None:
        return not measured.passed, True, used
    if measured.value is None:
        return False, False, math.inf
    return False, False, -measured.value if measured.higher_is_better else measured.value


@dataclass(frozen=True)
class Cell:
    """Records that are shown as one, which is never better than the worst of them."""

    records: list[Record]

    @cached_property
    def outcome(self) -> Outcome:
        found = {record.outcome for record in self.records}
        return next(outcome for outcome in Outcome if outcome in found)

    @cached_property
    def level(self) -> Level | None:
        found = {record.result.level for record in self.records}
        return next((level for level in Level if level in found), None)

    @cached_property
    def worst(self) -> Measurement | None:
        measured = (m for record in self.deciding for m in record.result.measurements)
        return max(measured, key=severity, default=None)

    @property
    def checks(self) -> str:
        """The checks; or the one check, with how many of its cases ended this way."""
        names = list(dict.fromkeys(record.result.check for record in self.records))
        if len(names) > 1 or len(self.records) == 1:
            return ", ".join(names)
        alike, cases = len(self.deciding), len(self.records)
        return f"{names[0]}, " + (f"{cases} cases" if alike == cases else f"{alike} of {cases}")

    @property
    def deciding(self) -> list[Record]:
        return [record for record in self.records if record.outcome is self.outcome]

    @property
    def detail(self) -> str:
        """The worst error; or the broken rules, where numbers are not what went wrong."""
        worst = self.worst
        if worst and (self.outcome is Outcome.PASSED or not worst.passed):
            return text.against_limit(worst)
        findings = (f for record in self.deciding for f in record.result.findings)
        return text.some((f.rule for f in findings if f.kind is not Kind.CAUSE), 2)


@dataclass(frozen=True)
class Block:
    """The lines of one file on one backend, or of many files that passed alike."""

    subject: str
    backend: str
    cells: list[Cell]


@dataclass(frozen=True)
class Remark:
    """Something that the outcomes do not say."""

    about: str
    text: str


class Summary:
    def __init__(self, run: Run) -> None:
        self.run = run
        #: By pair, and then by check.
        self.matrix: dict[Pair, dict[str, Cell]] = {
            pair: {
                check: Cell(cases)
                for check, cases in group(records, lambda record: record.result.check).items()
            }
            for pair, records in group(
                run.records, lambda record: (record.result.subject, record.result.target)
            ).items()
        }

    @property
    def totals(self) -> dict[Outcome, int]:
        counts = Counter(record.outcome for record in self.run.records)
        return {outcome: counts[outcome] for outcome in Outcome if counts[outcome]}

    @property
    def headline(self) -> str:
        parts = [
            text.counted(count, outcome)
            if outcome is Outcome.KNOWN_FAILURE
            else f"{count} {outcome}"
            for outcome, count in self.totals.items()
        ]
        return ", ".join(parts) or "no checks ran"

    def ended(self, outcome: Outcome) -> list[Record]:
        return [record for record in self.run.records if record.outcome is outcome]

    def blocks(self) -> Iterator[Block]:
        """The matrix for a reader who cannot scroll sideways: the larger, the more is merged."""
        detailed = len(self.matrix) <= _FEW
        for pairs in group(self.matrix, self._likeness).values():
            if len(pairs) > _MANY:
                cells = [cell for pair in pairs for cell in self.matrix[pair].values()]
                yield Block(f"{len(pairs)} files", pairs[0][1], _merged(cells, detailed=False))
            else:
                for pair in pairs:
                    yield Block(*pair, _merged(self.matrix[pair].values(), detailed=detailed))

    def _likeness(self, pair: Pair) -> Hashable:
        cells = self.matrix[pair]
        if any(cell.outcome is not Outcome.PASSED for cell in cells.values()):
            return pair
        return pair[1], frozenset((check, cell.level) for check, cell in cells.items())

    @property
    def adapters(self) -> list[Remark]:
        """What gave the verdicts on each backend, at each level."""
        results = (record.result for record in self.run.records if record.result.adapter)
        return [
            Remark(f"{backend}, {level}" if level else backend, adapter)
            for backend, own in group(results, lambda result: result.target).items()
            for level, adapter in dict.fromkeys((r.level, r.adapter) for r in own)
        ]

    @property
    def caveats(self) -> list[Remark]:
        """What a pass of each variant does not show."""
        stated = ((caveat, v) for v in self.run.variants for caveat in _caveats(v))
        alike = group(stated, lambda pair: (pair[1]["suite"], pair[1]["variant"], pair[0]))
        return [
            Remark(f"{suite} ({name}) on {', '.join(v['backend'] for _, v in pairs)}", caveat)
            for (suite, name, caveat), pairs in alike.items()
        ]

    @property
    def notes(self) -> list[Remark]:
        """Each note of the results that did not fail, once. A failure prints its own."""
        noted = (
            (note, record.result)
            for record in self.run.records
            if record.outcome is not Outcome.FAILED
            for note in record.result.notes
        )
        remarks = []
        for (check, note), pairs in group(noted, lambda pair: (pair[1].check, pair[0])).items():
            subjects = text.some((result.subject for _, result in pairs), 2)
            backends = text.some((result.target for _, result in pairs), _MANY)
            cases = text.some((result.case for _, result in pairs), _MANY)
            about = f"{subjects} on {backends}, {check}" + (cases and f" ({cases})")
            remarks.append(Remark(about, note))
        return remarks


def _merged(cells: Iterable[Cell], *, detailed: bool) -> list[Cell]:
    """One cell for the checks of one outcome and level. A check that failed stays apart."""

    def key(cell: Cell) -> Hashable:
        failed = cell.outcome in (Outcome.FAILED, Outcome.KNOWN_FAILURE)
        apart = failed or (detailed and cell.worst is not None)
        return cell.outcome, cell.level, cell.records[0].result.check if apart else ""

    return [
        Cell([record for cell in alike for record in cell.records])
        for alike in group(cells, key).values()
    ]


def _caveats(variant: dict[str, Any]) -> list[str]:
    unrecorded = "no recorded baseline, so no stored manifest or golden was checked"
    return [*variant["caveats"], *([] if variant["recorded"] else [unrecorded])]


def failure_text(record: Record) -> str:
    """A test can also fail after its result passed, as on an assertion of its own."""
    result = record.result
    if not result.passed:
        return result.describe()
    return f"{result.subject} on {result.target}: see pytest's output for this test"
