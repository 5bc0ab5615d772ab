"""Known failures: faults that are accepted for a reason, within a ceiling, until they are gone."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_edgeconform.checks.findings import Finding, Kind, Result
from pytest_edgeconform.conformance import evidence
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.versions import matches, parse

#: The ceiling where none is stated. An output of all zeros has an error of 1, so a file that comes
#: this near has nothing left of the right answer.
DEFAULT_CEILING = 0.9
_PART_SLACK = 5
_VALUES = "compare.values"


@dataclass(frozen=True)
class KnownFailure:
    """A fault that is expected, and accepted for ``reason``. A check that then passes fails.

    It holds on ``backend``, in the ``checks`` that it names, and only for a failure whose message
    has the regular expression ``match``. ``program``, ``precision`` and ``samples`` narrow where.
    """

    backend: str
    checks: Sequence[str]
    match: str
    reason: str
    program: str | None = None
    precision: str | None = None
    samples: Sequence[str] = ()
    #: Excuse only values that differ, and only while no output's ``error`` is above this.
    #: Without it, values that differ are excused while their ``error`` is below 0.9.
    max_error: float | None = None
    #: Excuse only the findings of this rule whose own message has ``match``. One that is about
    #: an op is excused only if ``op`` names it.
    rule: str = ""
    op: str = ""
    #: The most places that it covers, so that the same fault in a new place fails.
    count: int | None = None
    #: The versions of the runtime that have the fault, such as ``["2.3"]``. Default: every one.
    versions: Sequence[str] = ()

    def __post_init__(self) -> None:
        try:
            for version in self.versions:
                parse(version)
        except TypeError, ValueError:
            raise UsageError(
                f'the versions of {self} must be a list such as ["2.3"], got {self.versions!r}'
            ) from None
        if not self.reason.strip():
            raise UsageError(f"the known failure {self.rule or self.match} needs a reason")
        if self.max_error is not None and not 0 < self.max_error < math.inf:
            raise UsageError(f"max_error must be a number above 0, got {self.max_error}")
        if self.max_error is not None and self.rule not in ("", _VALUES):
            raise UsageError(f"max_error bounds {_VALUES}, and would do nothing for {self.rule}")

    def expected_in(
        self, backend: str, check: str, precision: str, sample: str, program: str = ""
    ) -> bool:
        return (
            self.backend == backend
            and check in self.checks
            and (self.program in (None, program) or not program)
            and self.precision in (None, precision)
            and (not self.samples or sample in self.samples)
        )

    def holds_on(self, version: str) -> bool:
        return not self.versions or any(matches(version, parse(one)) for one in self.versions)

    def covered(self, faults: Sequence[Finding], text: str) -> list[Finding]:
        """Those of a failure's ``faults`` that this is about. ``text`` is its whole message."""
        if self.rule:
            own = [f for f in faults if (f.rule, f.op.lower()) == (self.rule, self.op.lower())]
            return [finding for finding in own if re.search(self.match, finding.message)]
        if not re.search(self.match, text):
            return []
        # A match in a fault's own message is about that fault. One in a cause is about them all,
        # though nothing that rounds or overflows can change a shape.
        own = [f for f in faults if re.search(self.match, "\n".join(f.lines()))]
        about = own or [f for f in faults if f.rule not in ("compare.form", "compare.outputs")]
        if self.max_error is not None:
            return [finding for finding in about if finding.rule == _VALUES]
        return [finding for finding in about if finding.rule != evidence.RULE]

    def __str__(self) -> str:
        about = f" {self.rule}" * bool(self.rule) + f" of {self.op}" * bool(self.op)
        return f"the known failure{about}"


@dataclass
class Account:
    """A result's faults, set against the known failures."""

    #: The faults that nothing excuses.
    new: list[Finding]
    #: Known failures that have grown, or are gone.
    stale: list[Finding] = field(default_factory=list)
    #: Why the other faults are accepted.
    reasons: list[str] = field(default_factory=list)

    @property
    def clear(self) -> bool:
        return not self.new and not self.stale


def account(
    result: Result,
    expected: Sequence[KnownFailure],
    allowed: Sequence[KnownFailure] = (),
    text: str = "",
) -> Account:
    """Set a result against the failures that must show in it, and those that only may.

    ``text`` is the failure's message, where that is more than the result's own.
    """
    faults = [finding for finding in result.findings if finding.kind is not Kind.CAUSE]
    found = Account(list(faults))
    for known in (*expected, *allowed):
        covered = known.covered(faults, text or result.describe())
        if covered and (growth := _growth(known, covered, result)):
            found.stale.append(growth)
        elif covered:
            found.new = [finding for finding in found.new if finding not in covered]
            found.reasons += [known.reason] * (known.reason not in found.reasons)
        elif known in expected and (known.rule or not faults):
            found.stale.append(_gone(known, faults))
    return found


def worst_error(result: Result) -> float | None:
    """The figure that a ceiling is held against; ``None`` where no ``error`` was measured.

    Large values can hide a fault from ``error`` here as anywhere, so an output's worst part counts
    too: in full where it alone failed, and otherwise with the slack that its default limit has.
    """
    off = {m.output for m in result.measurements if m.metric == "error" and not m.passed}
    figures = [
        (math.inf if m.value is None else m.value)
        / (_PART_SLACK if m.metric == "part_error" and m.output in off else 1)
        for m in result.measurements
        if m.metric == "error" or (m.metric == "part_error" and not m.passed)
    ]
    return max(figures, default=None)


def _growth(known: KnownFailure, covered: Sequence[Finding], result: Result) -> Finding | None:
    count, error = sum(len(finding.nodes) or 1 for finding in covered), worst_error(result)
    remedy = ""
    if known.count is not None and count > known.count:
        message = f"was recorded in {known.count} places, and is now in {count}"
    elif all(finding.rule != _VALUES for finding in covered):
        return None
    elif known.max_error is None:
        if error is None or error < DEFAULT_CEILING:
            return None
        message = f"states no max_error, and an error of {error:.3g} is hardly better than zeros"
        remedy = "mend the file, or if it is known to be this wrong, state a max_error"
    elif error is None:
        message = "has a max_error, and these outputs have no error to hold against it"
    elif error > known.max_error:
        message = f"allows an error of {known.max_error:g}, and the error is {error:.3g}"
    else:
        return None
    return Finding(Kind.POLICY, "gate.known-failure-grew", f"{known} {message}", remedy)


def _gone(known: KnownFailure, faults: Sequence[Finding]) -> Finding:
    message = f"{known} ({known.reason}) no longer occurs"
    if found := sorted({f"{f.rule} of {f.op}" if f.op else f.rule for f in faults}):
        remedy = f"remove it, or correct its rule and op: this check found {', '.join(found)}"
    else:
        remedy = "the check now passes, so remove it from known_failures"
    return Finding(Kind.POLICY, "gate.known-failure-gone", message, remedy)
