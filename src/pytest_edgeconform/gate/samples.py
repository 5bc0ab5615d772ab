"""Turns an entry's goldens, or its original model, into scenarios, and explains their failures."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.conformance.judge import Judge
from pytest_edgeconform.conformance.scenario import Mismatch, Scenario, Step, Terms
from pytest_edgeconform.errors import EdgeError, unknown
from pytest_edgeconform.formats import goldens
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.gate.entry import Entry


class Samples:
    """Raises where a golden or a sample does not fit the file, before any runtime is started."""

    def __init__(self, entry: Entry, artifact: Artifact) -> None:
        self._entry = entry
        self._scenarios: dict[str, Scenario] = {}
        self._terms = Terms()
        if not entry.samples:
            return
        graph = artifact.graph(entry.method)
        self._names = io_names(graph.outputs)
        for name, path in entry.goldens.items():
            inputs, expected = goldens.read(path).bind(graph)
            step = Step(graph.name, inputs, self._names, expected)
            self._scenarios[name] = Scenario([step], "the golden")
        if entry.original:
            self._scenarios |= entry.original.scenarios(graph, self._outputs(entry.uncompared))
        self._terms = Terms(
            tolerances=[replace(t, outputs=self._outputs(t.outputs)) for t in entry.tolerances],
            nonfinite=self._outputs(entry.nonfinite),
            uncompared=self._outputs(entry.uncompared),
            basis="quantized" if entry.quantized else "",
        )

    def _outputs(self, given: Sequence[str]) -> list[str]:
        """Outputs that the user gave by name or by position."""
        known = {str(place): name for place, name in enumerate(self._names)}
        known |= {name: name for name in self._names}
        for name in given:
            if name not in known:
                raise unknown("output", name, known)
        return [known[name] for name in given]

    def judge(self, artifact: Artifact) -> Judge:
        return Judge(artifact, self._scenarios, self._terms, self._entry.elsewhere)

    def explain(self, found: Mismatch, result: Result, reproducer: Path | None) -> None:
        """Add the causes of a mismatch to its result, and save a reproducer if asked to."""
        from pytest_edgeconform.diagnosis.explain import explain

        step, obtained = found.step, found.obtained
        case = (found.artifact, step.inputs, obtained, {**obtained, **step.expected}, step.method)
        original = self._entry.original if result.check == "shipped" else None
        with original.source(found.artifact, step) if original else nullcontext() as source:
            result.findings += (causes := explain(*case, source, tolerances=self._terms.tolerances))
        if reproducer is not None:
            from pytest_edgeconform.diagnosis.reproducer import save

            try:
                limits, quantized = self._terms.tolerances, self._entry.quantized
                command = save(*case, reproducer, causes, tolerances=limits, quantized=quantized)
                result.notes.append(f"replay it with: {command}")
            except EdgeError as error:
                result.notes.append(str(error))
