"""Carries results from a test to its report, which xdist takes to the controlling process."""

from typing import Any

import msgspec
import pytest

from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.conformance import evidence
from pytest_edgeconform.names import harmless, remember, remembered
from pytest_edgeconform.report.run import Outcome, Record
from pytest_edgeconform.session import SENT
from pytest_edgeconform.session.settings import options_of

#: Each test's place in the collection, which is the same in every process of a run.
_ORDER: pytest.StashKey[dict[pytest.Item, int]] = pytest.StashKey()


def sent(item: pytest.Item) -> dict[str, Any]:
    """What goes with the item's next report. It may hold only what xdist can send."""
    if _ORDER not in item.config.stash:
        item.config.stash[_ORDER] = {one: place for place, one in enumerate(item.session.items)}
    return item.stash.setdefault(SENT, {"order": item.config.stash[_ORDER].get(item, 0)})


def record(item: pytest.Item, result: Result, ending: Outcome | None = None) -> None:
    """Add a result to the summary and the reports, and its measurements to JUnit's properties.

    It is shown as its test ends, unless it has an ``ending`` of its own.
    """
    sent(item).setdefault("endings", []).append(ending and str(ending))
    sent(item).setdefault("results", []).append(msgspec.to_builtins(result))
    sent(item)["names"] = remembered()
    for field in ("subject", "backend", "check", "case", "level", "adapter"):
        if value := getattr(result, field):
            item.user_properties.append((f"edge.{field}", harmless(str(value))))
    for measured in result.measurements:
        name = ".".join(filter(None, ("edge", measured.output, measured.metric, measured.against)))
        item.user_properties.append((harmless(name.replace(" ", "_")), measured.value))


def require(item: pytest.Item, result: Result) -> None:
    """Record a result, and fail the test unless it passed at the level that the run asks for."""
    if result.measurements and result.level:
        result.findings += evidence.shortfall(options_of(item.config).require, result.level)
    record(item, result)
    if not result.passed:
        pytest.fail(result.describe(), pytrace=False)


def outcome_of(report: pytest.TestReport) -> Outcome:
    if report.failed:
        return Outcome.FAILED
    if report.skipped:
        return Outcome.KNOWN_FAILURE if hasattr(report, "wasxfail") else Outcome.NOT_RUN
    return Outcome.PASSED


def records_of(report: pytest.TestReport, message: dict[str, Any]) -> list[Record]:
    for name in message.get("names", ()):
        remember(name)
    results = msgspec.convert(message.get("results", []), list[Result])
    endings = [Outcome(own or outcome_of(report)) for own in message.get("endings", [])]
    return [Record(*pair, report.nodeid) for pair in zip(results, endings, strict=True)]
