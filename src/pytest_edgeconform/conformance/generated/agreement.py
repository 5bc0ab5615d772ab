"""Tells a backend's fault from the drift that made-up inputs can cause in a healthy file."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.artifact import Artifact, named
from pytest_edgeconform.checks.compare import Comparison, Outputs
from pytest_edgeconform.checks.findings import Kind, Result
from pytest_edgeconform.conformance import dataflow, ranges
from pytest_edgeconform.conformance.generated.inputs import nudged
from pytest_edgeconform.conformance.limits import Limits
from pytest_edgeconform.conformance.scenario import Mismatch, Step, Terms
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats.graph import Graph

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: An error that no rounding to fp16 explains, while every value is in range.
_GROSS = 0.5
#: A difference is the inputs' own if moving them a little changes the outputs by this share of it.
_SENSITIVE = 0.1
_NUDGES = {"fp32": 1e-5, "fp16": 1e-3}


class Agreement:
    """Holds one method's outputs on ``artifact``, under ``names``, against a ``reference``."""

    def __init__(
        self,
        artifact: Artifact,
        graph: Graph,
        names: Sequence[str],
        terms: Terms,
        reference: Callable[[Sequence[Array]], Outputs],
        against: str,
    ) -> None:
        self._artifact, self._reference, self._against = artifact, reference, against
        flags = dataflow.behind_halves(graph)
        self._halves = [name for name, flag in zip(names, flags, strict=False) if flag]
        self._quantized = terms.basis == "quantized" or dataflow.quantized(artifact.model)
        # A looser limit that the user has given a reason for holds here too.
        looser = [t for t in terms.tolerances if t.metric in ("error", "part_error") and t.reason]
        self._terms = Terms(tolerances=() if terms.basis else looser)
        self.mismatch: Mismatch | None = None

    def hold(self, result: Result, step: Step, obtained: Outputs) -> bool:
        """Add a fault to ``result`` as a finding, or drift as a note. Says whether they agree."""
        artifact = self._artifact
        found = self._compare(artifact, step, obtained)
        if not found.findings:
            result.measurements += found.measurements
            return True
        drift = self._excuse(artifact, step, obtained, found)
        if drift == "fp16" and not self._halves and "fp32" in artifact.backend.precisions:
            # The same backend in fp32 shows whether this is more than rounding.
            with closing(artifact.again(precision="fp32")) as exact:
                try:
                    wide = named(exact.run(step.inputs, step.method), step.outputs)
                except EdgeError:
                    wide = step.expected
                again = self._compare(exact, step, wide)
                if again.findings and not self._excuse(exact, step, wide, again):
                    result.notes.append("it differs in fp16 too; these figures are from fp32")
                    artifact, obtained, found, drift = exact, wide, again, ""
        if drift:
            first = found.findings[0].message.splitlines()[0].partition("; a limit")[0]
            result.notes.append(f"on generated inputs, {first}; this may be {_CAUSES[drift]}")
            return False
        result.findings += [replace(finding, remedy="") for finding in found.findings]
        result.measurements += found.measurements
        self.mismatch = Mismatch(artifact, step, obtained)
        return False

    def _compare(self, artifact: Artifact, step: Step, obtained: Outputs) -> Comparison:
        """Entries that are NaN or Inf on the CPU too say nothing of the backend."""
        expected = {name: _blanked(array, array) for name, array in step.expected.items()}
        ours = {
            name: _blanked(array, step.expected[name])
            for name, array in obtained.items()
            if name in expected
        }
        limits = Limits(self._terms, artifact.settings["precision"], [expected], self._halves)
        return limits.compare(ours, expected, self._against)

    def _excuse(self, artifact: Artifact, step: Step, obtained: Outputs, found: Comparison) -> str:
        """A key of ``_CAUSES`` that accounts for the difference, or nothing if it is a fault."""
        if self._quantized:
            return "quantized"
        names = [
            n
            for n in step.expected
            if self._compare(artifact, _only(step, n), {n: obtained[n]}).findings
        ]
        by_setting = artifact.settings["precision"] == "fp16"
        precision = "fp16" if by_setting or set(names) <= set(self._halves) else "fp32"
        try:
            if precision == "fp16" and (not self._halves or not self._gross(step, found)):
                return "fp16"
            if self._undefined(step):
                return "undefined"
            moved = self._reference(nudged(step.inputs, _NUDGES[precision]))
        except EdgeError:
            return "sensitive"
        noise = self._compare(artifact, step, moved)
        return "sensitive" if noise.findings and _worst(noise) >= _SENSITIVE * _worst(found) else ""

    def _gross(self, step: Step, found: Comparison) -> bool:
        errors = [m.value or 0 for m in found.measurements if m.metric == "error"]
        if max(errors, default=0) < _GROSS:
            return False
        return not ranges.audit(self._artifact.model, step.inputs, step.method).findings

    def _undefined(self, step: Step) -> bool:
        """Whether the inputs lead to a NaN inside, which kernels are free to treat differently."""
        return any(
            array is not None
            and array.dtype.kind == "f"
            and (np.isnan(array) | np.isposinf(array)).any()
            for _, _, made in plain.steps(self._artifact.model, step.inputs, step.method)
            for array in made
        )


_CAUSES = {
    "fp16": "no more than fp16's rounding or range, on inputs that the model was not made for",
    "quantized": "no more than integer kernels that round differently",
    "undefined": "the inputs' fault, as they lead to NaN or Inf on the CPU too",
    "sensitive": "the inputs' fault, as the outputs change as much when the inputs barely do",
}


def _only(step: Step, name: str) -> Step:
    return replace(step, expected={name: step.expected[name]})


def _blanked(array: Array, reference: Array) -> Array:
    if reference.dtype.kind != "f" or array.shape != reference.shape:
        return array
    return np.where(np.isfinite(reference), array, np.zeros((), array.dtype))


def _worst(found: Comparison) -> float:
    """The largest difference that failed; infinite where it has no figure, as another shape has."""
    figures = [m.value for m in found.measurements if not m.passed]
    unmeasured = any(
        f.kind is not Kind.MISMATCH or f.rule != "compare.values" for f in found.findings
    )
    return max(
        (np.inf if value is None or unmeasured else value for value in figures), default=np.inf
    )
