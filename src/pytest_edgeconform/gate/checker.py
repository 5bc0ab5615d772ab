"""Runs the checks of one model file, for pytest, the command and the assertion alike."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_edgeconform import progress
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.checks.contract import method_findings
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Result
from pytest_edgeconform.conformance import evidence
from pytest_edgeconform.conformance.known import Account, account
from pytest_edgeconform.errors import EdgeError, Unavailable
from pytest_edgeconform.formats import reader
from pytest_edgeconform.gate.entry import Entry
from pytest_edgeconform.gate.plan import Check
from pytest_edgeconform.report import run

if TYPE_CHECKING:
    from pytest_edgeconform.conformance.judge import Judge
    from pytest_edgeconform.gate.samples import Samples


@dataclass(frozen=True)
class Outcome:
    """A result, and the reasons why its findings are accepted if they all are."""

    result: Result
    known: str = ""

    @property
    def ending(self) -> run.Outcome:
        """How the reports show it."""
        failure = run.Outcome.KNOWN_FAILURE if self.known else run.Outcome.FAILED
        return run.Outcome.PASSED if self.result.passed else failure


class Checker:
    """Keeps what a file's checks share, the model and its runtimes, until ``close``."""

    def __init__(
        self, *, update: bool = False, reproducer: Path | None = None, cost: bool = False
    ) -> None:
        """With ``cost``, a file's cost is counted for a report even if it has no budget."""
        self._update, self._reproducer, self._cost = update, reproducer, cost
        self._kept: dict[Hashable, Any] = {}
        self._started = ExitStack()

    def close(self) -> None:
        kept, self._kept = self._kept, {}
        for value in kept.values():
            if isinstance(value, Artifact):
                value.close()
        self._started.close()

    def prepare(self, entry: Entry) -> None:
        """Raise now for bad input: an unreadable model, or a sample that does not fit."""
        if not entry.static:
            settings, *_ = entry.settings_by_precision().values()
            self._started.enter_context(entry.backend.starting(settings))
        artifact = self._artifact(entry)
        if entry.method is not None and entry.methods is None:
            artifact.graph(entry.method)
        if entry.samples and not entry.static:
            for precision in entry.settings_by_precision():
                self._judge(entry, precision)

    def run(self, check: Check) -> Outcome:
        """Raises an ``EdgeError`` where the check cannot be made."""
        if check.runs or check.sample:
            with progress.step(f"{check.entry.name}: {check.id}"):
                return self._outcome(check)
        return self._outcome(check)

    def _outcome(self, check: Check) -> Outcome:
        result = self._result(check)
        result.case = check.case
        # A known failure with no rule is matched against the whole message, its causes included.
        early = any(not known.rule for known in check.entry.known)
        if early:
            self._explain(check, result)
        found = _account(check, result)
        if found.clear:
            return Outcome(result, "; ".join(found.reasons))
        if found.reasons:
            result.findings = [f for f in result.findings if f in found.new or f.kind is Kind.CAUSE]
            result.notes.append(f"its known failures are left out ({'; '.join(found.reasons)})")
        if found.new and not early:
            self._explain(check, result)
        result.findings += found.stale
        if any(map(_may_be_rewritten, result.findings)):
            result.notes.append(
                f"`edgeconform port MODEL --backend {result.backend} --out DIR` exports the "
                "PyTorch model again, with the rewrites that it needs"
            )
        return Outcome(result)

    def _explain(self, check: Check, result: Result) -> None:
        if check.runs and any(finding.rule.startswith("compare.") for finding in result.findings):
            judge = self._judge(check.entry, check.precision)
            if (
                found := judge.mismatch(check.sample)
                if check.sample
                else judge.generated_mismatch()
            ):
                self._samples(check.entry).explain(found, result, self._reproducer)

    def _result(self, check: Check) -> Result:
        entry = check.entry
        artifact = self._artifact(entry, check.precision)

        def judge() -> Judge:
            return self._judge(entry, check.precision)

        match check.name:
            case "hash" | "manifest":
                return self._stored(check, artifact)
            case "contract":
                return _contract(entry, artifact)
            case "coverage":
                return artifact.check_coverage(cost=self._cost)
            case "rules":
                return artifact.check_rules(static=entry.static, matched=lambda: judge().proven())
            case "load":
                return _unless_absent(check, artifact, artifact.check_load)
            case "generated":
                return _unless_absent(check, artifact, lambda: judge().generated())
            case "golden" | "shipped":
                return judge().numbers(check.name, check.sample)
            case "repeat":
                return judge().repeat()
            case "audit":
                return judge().audit(check.sample)
            case _ if entry.static:
                shortfall = evidence.shortfall(entry.require, Level.STATIC)
                return artifact.static_result("evidence", shortfall)
            case _:
                return judge().evidence(entry.require)

    def _once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            try:
                self._kept[key] = make()
            except EdgeError as error:
                self._kept[key] = error
        if isinstance(self._kept[key], EdgeError):
            raise self._kept[key]
        value: T = self._kept[key]
        return value

    def _artifact(self, entry: Entry, precision: str = "") -> Artifact:
        """With no precision, the artifact of the entry's first."""
        model = self._once((entry.path, entry.data), lambda: reader.read(entry.path, entry.data))
        every = entry.settings_by_precision()
        precision = precision or next(iter(every))
        return self._once(
            (entry, precision),
            lambda: Artifact(
                model, entry.backend, every[precision], entry.policy, subject=entry.name
            ),
        )

    def _samples(self, entry: Entry) -> Samples:
        # Imported late, as a static check has no need of numpy.
        from pytest_edgeconform.gate.samples import Samples

        return self._once(entry, lambda: Samples(entry, self._artifact(entry)))

    def _judge(self, entry: Entry, precision: str) -> Judge:
        artifact = self._artifact(entry, precision)
        return self._once(artifact, lambda: self._samples(entry).judge(artifact))

    def _stored(self, check: Check, artifact: Artifact) -> Result:
        from pytest_edgeconform.gate import stored

        entry, model = check.entry, artifact.model
        if check.name == "hash" or entry.manifest is None:
            findings = stored.hash_findings(model, entry.hashes or {})
        else:
            if self._update:
                stored.write_manifest(model, entry.manifest)
            findings = stored.manifest_findings(model, entry.manifest)
        return artifact.static_result(check.name, list(findings))


