"""``edgeconform check``: the verdict on model files, or on all that gate files name."""

from argparse import Namespace
from collections import Counter
from dataclasses import asdict
from typing import Any

from pytest_edgeconform import progress
from pytest_edgeconform.checks.findings import Result, grouped
from pytest_edgeconform.cli.output import (
    aside,
    complain,
    say,
    say_json,
)
from pytest_edgeconform.cli.requests import entries_for
from pytest_edgeconform.gate import wording
from pytest_edgeconform.gate.checker import Checker
from pytest_edgeconform.gate.verdicts import Verdict, verdicts, worst

FORMAT_VERSION = 1


def run(args: Namespace) -> int:
    entries = entries_for(args)
    reporting = bool(args.report or args.markdown)
    checker = Checker(update=args.update, reproducer=args.reproducer, cost=reporting)
    reached = []
    with progress.listening(aside):
        for verdict in verdicts(entries, checker):
            reached.append(verdict)
            if not args.json:
                show(verdict)
            for message in verdict.errors:
                complain(message)
    status = worst([verdict.status for verdict in reached])
    if reporting:
        from pytest_edgeconform.cli.reports import write

        status = worst([status, write(reached, args.report, args.markdown)])
    if args.json:
        artifacts = [_as_json(verdict) for verdict in reached]
        say_json({"format_version": FORMAT_VERSION, "status": status, "artifacts": artifacts})
    elif len(reached) > 1:
        totals = Counter(wording.in_short(one) for one in sorted(reached, key=lambda v: v.status))
        say(", ".join(f"{words}: {count}" for words, count in totals.items()))
    return status


def show(verdict: Verdict) -> None:
    """Bad input has only its error, and so prints nothing here."""
    for line in wording.lines(verdict) if verdict.outcomes else ():
        say(line)


def _as_json(verdict: Verdict) -> dict[str, Any]:
    return {
        "path": verdict.entry.path,
        "backend": verdict.entry.backend.name,
        "version": verdict.entry.version,
        "status": verdict.status,
        "level": verdict.level,
        "note": wording.limits(verdict),
        "errors": list(verdict.errors),
        "checks": [
            {"id": check.id, "outcome": wording.state(outcome).lower(), "known": outcome.known}
            | _result_as_json(outcome.result)
            for check, outcome in verdict.outcomes.items()
        ],
    }


def _result_as_json(result: Result) -> dict[str, Any]:
    return {
        "check": result.check,
        "level": result.level,
        "adapter": result.adapter,
        "findings": [asdict(finding) for finding in grouped(result.findings)],
        "measurements": [asdict(measurement) for measurement in result.measurements],
        "notes": result.notes,
        "details": result.details,
    }
