"""The verdicts of ``edgeconform check`` as the reports that a pytest run writes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_edgeconform.cli.output import CONFORMS, UNCHECKED, complain
from pytest_edgeconform.gate.checker import unchecked
from pytest_edgeconform.gate.verdicts import Verdict
from pytest_edgeconform.report.files import write_reports
from pytest_edgeconform.report.run import Outcome, Record, Run


def write(verdicts: Sequence[Verdict], html: Path | None, markdown: Path | None) -> int:
    """Returns the exit status that writing them calls for."""
    run = Run([record for verdict in verdicts for record in _records(verdict)])
    problems = write_reports(run, html, markdown)
    for problem in problems:
        complain(problem)
    return UNCHECKED if problems else CONFORMS


def _records(verdict: Verdict) -> Iterator[Record]:
    yield from (Record(one.result, one.ending) for one in verdict.outcomes.values())
    for cause in verdict.errors:
        yield Record(unchecked(verdict.entry, "check", cause), Outcome.FAILED)
