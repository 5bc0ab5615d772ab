"""A backend on generated inputs: against its format's plain CPU kernels, and its model if at hand.

Plain kernels run the same file, so they find faults of the runtime, and only the model finds a
wrong export. Only what the inputs cannot be blamed for is a finding; the rest are notes.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.artifact import UNKNOWN_VERSION, Artifact, named
from pytest_edgeconform.backends.base import Runner
from pytest_edgeconform.checks.findings import Finding, Kind, Level
from pytest_edgeconform.conformance import dataflow, ranges
from pytest_edgeconform.conformance.generated.agreement import Agreement
from pytest_edgeconform.conformance.generated.inputs import unsupported
from pytest_edgeconform.conformance.generated.search import Case, Search
from pytest_edgeconform.conformance.scenario import Mismatch, Scenario, Step, Terms
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Graph

if TYPE_CHECKING:
    from pytest_edgeconform.checks.compare import Outputs
    from pytest_edgeconform.formats.graph import Array


class Trial:
    """Gathers the trials of a file's methods in ``result``. ``scenarios`` are the user's own."""

    def __init__(self, artifact: Artifact, scenarios: Sequence[Scenario], terms: Terms) -> None:
        self._artifact, self._terms = artifact, terms
        self._steps = [step for scenario in scenarios for step in scenario.steps]
        self._with_model = {one.steps[0].method: one for one in scenarios if one.model}
        self.result = artifact.dynamic_result("generated")
        self._loads = self.result.passed
        #: The methods that the backend ran, and those whose outputs were also compared and agreed.
        self.ran: set[str] = set()
        self.compared: set[str] = set()
        self.mismatch: Mismatch | None = None

    def run(self, graph: Graph) -> None:
        own = [step for step in self._steps if step.method == graph.name]
        samples = [step.inputs for step in own]
        # With no rules to go by, the samples' values alone are too little.
        fresh = self._artifact.backend.unprofiled(self._artifact.settings)
        search = Search(self._artifact.model, graph, samples, fresh)
        if not self._loads or not search.needed:
            return
        if tensor := unsupported(graph):
            self.result.notes.append(f"{graph.name} was not run, as {tensor.name} is a {tensor}")
            self.result.findings += self._undecided(graph) if fresh and not own else []
            return
        names = own[0].outputs if own else io_names(graph.outputs)
        with ExitStack() as opened:
            # A load of its own, so that these runs leave no state behind for the user's samples.
            artifact = self._artifact
            artifact = opened.enter_context(closing(artifact.again())) if self._steps else artifact
            run = partial(artifact.run, method=graph.name)
            if kernels := self._explore(search, graph, opened):
                cases = self._against_kernels(kernels, artifact, graph, names, search.cases)
            else:
                search = Search(artifact.model, graph, samples, fresh)
                search.explore(run)
                cases = search.cases
                self.result.findings += self._undecided(graph) if fresh and not own else []
            self.ran |= {graph.name} if cases else set()
            self.result.notes += search.notes
            # A failure on plain kernels counts only if the backend has it too.
            self.result.findings += [fault for case, fault in search.faults if case.on(run).refusal]
            self.result.findings += _frozen_outputs(graph, names, own, search.cases)
            if self.result.passed and graph.name in self._with_model and not self._terms.basis:
                self._against_model(self._with_model[graph.name], artifact, graph, cases)
            elif self.result.passed and samples and (labels := [c.label for c in cases if c.label]):
                self.result.notes.append(
                    f"it also ran {labels[0]}, where nothing says what the model gives; "
                    "a golden for that would show a size or a branch that was traced in"
                )
        if search.cases and not samples:
            self._audit(graph, search.cases[0])

    def _undecided(self, graph: Graph) -> list[Finding]:
        """With no profile and nothing to compare with, nothing would show a silent fault."""
        if self._artifact.backend.policy.cpu_kernels or self.result.level is Level.REFERENCE:
            return []
        message = f"no profile knows this version, and {graph.name} was compared with nothing"
        remedy = "give it a golden, or let plain CPU kernels run it"
        return [Finding(Kind.UNVERIFIED, UNKNOWN_VERSION, message, remedy)]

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

    def _against_kernels(
        self,
        kernels: Runner,
        artifact: Artifact,
        graph: Graph,
        names: Sequence[str],
        cases: Sequence[Case],
    ) -> list[Case]:
        """Run the backend on what plain kernels ran, and return the cases with its own outputs."""

        def reference(inputs: Sequence[Array]) -> Outputs:
            return named(kernels.run(inputs, graph.name), names)

        agreement = Agreement(artifact, graph, names, self._terms, reference, "plain CPU kernels")
        ran, agreed = [], []
        for case in cases:
            own = case.on(partial(artifact.run, method=graph.name))
            if own.refusal:
                self._refused(graph, own)
                agreed.append(case.guessed)
            elif not agreement.mismatch:
                ran.append(own)
                step = Step(graph.name, case.inputs, names, named(case.outputs, names))
                agreed.append(self._hold(agreement, step, own))
        self.compared |= {graph.name} if all(agreed) else set()
        return ran

    def _against_model(
        self, scenario: Scenario, artifact: Artifact, graph: Graph, cases: Sequence[Case]
    ) -> None:
        """Only the model can tell that a size or a branch was traced into the file's numbers."""
        model, names = scenario.model, scenario.steps[0].outputs
        assert model
        agreement = Agreement(artifact, graph, names, self._terms, model, scenario.against)
        for case in cases:
            try:
                expected = {} if case.guessed or agreement.mismatch else model(case.inputs)
            except Exception:
                continue  # The model need not take these inputs, which are ours.
            if expected:
                self._hold(agreement, Step(graph.name, case.inputs, names, expected), case)

    def _hold(self, agreement: Agreement, step: Step, case: Case) -> bool:
        agreed = agreement.hold(self.result, step, named(case.outputs, step.outputs))
        if agreement.mismatch and not self.mismatch:
            self.mismatch = agreement.mismatch
            self.result.notes += [f"these inputs were generated, {case.label}"] * bool(case.label)
        return agreed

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


def _frozen_outputs(
    graph: Graph, names: Sequence[str], steps: Sequence[Step], cases: Sequence[Case]
) -> list[Finding]:
    """Outputs that are declared to grow with an input, and keep one size when that input grows."""
    runs = [(step.inputs, step.expected) for step in steps]
    runs += [(case.inputs, named(case.outputs, names)) for case in cases]
    given: dict[str, set[int]] = {}
    for place, tensor in enumerate(graph.inputs):
        for axis, dim in enumerate(tensor.shape or ()):
            if isinstance(dim, str) and dim != "?":
                given.setdefault(dim, set()).update(inputs[place].shape[axis] for inputs, _ in runs)
    findings = []
    for name, tensor in zip(names, graph.outputs, strict=False):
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
