"""``edgeconform check``: the verdict on model files, or on all that gate files name."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pytest_edgeconform import progress
from pytest_edgeconform.checks.findings import Finding, Result, grouped
from pytest_edgeconform.cli.output import (
    CONFORMS,
    FAULTY,
    UNCHECKED,
    aside,
    complain,
    say,
    say_json,
)
from pytest_edgeconform.cli.requests import entries_for
from pytest_edgeconform.cli.verdicts import Verdict, verdicts, worst
from pytest_edgeconform.gate.checker import Checker, Outcome

FORMAT_VERSION = 1

_WORDS = {CONFORMS: "conforms", FAULTY: "does not conform", UNCHECKED: "could not be checked"}


def run(args: Namespace) -> int:
    entries = entries_for(args)
    checker = Checker(update=args.update, reproducer=args.reproducer)
    reached = []
    with progress.listening(aside):
        for verdict in verdicts(entries, checker):
            reached.append(verdict)
            if not args.json:
                show(verdict)
            for message in verdict.errors:
                complain(message)
    statuses = [verdict.status for verdict in reached]
    status = worst(statuses)
    if args.report or args.markdown:
        from pytest_edgeconform.cli.reports import write

        status = worst([status, write(reached, args.report, args.markdown)])
    if args.json:
        artifacts = [_as_json(verdict) for verdict in reached]
        say_json({"format_version": FORMAT_VERSION, "status": status, "artifacts": artifacts})
    elif len(reached) > 1:
        say(
            ", ".join(f"{word}: {statuses.count(s)}" for s, word in _WORDS.items() if s in statuses)
        )
    return status


def show(verdict: Verdict) -> None:
    """Print one line for each check, then each fault once. Bad input has only its error."""
    if not verdict.outcomes:
        return
    entry = verdict.entry
    known = " apart from its known failures" * any(o.known for o in verdict.outcomes.values())
    known = known if verdict.status == CONFORMS else ""
    say(f"{entry.name} {_WORDS[verdict.status]} on {entry.backend.name}{known}")
    width = max(len(check.id) for check in verdict.outcomes)
    for check, outcome in verdict.outcomes.items():
        result = outcome.result
        facts = [f"{_state(outcome):10}", check.id.ljust(width), f"{result.level or '':9}"]
        say("  ".join(["", *facts, "; ".join(_remarks(outcome))]).rstrip())
        for note in result.notes if result.passed else ():
            say(f"      note: {note}")
    if note := _limits(verdict):
        say(f"  note: {note}")
    shown: set[Finding] = set()
    for outcome in verdict.failures:
        if not shown.issuperset(outcome.result.findings):
            shown.update(outcome.result.findings)
            say(f"\n{outcome.result.describe()}")
    if shown:
        say()


def _state(outcome: Outcome) -> str:
    if outcome.known:
        return "known"
    return (
        "passed" if outcome.result.passed else "FAILED" if outcome.result.faulty else "UNVERIFIED"
    )


def _remarks(outcome: Outcome) -> Iterator[str]:
    result = outcome.result
    if errors := [
        m.value for m in result.measurements if m.metric == "error" and m.value is not None
    ]:
        yield f"error {max(errors):.2g}"
    if not result.passed:
        yield ", ".join(dict.fromkeys(finding.rule for finding in result.findings))
    elif result.adapter and result.check in ("rules", "load"):
        yield result.adapter
    if outcome.known:
        yield outcome.known


def _limits(verdict: Verdict) -> str:
    """What a pass does not cover."""
    if verdict.entry.static:
        return "a static check: the file was not loaded, and its numbers were not checked"
    return "" if verdict.entry.goldens else "with no golden, its numbers were not checked"


def _as_json(verdict: Verdict) -> dict[str, Any]:
    return {
        "path": verdict.entry.path,
        "backend": verdict.entry.backend.name,
        "status": verdict.status,
        "level": verdict.level,
        "note": _limits(verdict),
        "errors": list(verdict.errors),
        "checks": [
            {"id": check.id, "outcome": _state(outcome).lower(), "known": outcome.known}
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
