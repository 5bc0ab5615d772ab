"""Known failures: faults that a gate file accepts for a reason, until they are gone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_edgeconform.checks.findings import Finding, Kind, Level, Result

if TYPE_CHECKING:
    from pytest_edgeconform.gate.plan import Check


@dataclass(frozen=True)
class KnownFailure:
    """One rule, failing in one check. A finding about an op is covered only if ``op`` names it."""

    check: str
    rule: str
    reason: str
    op: str = ""
    #: The most findings that it covers, so that the same fault in a new place fails.
    count: int | None = None
    #: Text that the finding's message must hold.
    match: str = ""
    precision: str = ""
    golden: str = ""

    def expected_in(self, check: Check) -> bool:
        return (
            self.check == check.name
            and self.precision in ("", check.precision)
            and self.golden in ("", check.golden)
        )

    def shows_in(self, check: Check) -> bool:
        """A file that does not load fails in the same way wherever it is run."""
        follows = self.check == "load" and self.precision in ("", check.precision)
        return self.expected_in(check) or (follows and check.runs)

    def covers(self, finding: Finding) -> bool:
        return (
            self.rule == finding.rule
            and self.op.lower() == finding.op.lower()
            and self.match in finding.message
        )


def account(check: Check, result: Result) -> tuple[list[Finding], list[Finding], list[str]]:
    """The findings that are new, those about the list itself, and the reasons for the rest."""
    new = [finding for finding in result.findings if finding.kind is not Kind.CAUSE]
    faults, stale, reasons = list(new), [], []
    for known in check.entry.known:
        if not known.shows_in(check):
            continue
        covered = [finding for finding in faults if known.covers(finding)]
        label = f"the known failure {known.rule}" + (f" of {known.op}" if known.op else "")
        count = sum(len(finding.nodes) or 1 for finding in covered)
        if known.count is not None and count > known.count:
            message = f"{label} was recorded in {known.count} places, and is now in {count}"
            stale.append(Finding(Kind.POLICY, "gate.known-failure-grew", message))
        elif covered:
            new = [finding for finding in new if not known.covers(finding)]
            reasons.append(known.reason)
        elif known.expected_in(check) and _would_show(known, check, result):
            stale.append(_gone(known, label, faults))
    return new, stale, list(dict.fromkeys(reasons))


def _would_show(known: KnownFailure, check: Check, result: Result) -> bool:
    """One gate file serves machines with the runtime and without, and neither may call stale
    what only the other can see."""
    not_run = check.runs and result.level is Level.STATIC
    return not not_run and known.rule not in result.details.get("settled", ())


def _gone(known: KnownFailure, label: str, faults: Sequence[Finding]) -> Finding:
    message = f"{label} ({known.reason}) no longer occurs"
    remedy = "remove it from known_failures"
    if found := sorted({f"{f.rule} of {f.op}" if f.op else f.rule for f in faults}):
        remedy += f", or correct its rule and op: this check found {', '.join(found)}"
    return Finding(Kind.POLICY, "gate.known-failure-gone", message, remedy)
