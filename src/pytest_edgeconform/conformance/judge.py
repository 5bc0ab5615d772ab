"""The verdict on one file's numbers, whichever way the user asked for it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING

from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.artifact import Artifact, named
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused, Result
from pytest_edgeconform.conformance import dataflow, evidence, ranges, weak
from pytest_edgeconform.conformance.generated.inputs import is_flag
from pytest_edgeconform.conformance.generated.trial import Trial
from pytest_edgeconform.conformance.limits import Limits
from pytest_edgeconform.conformance.repeat import repeat
from pytest_edgeconform.conformance.scenario import Mismatch, Scenario, Step, Terms
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Model

if TYPE_CHECKING:
    from pytest_edgeconform.checks.compare import Outputs
    from pytest_edgeconform.formats.graph import Array

_NO_TERMS = Terms()


class Judge:
    """Holds one file, on one backend at one precision, against ``scenarios`` by name.

    Each scenario runs once, however many checks ask about it. ``elsewhere`` names the file's
    methods that other scenarios cover, which another judge holds it against.
    """

    def __init__(
        self,
        artifact: Artifact,
        scenarios: Mapping[str, Scenario],
        terms: Terms = _NO_TERMS,
        elsewhere: Collection[str] = (),
    ) -> None:
        self.artifact, self.scenarios, self.terms = artifact, scenarios, terms
        self._steps = [step for scenario in scenarios.values() for step in scenario.steps]
        covered = {*elsewhere, *(step.method for step in self._steps)}
        methods = [graph.name for graph in dataflow.computing(artifact.model)]
        #: The methods that no scenario runs, here or elsewhere.
        self.unjudged = [name for name in methods if name not in covered]
        self._elsewhere = set(elsewhere) - {step.method for step in self._steps}
        self._outputs: dict[str, list[Outputs] | Refused] = {}
        self._compared: dict[str, Result] = {}
        self._halves = {name for step in self._steps for name in self._halves_of(step)}
        self.limits = self.limits_under(terms)

    def limits_under(self, terms: Terms) -> Limits:
        """The limits on this file's outputs under other terms, at the scenarios' scales."""
        references = [step.expected for step in self._steps]
        return Limits(terms, self.artifact.settings["precision"], references, self._halves)

    def outputs(self, name: str) -> list[Outputs]:
        """What the file gives at each step of a scenario. Raises ``Refused`` if it cannot run."""
        if name not in self._outputs:
            try:
                self._outputs[name] = [
                    named(self.artifact.run(step.inputs, step.method), step.outputs)
                    for step in self.scenarios[name].steps
                ]
            except Refused as refusal:
                self._outputs[name] = refusal
        if isinstance(found := self._outputs[name], Refused):
            raise found
        return found

    def numbers(self, check: str, name: str, twin: Callable[[], Model] | None = None) -> Result:
        """Whether the file gives a scenario's outputs, and whether that proves anything.

        In fp16, outputs that match are also audited for values past its range: this GPU may compute
        in more bits than the user's does. ``twin`` gives the same program in ops that can be
        audited, for a file whose delegate hides them.
        """
        result = deepcopy(self._comparison(name))
        result.check = check
        halves = self.artifact.settings["precision"] == "fp16" or self._halves
        if halves and not result.faulty and result.measurements and self.terms.basis != "quantized":
            try:
                found = self.audit(name, twin).findings
            except Unavailable as error:
                found = [Finding(Kind.UNVERIFIED, "fp16.unaudited", str(error))]
            # Most kernels keep a sum in float32, so one past the range is only a note here.
            result.findings += [finding for finding in found if finding.rule == ranges.OVERFLOW]
            result.notes += [f.message for f in found if f.rule != ranges.OVERFLOW][:1]
        return result

    def audit(self, name: str, twin: Callable[[], Model] | None = None) -> Result:
        """Whether every value of a scenario's runs stays in fp16's range."""
        result, model = self.artifact.static_result("audit", []), self.artifact.model
        result.level = Level.REFERENCE
        hidden = twin is not None and not plain.evaluable(model)
        model = twin() if twin and hidden else model
        for step in self.scenarios[name].steps:
            method = next(iter(model.methods)) if hidden else step.method
            found = ranges.audit(model, step.inputs, method)
            result.findings += found.findings
            result.notes += found.notes
        return result

    def repeat(self) -> Result:
        """Inputs A, B, A on the method of the first step."""
        method = self._steps[0].method
        return repeat(self.artifact, method, [s.inputs for s in self._steps if s.method == method])

    def generated(self) -> Result:
        """Whatever no scenario tries, run on generated inputs against plain CPU kernels."""
        return deepcopy(self._trial.result)

    def proven(self) -> bool:
        """Whether the runs disprove a profile's forecast that the runtime would refuse the file.

        Every method must have run. On an accelerator its numbers must also have been right, as an
        op that the profile does not know may run and be wrong.
        """
        try:
            for name in self.scenarios:
                self.outputs(name)
        except Refused:
            return False
        trial = self._trial
        if self.artifact.backend.policy.cpu_kernels:
            return trial.ran >= set(self.unjudged)
        right = all(self._comparison(name).passed for name in self.scenarios)
        agreed = trial.result.passed and trial.compared >= set(self.unjudged)
        return right and agreed and not self._omitted

    def evidence(self, required: Level | None) -> Result:
        """Whether all the numbers are checked at the required level. Their checks say how well."""
        result = self.artifact.static_result("evidence", [])
        gaps = [f"output {name}" for name in self._omitted]
        gaps += [f"method {name}" for name in self.unjudged if self.scenarios]
        gaps += self._unflipped()
        if self.scenarios and not gaps:
            loaded = self.artifact.check_load()
            result.level, result.adapter = loaded.level or Level.STATIC, loaded.adapter
        result.findings += evidence.shortfall(required, result.level or Level.STATIC, gaps)
        return result

    def mismatch(self, name: str) -> Mismatch | None:
        """The first step of a scenario whose outputs differ."""
        if isinstance(self._outputs.get(name), list):
            for step, obtained in zip(self.scenarios[name].steps, self.outputs(name), strict=True):
                if self.limits.compare(_asked(step, obtained), step.expected, "").findings:
                    return Mismatch(self.artifact, step, obtained)
        return None

    def generated_mismatch(self) -> Mismatch | None:
        """The first generated inputs on which the backend was at fault."""
        return self._trial.mismatch

    def _comparison(self, name: str) -> Result:
        if name not in self._compared:
            self._compared[name] = self._compare(name)
        return self._compared[name]

    def _compare(self, name: str) -> Result:
        scenario, result = self.scenarios[name], self.artifact.dynamic_result("")
        try:
            every = self.outputs(name) if result.passed else []
        except Refused as refusal:
            result.findings += refusal.findings
            return result
        for step, obtained in zip(scenario.steps, every, strict=False):
            right = self.limits.hold(
                result, _asked(step, obtained), step.expected, scenario.against
            )
            result.findings += weak.omitted_outputs(step, self.terms, scenario.against)
            result.notes += self._gaps(step)
            if not right:
                return result
        result.findings += self._flat_inputs if every else ()
        return result

    def _gaps(self, step: Step) -> Iterator[str]:
        if absent := [n for n in self.terms.uncompared if n not in step.expected]:
            yield f"not compared, as declared: output {', '.join(absent)}"
        if self.unjudged:
            yield f"this runs {step.method}, and says nothing of {', '.join(self.unjudged)}"

    def _halves_of(self, step: Step) -> list[str]:
        flags = dataflow.behind_halves(self.artifact.graph(step.method))
        return [name for name, flag in zip(step.outputs, flags, strict=False) if flag]

    @cached_property
    def _omitted(self) -> list[str]:
        """The outputs that no scenario has a value for."""
        names = dict.fromkeys(name for step in self._steps for name in step.outputs)
        return [name for name in names if all(name not in s.expected for s in self._steps)]

    @cached_property
    def _flat_inputs(self) -> list[Finding]:
        """An output counts only the samples that have a value for it."""
        groups = dict.fromkeys(
            tuple(s for s in self._steps if s.method == step.method and name in s.expected)
            for step in self._steps
            for name in step.expected
        )
        found = (weak.flat_inputs(self.artifact.graph(steps[0].method), steps) for steps in groups)
        return list(dict.fromkeys(finding for findings in found for finding in findings))

    def _unflipped(self) -> Iterator[str]:
        """The flags that have one value in every sample, where no model can supply the other."""
        if any(scenario.model for scenario in self.scenarios.values()):
            return
        for method in dict.fromkeys(step.method for step in self._steps):
            inputs = self.artifact.graph(method).inputs
            for place, name in enumerate(io_names(inputs)):
                given = [step.inputs[place] for step in self._steps if step.method == method]
                if is_flag(inputs[place]) and len({array.item() for array in given}) == 1:
                    yield f"input {name} being {not given[0].item()}"

    @cached_property
    def _trial(self) -> Trial:
        trial = Trial(self.artifact, list(self.scenarios.values()), self.terms)
        for graph in dataflow.computing(self.artifact.model):
            if graph.name not in self._elsewhere:
                trial.run(graph)
        return trial


def compare_once(
    artifact: Artifact, inputs: Sequence[Array], expected: Outputs, terms: Terms = _NO_TERMS
) -> tuple[Result, Outputs]:
    """Run a file's one method against ``expected``, and return its outputs too.

    It is for probes and pieces of a model, so it does not ask whether the inputs are evidence.
    """
    step = Step(artifact.graph().name, inputs, list(expected), expected)
    judge = Judge(artifact, {"": Scenario([step], "the reference")}, terms)
    result = artifact.dynamic_result("golden")
    try:
        (obtained,) = judge.outputs("")
    except Refused as refusal:
        result.findings = refusal.findings
        return result, {}
    found = judge.limits.compare(obtained, expected, "the reference")
    result.findings, result.measurements = found.findings, found.measurements
    return result, obtained


def _asked(step: Step, obtained: Outputs) -> Outputs:
    """The outputs that the step has values for, and any that it has no name for."""
    return {n: a for n, a in obtained.items() if n in step.expected or n not in step.outputs}
