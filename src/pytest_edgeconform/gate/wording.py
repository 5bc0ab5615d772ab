"""A verdict in words. Only numbers that were compared with a reference are said to conform."""

from collections.abc import Iterator

from pytest_edgeconform.checks.findings import Finding, Level
from pytest_edgeconform.gate.checker import Outcome
from pytest_edgeconform.gate.verdicts import FAULTY, PASSED, UNCHECKED, Verdict

_FAILURES = {FAULTY: "does not conform", UNCHECKED: "could not be checked"}


def in_short(verdict: Verdict) -> str:
    if verdict.status != PASSED:
        return _FAILURES[verdict.status]
    return "conforms" if verdict.compared else "passes with no reference"


def headline(verdict: Verdict) -> str:
    version, runtime = verdict.entry.version, verdict.entry.backend.runtime
    named = version and f" ({runtime.title if runtime else 'version'} {version})"
    return _statement(verdict) + named


def _statement(verdict: Verdict) -> str:
    entry = verdict.entry
    if verdict.status != PASSED:
        return f"{entry.name} {in_short(verdict)} on {entry.backend.name}"
    known = " apart from its known failures" * any(o.known for o in verdict.outcomes.values())
    if verdict.compared:
        method = f"its method {entry.method} was " if entry.method else ""
        basis = f"{method}compared with {_references(verdict)} at level {verdict.level}"
        return f"{entry.name} conforms on {entry.backend.name}{known}: {basis}"
    passes = "passes the static checks" if entry.static else "passes"
    return f"{entry.name} {passes} on {entry.backend.name}{known}: {limits(verdict)}"


def limits(verdict: Verdict) -> str:
    """What a pass does not cover, where no reference was compared."""
    if verdict.compared or (verdict.entry.samples and verdict.status != PASSED):
        return ""
    generated = [one.result for check, one in verdict.outcomes.items() if check.name == "generated"]
    if any(result.measurements for result in generated):
        return (
            "it was held against plain CPU kernels on generated inputs; "
            "with no golden, its numbers were not checked against its model"
        )
    if all(result.level in (None, Level.STATIC) for result in generated):
        return "the file was not loaded, and its numbers were not checked"
    return "with no golden, its numbers were not checked"


def _references(verdict: Verdict) -> str:
    entry = verdict.entry
    counts = {"golden": len(entry.goldens), "sample": len(entry.samples) - len(entry.goldens)}
    goldens, samples = (f"{n} {noun}{'s' * (n > 1)}" * bool(n) for noun, n in counts.items())
    return " and ".join(filter(None, (goldens, samples and f"its model on {samples}")))


def lines(verdict: Verdict) -> Iterator[str]:
    """The headline, one line for each check, and then each fault once."""
    yield headline(verdict)
    width = max((len(check.id) for check in verdict.outcomes), default=0)
    for check, outcome in verdict.outcomes.items():
        result = outcome.result
        facts = [f"{state(outcome):10}", check.id.ljust(width), f"{result.level or '':9}"]
        yield "  ".join(["", *facts, "; ".join(_remarks(outcome))]).rstrip()
        yield from (f"      note: {note}" for note in (result.notes if result.passed else ()))
    shown: set[Finding] = set()
    for outcome in verdict.failures:
        if not shown.issuperset(outcome.result.findings):
            shown.update(outcome.result.findings)
            yield f"\n{outcome.result.describe()}"
    if shown:
        yield ""


def state(outcome: Outcome) -> str:
    if outcome.known:
        return "known"
    if outcome.result.passed:
        return "passed"
    return "FAILED" if outcome.result.faulty else "UNVERIFIED"


def _remarks(outcome: Outcome) -> Iterator[str]:
    result = outcome.result
    errors = [m.value for m in result.measurements if m.metric == "error" and m.value is not None]
    if errors:
        yield f"error {max(errors):.2g}"
    if not result.passed:
        yield ", ".join(dict.fromkeys(finding.rule for finding in result.findings))
    elif result.adapter and result.check in ("rules", "load"):
        yield result.adapter
    if outcome.known:
        yield outcome.known
