"""Settles each test's report: one message for one cause, and strict known failures."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import pytest

from pytest_edgeconform.checks.findings import Finding, Kind, Refused, Result
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.recipes.recipe import KnownFailure
from pytest_edgeconform.recipes.steps import Blocked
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
        if isinstance(error, Blocked) and options_of(item.config).require not in (None, "static"):
            known = []  # Its numbers were not checked at all, whatever the excuse.
        text = report.longreprtext
        repeated = error is not None and self._failed.get(error, item.nodeid) != item.nodeid
        results = message.get("results", [])
        if report.failed and (match := next((k for k in known if _fits(k, text, results)), None)):
            report.outcome, report.wasxfail = "skipped", match.reason
        elif report.failed and repeated:
            reason = "Skipped: not checked, because an earlier step failed"
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, reason)
        elif report.failed and error is not None:
            self._failed[error] = item.nodeid
        elif report.passed and known:
            report.outcome = "failed"
            report.longrepr = f"this known failure now passes; remove it: {known[0].reason}"
        if "results" not in message and not (is_release and report.passed):
            record(item, _result(case, check, error, report, text))


def _known(case: Case, check: str) -> list[KnownFailure]:
    return [
        known
        for known in case.variant.recipe.known_failures
        if known.backend == case.variant.backend.name
        and check in known.checks
        and (known.program in (None, case.program) or not case.program)
        and known.precision in (None, case.precision)
        and (not known.samples or case.sample in known.samples)
    ]


def _fits(known: KnownFailure, text: str, sent_results: list[Any]) -> bool:
    if known.max_error is not None:
        results = msgspec.convert(sent_results, list[Result])
        faults = {f.rule for r in results for f in r.findings if f.kind is not Kind.CAUSE}
        errors = [m.value for r in results for m in r.measurements if m.metric == "error"]
        small = all(error is not None and error <= known.max_error for error in errors)
        if faults != {"compare.values"} or not errors or not small:
            return False
    return bool(re.search(known.match, text))


def _result(
    case: Case, check: str, error: BaseException | None, report: pytest.TestReport, text: str
) -> Result:
    """The result of a test that recorded none: a custom test, or one that an error ended."""
    variant = case.variant
    subject = variant.subject(variant.program(case.program) if case.program else None)
    result = Result(check, subject, variant.backend.name, case=", ".join(case.label))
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
