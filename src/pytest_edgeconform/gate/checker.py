"""Runs the checks of one model file, for pytest and for the command alike."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_edgeconform import progress
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.checks.contract import method_findings
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Result
from pytest_edgeconform.errors import EdgeError, Unavailable
from pytest_edgeconform.formats import reader
from pytest_edgeconform.gate.entry import Entry
from pytest_edgeconform.gate.known import account
from pytest_edgeconform.gate.plan import Check

if TYPE_CHECKING:
    from pytest_edgeconform.gate.samples import Samples

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome:
    """A result, and the reasons why its findings are accepted if they all are."""

    result: Result
    known: str = ""


class Checker:
    """Keeps what a file's checks share, the model and its runtimes, until ``close``."""

    def __init__(self, *, update: bool = False, reproducer: Path | None = None) -> None:
        self._update, self._reproducer = update, reproducer
        self._kept: dict[Hashable, Any] = {}
        self._started = ExitStack()

    def close(self) -> None:
        kept, self._kept = self._kept, {}
        for value in kept.values():
            if isinstance(value, Artifact):
                value.close()
        self._started.close()

    def prepare(self, entry: Entry) -> None:
        """Raise now for bad input: an unreadable model, or a golden that does not fit."""
        if not entry.static:
            settings, *_ = entry.settings_by_precision().values()
            self._started.enter_context(entry.backend.starting(settings))
        artifact = self._artifact(entry)
        if entry.method is not None and entry.methods is None:
            artifact.graph(entry.method)
        if entry.goldens and not entry.static:
            self._samples(entry)

    def run(self, check: Check) -> Outcome:
        """Raises an ``EdgeError`` where the check cannot be made."""
        entry = check.entry
        artifact = self._artifact(entry, check.precision)
        if check.runs or check.golden:
            with progress.step(f"{entry.name}: {check.id}"):
                return self._judge(check, artifact)
        return self._judge(check, artifact)

    def _judge(self, check: Check, artifact: Artifact) -> Outcome:
        result = self._result(check, artifact)
        result = replace(result, findings=list(result.findings), notes=list(result.notes))
        result.case = check.case
        new, stale, reasons = account(check, result)
        if not new and not stale:
            return Outcome(result, "; ".join(reasons))
        if reasons:
            result.findings = list(new)
            result.notes.append(f"its known failures are left out ({'; '.join(reasons)})")
        if new and check.name == "golden":
            self._samples(check.entry).explain(artifact, check.golden, result, self._reproducer)
        result.findings += stale
        return Outcome(result)

    def _result(self, check: Check, artifact: Artifact) -> Result:
        entry = check.entry
        match check.name:
            case "hash" | "manifest":
                return self._stored(check, artifact)
            case "contract":
                return _contract(entry, artifact)
            case "coverage":
                return artifact.check_coverage()
            case "rules":
                return artifact.check_rules(
                    static=entry.static, matched=lambda: self._matches(entry, artifact)
                )
            case "load":
                return _load(entry, artifact)
            case "golden":
                return self._golden(entry, artifact, check.golden)
            case "repeat":
                return self._samples(entry).repeat(artifact)
            case "audit":
                return self._samples(entry).audit(artifact, check.golden)
            case _:
                compared = entry.goldens and not entry.static
                return _evidence(entry, artifact, self._samples(entry) if compared else None)

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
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
        from pytest_edgeconform.gate.samples import Samples

        return self._once(entry, lambda: Samples(entry, self._artifact(entry).graph(entry.method)))

    def _golden(self, entry: Entry, artifact: Artifact, name: str) -> Result:
        return self._once((artifact, name), lambda: self._samples(entry).compare(artifact, name))

    def _matches(self, entry: Entry, artifact: Artifact) -> bool:
        """Goldens run one method, so they say nothing of a file's others."""
        computing = [graph for graph in artifact.model.methods.values() if graph.nodes]
        return (
            bool(entry.goldens)
            and len(computing) == 1
            and not self._samples(entry).uncompared
            and all(self._golden(entry, artifact, name).passed for name in entry.goldens)
        )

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


def _contract(entry: Entry, artifact: Artifact) -> Result:
    if entry.methods is not None and (entry.inputs, entry.outputs, entry.method) == (None,) * 3:
        return artifact.static_result("contract", method_findings(artifact.model, entry.methods))
    return artifact.check_contract(
        entry.inputs, entry.outputs, method=entry.method, methods=entry.methods
    )


def _load(entry: Entry, artifact: Artifact) -> Result:
    """Where no runtime is at hand, an accelerator's profile says whether the file would load.

    That does not do for a backend whose only demand is to load, for goldens, or for a user who
    named a runtime of their own.
    """
    backend = entry.backend
    try:
        return artifact.check_load()
    except Unavailable as error:
        own = any(p.local and artifact.settings[p.name] != p.default for p in backend.params)
        if entry.goldens or own:
            raise
        if backend.policy.cpu_kernels or backend.profile is None:
            other = "or check the file without loading it, with --static or static = true"
            raise Unavailable(f"{error}; {other}") from None
        result = artifact.static_result("load", [])
        result.notes.append(f"not loaded, so the profile's verdict stands alone: {error}")
        return result


def _evidence(entry: Entry, artifact: Artifact, samples: Samples | None) -> Result:
    """Whether the numbers are checked at the required level. Their own checks say how well."""
    result = artifact.static_result("evidence", [])
    remedy = "give it a golden, and check it with its runtime"
    if samples and samples.uncompared:
        remedy = f"add output {', '.join(samples.uncompared)} to a golden"
    elif samples:
        loaded = artifact.check_load()
        result.level, result.adapter = loaded.level or Level.STATIC, loaded.adapter
        remedy = "check it where that runtime or device is at hand"
    level = result.level or Level.STATIC
    if entry.require is not None and level.strength < entry.require.strength:
        found = "not all checked" if level is Level.STATIC else f"checked at level {level}"
        message = f"its numbers were {found}, but level {entry.require} is required"
        result.findings.append(Finding(Kind.UNVERIFIED, "gate.evidence", message, remedy))
    return result


def unchecked(entry: Entry, check: str, cause: str, case: str = "") -> Result:
    """The result of a check that could not be made, for summaries and reports."""
    finding = Finding(Kind.UNVERIFIED, "gate.unchecked", cause)
    return Result(check, entry.name, entry.backend.name, None, [finding], case=case)