def _may_be_rewritten(finding: Finding) -> bool:
    """Whether it names a rewrite, or is a fault of the runtime with some op."""
    faults = Kind.REFUSED, Kind.FALLBACK, Kind.WRONG
    return bool(
        finding.rewrite
        or (finding.kind in faults and (finding.op or finding.rule == "coverage.delegate"))
    )


def _account(check: Check, result: Result) -> Account:
    """One gate file serves machines with the runtime and without, so neither may call a known
    failure stale that only the other can see."""
    backend, not_run = check.entry.backend.name, check.runs and result.level is Level.STATIC
    precision = check.precision or next(iter(check.entry.settings_by_precision()))
    # A file that does not load fails in the same way wherever it is run, and a comparison in fp16
    # includes the audit.
    sources = (check.name, "load", "audit") if check.runs else (check.name,)
    expected, allowed = [], []
    for known in check.entry.known:
        if not known.holds_on(result.version):
            continue
        places = [
            name for name in sources if known.expected_in(backend, name, precision, check.sample)
        ]
        visible = not not_run and known.rule not in result.details.get("settled", ())
        if check.name in places and visible:
            expected.append(known)
        elif places:
            allowed.append(known)
    return account(result, expected, allowed)


def _contract(entry: Entry, artifact: Artifact) -> Result:
    if entry.methods is not None and (entry.inputs, entry.outputs, entry.method) == (None,) * 3:
        return artifact.static_result("contract", method_findings(artifact.model, entry.methods))
    return artifact.check_contract(
        entry.inputs, entry.outputs, method=entry.method, methods=entry.methods
    )


def _unless_absent(check: Check, artifact: Artifact, make: Callable[[], Result]) -> Result:
    """Where no runtime is at hand, an accelerator's profile says whether the file would run.

    That does not do for a backend whose only demand is to load, for a file with a reference, or for
    a user who named a runtime of their own. A backend may also rule it out.
    """
    entry, backend = check.entry, check.entry.backend
    try:
        return make()
    except Unavailable as error:
        own = any(p.local and artifact.settings[p.name] != p.default for p in backend.params)
        if entry.samples or own:
            raise
        if backend.policy.cpu_kernels or backend.profile is None or not backend.runtime_optional:
            other = "or check the file without loading it, with --static or static = true"
            raise Unavailable(f"{error}; {other}") from None
        result = artifact.static_result(check.name, [])
        if check.name == "load":
            result.notes.append(f"not loaded, so the profile's verdict stands alone: {error}")
        return result


def unchecked(entry: Entry, check: str, cause: str, case: str = "") -> Result:
    """The result of a check that could not be made, for summaries and reports."""
    finding = Finding(Kind.UNVERIFIED, "gate.unchecked", cause)
    return Result(
        check, entry.name, entry.backend.name, None, [finding], case=case, version=entry.version
    )
