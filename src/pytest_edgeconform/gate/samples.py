"""An entry's goldens, bound to its model, and the checks that run on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.checks.compare import Outputs, dead_references, peaks
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Result
from pytest_edgeconform.checks.tolerance import limits_for
from pytest_edgeconform.errors import EdgeError, unknown
from pytest_edgeconform.formats import goldens
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Graph
from pytest_edgeconform.gate.entry import Entry

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: An input with no more entries than this may hold sizes or scales, which cannot be shuffled.
_SMALL = 8


class Samples:
    """Raises where a golden cannot be read or does not fit, before any runtime is started."""

    def __init__(self, entry: Entry, graph: Graph) -> None:
        self._entry, self._graph = entry, graph
        self._bound = {name: goldens.read(path).bind(graph) for name, path in entry.goldens.items()}
        self._nonfinite = self._outputs(entry.nonfinite)
        self._tolerances = [replace(t, outputs=self._outputs(t.outputs)) for t in entry.tolerances]
        references = [expected for _, expected in self._bound.values()]
        self._scales, self._dead = peaks(references), dead_references(references)
        if not any(array.size for expected in references for array in expected.values()):
            message = "every output of the goldens is empty, so a match proves nothing"
            self._dead.append(Finding(Kind.UNVERIFIED, "compare.dead-reference", message))
        #: The outputs that no golden holds.
        self.uncompared = [
            n for n in io_names(graph.outputs) if all(n not in r for r in references)
        ]
        self._failed: dict[tuple[Artifact, str], Outputs] = {}
        for precision in entry.settings_by_precision():
            for name in (name for expected in references for name in expected):
                limits_for(self._tolerances, name, self._arithmetic(precision))

    def _outputs(self, given: Sequence[str]) -> list[str]:
        names = io_names(self._graph.outputs)
        known = {str(place): name for place, name in enumerate(names)} | {n: n for n in names}
        for name in given:
            if name not in known:
                raise unknown("output", name, known)
        return [known[name] for name in given]

    def _arithmetic(self, precision: str) -> str:
        """A model that takes or gives float16 is no more exact than that, on any backend."""
        if self._entry.quantized:
            return "quantized"
        ends = (*self._graph.inputs, *self._graph.outputs)
        return "fp16" if any(tensor.dtype == "float16" for tensor in ends) else precision

    def compare(self, artifact: Artifact, golden: str) -> Result:
        inputs, expected = self._bound[golden]
        result, obtained = artifact.check_outputs(
            "golden",
            inputs,
            expected,
            against="the golden",
            method=self._graph.name,
            precision=self._arithmetic(artifact.settings["precision"]),
            tolerances=self._tolerances,
            scales=self._scales,
            nonfinite=self._nonfinite,
            names=io_names(self._graph.outputs),
        )
        if any(finding.kind is Kind.MISMATCH for finding in result.findings):
            self._failed[artifact, golden] = obtained
        result.findings += self._dead
        result.notes += self._gaps(artifact, expected)
        return result

    def _gaps(self, artifact: Artifact, expected: Outputs) -> Iterator[str]:
        """What the goldens leave untried."""
        graph, methods = self._graph, artifact.model.methods.values()
        if absent := [name for name in io_names(graph.outputs) if name not in expected]:
            yield f"not compared, as this golden does not hold it: output {', '.join(absent)}"
        if others := [other.name for other in methods if other.nodes and other is not graph]:
            yield f"this golden runs {graph.name}, and says nothing of {', '.join(others)}"
        for place, name in enumerate(io_names(graph.inputs)):
            shapes = {inputs[place].shape for inputs, _ in self._bound.values()}
            if len(shapes) == 1 and any(
                isinstance(dim, str) for dim in graph.inputs[place].shape or ()
            ):
                yield (
                    f"input {name} is dynamic, and ran only at {list(*shapes)}; "
                    "a golden of a second size would show a size that is baked in"
                )

    def explain(
        self, artifact: Artifact, golden: str, result: Result, reproducer: Path | None
    ) -> None:
        """Add the causes of a mismatch to its result, and save a reproducer if asked to."""
        if (obtained := self._failed.pop((artifact, golden), None)) is None:
            return
        from pytest_edgeconform.diagnosis.explain import explain

        inputs, expected = self._bound[golden]
        case = (artifact, inputs, obtained, {**obtained, **expected}, self._graph.name)
        result.findings += (causes := explain(*case))
        if reproducer is not None:
            from pytest_edgeconform.diagnosis.reproducer import save

            try:
                limits, quantized = self._tolerances, self._entry.quantized
                command = save(*case, reproducer, causes, tolerances=limits, quantized=quantized)
                result.notes.append(f"replay it with: {command}")
            except EdgeError as error:
                result.notes.append(str(error))

    def audit(self, artifact: Artifact, golden: str) -> Result:
        from pytest_edgeconform.conformance.ranges import audit

        found = audit(artifact.model, self._bound[golden][0], self._graph.name)
        return Result(
            "audit",
            artifact.subject,
            artifact.backend.name,
            Level.REFERENCE,
            list(found.findings),
            notes=list(found.notes),
        )

    def repeat(self, artifact: Artifact) -> Result:
        """A is the first golden. B is the last, or with only one, A's entries in reverse."""
        first, *others = (inputs for inputs, _ in self._bound.values())
        second = others[-1] if others else [_reversed(array) for array in first]
        return artifact.check_repeat(first, second, self._graph.name)


def _reversed(array: Array) -> Array:
    return np.flip(array).copy() if array.dtype.kind == "f" and array.size > _SMALL else array
