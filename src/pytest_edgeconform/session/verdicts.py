"""Settles each test's report: one message for one cause, and strict known failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import msgspec
import pytest

from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused, Result
from pytest_edgeconform.conformance import evidence
from pytest_edgeconform.conformance.known import Account, KnownFailure, account
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.recipes.steps import Blocked, result_for
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.releases.manifest import declared
from pytest_edgeconform.session.cases import Case
from pytest_edgeconform.session.results import record, sent
from pytest_edgeconform.session.settings import options_of

#: The step that a passing check shows to work, where the step has no test of its own.
_STEPS = {"exported": "export", "contract": "lower"}


@contextmanager
def message_alone(call: pytest.CallInfo[None]) -> Iterator[None]:
    """Keep pytest from formatting the traceback of one of our errors, which takes seconds."""
    raised = call.excinfo
    if raised and isinstance(raised.value, EdgeError):
        try:
            pytest.fail(str(raised.value), pytrace=False)
        except pytest.fail.Exception as failure:
            failure.__suppress_context__ = True
            call.excinfo = pytest.ExceptionInfo.from_exception(failure)
    try:
        yield
    finally:
        call.excinfo = raised


class Verdicts:
    def __init__(self) -> None:
        #: The errors that have failed a test, each with that test. A build raises a step's error
        #: again, as the same object, in every test that needs the step.
        self._failed: dict[BaseException, str] = {}
        self._introductions: dict[Variant, dict[str, Any]] = {}
        #: The results that have failed the tests of each variant. No known failure is one.
        self.failures: dict[Variant, list[Result]] = {}

    def introduce(self, variant: Variant) -> None:
        """Describe a variant for its first report. This raises if one of its choices is wrong."""
        self._introductions[variant] = declared(variant) | {"recorded": variant.recorded}

    def conclude(
        self,
        item: pytest.Item,
        case: Case,
        call: pytest.CallInfo[None],
        report: pytest.TestReport,
        is_release: bool,
    ) -> None:
        message, variant = sent(item), case.variant
        if variant in self._introductions:
            message["variant"] = self._introductions.pop(variant)
        if report.passed and call.when != "call":
            return
        error = call.excinfo.value if call.excinfo else None
        check = getattr(item, "originalname", item.name).removeprefix("test_")
        known = _known(case, error.result.check if isinstance(error, Blocked) else check)
        if report.passed and check in _STEPS:
            known += _known(case, _STEPS[check])
        text = report.longreprtext
        own = _result(case, check, error, report, text)
        found = account(_deciding(item, own, error), known, text=text) if known else Account([])
        repeated = error is not None and self._failed.get(error, item.nodeid) != item.nodeid
        if report.failed and found.reasons and found.clear:
            report.outcome, report.wasxfail = "skipped", "; ".join(found.reasons)
        elif report.failed and repeated:
            reason = "Skipped: not checked, because an earlier step failed"
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, reason)
        elif found.stale and not report.skipped:
            lines = [line for finding in found.stale for line in finding.lines()]
            report.outcome, report.longrepr = "failed", "\n".join([text, *lines]).strip()
        if report.failed and error is not None:
            self._failed[error] = item.nodeid
        if report.failed:
            self.failures.setdefault(variant, []).append(_deciding(item, own, error))
        if "results" not in message and not (is_release and report.passed):
            record(item, own)


def _known(case: Case, check: str) -> list[KnownFailure]:
    where = case.variant.backend.name, check, case.precision, case.sample, case.program
    listed = case.variant.recipe.known_failures
    return [k for k in listed if k.expected_in(*where) and k.holds_on(case.variant.version)]


def _deciding(item: pytest.Item, own: Result, error: BaseException | None) -> Result:
    """The result that ended a test: the last that it recorded if that failed, or else ``own``."""
    recorded = msgspec.convert(sent(item).get("results", [])[-1:], list[Result])
    if recorded and not recorded[0].passed:
        return recorded[0]
    if isinstance(error, Blocked):  # Its numbers were not checked at all, whatever the excuse.
        shortfall = evidence.shortfall(options_of(item.config).require, Level.STATIC)
        return replace(own, findings=own.findings + shortfall)
    return own


def _result(
    case: Case, check: str, error: BaseException | None, report: pytest.TestReport, text: str
) -> Result:
    """The result of a test that recorded none: a custom test, or one that an error ended."""
    variant = case.variant
    result = result_for(variant, check, case.program, ", ".join(case.label))
    if report.skipped and not hasattr(report, "wasxfail"):
        result.findings.append(Finding(Kind.UNVERIFIED, "test.skipped", "the test was skipped"))
    elif isinstance(error, Blocked):
        result.findings += error.result.findings
    elif isinstance(error, Refused):
        result.findings += error.findings
    elif isinstance(error, EdgeError):
        result.findings.append(Finding(Kind.UNVERIFIED, "test.error", text))
    elif error is not None:
        result.findings.append(
            Finding(Kind.MISMATCH, "test.failed", f"{type(error).__name__}: {error}")
        )
    return result
