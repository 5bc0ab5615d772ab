"""A backend against its format's plain CPU kernels, on generated inputs.

Both sides run the same file, so this finds faults of the runtime and files that cannot run, and
never a wrong export. Only what the inputs cannot be blamed for is a finding; the rest are notes.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.artifact import Artifact, named
from pytest_edgeconform.backends.base import Runner
from pytest_edgeconform.checks.findings import Finding, Kind, Level
from pytest_edgeconform.conformance import dataflow, ranges
from pytest_edgeconform.conformance.generated.agreement import Agreement
from pytest_edgeconform.conformance.generated.inputs import unsupported
from pytest_edgeconform.conformance.generated.search import Case, Search
from pytest_edgeconform.conformance.scenario import Mismatch, Step, Terms
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Graph


class Trial:
    """Gathers the trials of a file's methods in ``result``. ``steps`` are the user's own."""

    def __init__(self, artifact: Artifact, steps: Sequence[Step], terms: Terms) -> None:
        self._artifact, self._steps, self._terms = artifact, steps, terms
        self.result = artifact.dynamic_result("generated")
        self._loads = self.result.passed
        #: The methods that the backend ran, and those whose outputs were also compared and agreed.
        self.ran: set[str] = set()
        self.compared: set[str] = set()
        self.mismatch: Mismatch | None = None

    def run(self, graph: Graph) -> None:
        samples = [step.inputs for step in self._steps if step.method == graph.name]
        search = Search(self._artifact.model, graph, samples)
        if not self._loads or not search.needed:
            return
        if tensor := unsupported(graph):
            self.result.notes.append(f"{graph.name} was not run, as {tensor.name} is a {tensor}")
            return
        with ExitStack() as opened:
            # A load of its own, so that these runs leave no state behind for the user's samples.
            artifact = self._artifact
            artifact = opened.enter_context(closing(artifact.again())) if self._steps else artifact
            run = partial(artifact.run, method=graph.name)
            if reference := self._explore(search, graph, opened):
                self._against(reference, artifact, graph, search.cases)
            else:
                search = Search(artifact.model, graph, samples)
                search.explore(run)
                self.ran |= {graph.name} if search.cases else set()
            self.result.notes += search.notes
            # A failure on plain kernels counts only if the backend has it too.
            self.result.findings += [fault for case, fault in search.faults if case.on(run).refusal]
            self.result.findings += _frozen_outputs(graph, self._steps, search.cases)
        if search.cases and not samples:
            self._audit(graph, search.cases[0])

    def _explore(self, search: Search, graph: Graph, opened: ExitStack) -> Runner | None:
        """Search on plain kernels, and return them; ``None`` where they cannot be the reference."""
        model = self._artifact.model
        if not plain.evaluable(model) or self._artifact.runner.level is Level.REFERENCE:
            return None
        try:
            runner = opened.enter_context(closing(plain.open_plain(model)))
            search.explore(partial(runner.run, method=graph.name))
            if search.cases and search.runs > len(search.cases):
                # The runs that led nowhere may have changed its state.
                runner = opened.enter_context(closing(plain.open_plain(model)))
                for case in search.cases:
                    case.outputs = runner.run(case.inputs, graph.name)
        except EdgeError as error:
            self.result.notes.append(
                f"plain CPU kernels cannot run it: {str(error).splitlines()[0]}"
            )
            return None
        return runner if search.cases else None

    def _against(
        self, reference: Runner, artifact: Artifact, graph: Graph, cases: Sequence[Case]
    ) -> None:
        agreement, names = (
            Agreement(artifact, reference, graph, self._terms),
            io_names(graph.outputs),
        )
        agreed = []
        for case in cases:
            step = Step(graph.name, case.inputs, names, named(case.outputs, names))
            own = case.on(partial(artifact.run, method=graph.name))
            if own.refusal:
                self._refused(graph, own)
                agreed.append(case.guessed)
                continue
            obtained = named(own.outputs, names)
            self.ran.add(graph.name)
            agreed.append(agreement.hold(self.result, step, obtained))
            if agreement.mismatch:
                self.mismatch = self.mismatch or agreement.mismatch
                return
        self.compared |= {graph.name} if all(agreed) else set()

    def _refused(self, graph: Graph, case: Case) -> None:
        where = f"on generated inputs {case.label}".rstrip()
        for finding in () if case.guessed or self.result.findings else case.refusal:
            lines = f"plain CPU kernels run {graph.name} {where}, and this backend does not"
            if finding.kind is Kind.UNVERIFIED:
                self.result.notes.append(f"{lines}: {finding.message}")
            else:
                self.result.findings.append(replace(finding, message=f"{lines}\n{finding.message}"))

    def _audit(self, graph: Graph, case: Case) -> None:
        """Whatever the inputs, a constant that fp16 cannot hold is a fault of the file."""
        model = self._artifact.model
        halves = self._artifact.settings["precision"] == "fp16" or any(
            dataflow.behind_halves(graph)
        )
        if halves and plain.evaluable(model):
            with suppress(EdgeError):
                self.result.findings += ranges.audit(model, case.inputs, graph.name).constants


def _frozen_outputs(graph: Graph, steps: Sequence[Step], cases: Sequence[Case]) -> list[Finding]:
    """Outputs that are declared to grow with an input, and keep one size when that input grows."""
    names = io_names(graph.outputs)
    runs = [(step.inputs, step.expected) for step in steps if step.method == graph.name]
    runs += [(case.inputs, named(case.outputs, names)) for case in cases]
    given: dict[str, set[int]] = {}
    for place, tensor in enumerate(graph.inputs):
        for axis, dim in enumerate(tensor.shape or ()):
            if isinstance(dim, str) and dim != "?":
                given.setdefault(dim, set()).update(inputs[place].shape[axis] for inputs, _ in runs)
    findings = []
    for name, tensor in zip(names, graph.outputs, strict=True):
        shapes = [np.shape(outputs[name]) for _, outputs in runs if name in outputs]
        for axis, dim in enumerate(tensor.shape or ()):
            sizes = {shape[axis] for shape in shapes if len(shape) == tensor.rank}
            if len(shapes) == len(runs) and len(sizes) == 1 < len(given.get(str(dim), ())):
                message = (
                    f"output {name} is declared to follow dimension {dim}, and keeps the size "
                    f"{min(sizes)} while the input has {sorted(given[str(dim)])}"
                )
                remedy = "export it so that this size is not traced as a constant, or as fixed"
                findings.append(Finding(Kind.CONTRACT, "generated.baked-size", message, remedy))
    return findings
