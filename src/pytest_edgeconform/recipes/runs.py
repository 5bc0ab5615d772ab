"""A build's files in their runtime, and what they give on each sample."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.backends.artifact import Artifact, named
from pytest_edgeconform.checks.compare import Outputs
from pytest_edgeconform.checks.findings import Level
from pytest_edgeconform.conformance.judge import Judge
from pytest_edgeconform.conformance.limits import Limits
from pytest_edgeconform.conformance.scenario import Scenario, Step
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.recipes import tensors
from pytest_edgeconform.recipes.files import Files
from pytest_edgeconform.recipes.once import once
from pytest_edgeconform.recipes.recipe import Program
from pytest_edgeconform.recipes.steps import blocking
from pytest_edgeconform.recipes.terms import file_terms, upstream_terms

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


class ProgramRunner:
    """A loaded file: call it with its inputs by name, and get its outputs by name."""

    def __init__(self, program: Program, artifact: Artifact) -> None:
        self.program, self.artifact = program, artifact
        self.level: Level = artifact.runner.level
        self.adapter: str = artifact.runner.adapter
        self.last_inputs: list[Array] = []

    def __call__(self, **inputs: Any) -> Outputs:
        arrays = tensors.checked_inputs(self.program, inputs, f"the inputs of {self.program.name}")
        self.last_inputs = list(arrays.values())
        return named(self.artifact.run(self.last_inputs), self.program.outputs)


class Runs:
    """A file stays loaded from its first use until ``close``."""

    def __init__(self, files: Files) -> None:
        self.variant, self.upstream, self.files = files.variant, files.upstream, files
        self._exits = ExitStack()

    def close(self) -> None:
        self._exits.close()

    def artifact(self, name: str, precision: str = "") -> Artifact:
        return self._artifact(name, precision or self.variant.precisions[0])

    @once
    def _artifact(self, name: str, precision: str) -> Artifact:
        return self.open(name, self.files.model(name), precision)

    def open(self, name: str, model: Model, precision: str, **settings: object) -> Artifact:
        """A file as this variant would check it, whoever lowered it."""
        variant, program = self.variant, self.variant.program(name)
        chosen = variant.backend.settings(variant.settings(program, precision) | settings)
        artifact = Artifact(
            model,
            variant.backend,
            chosen,
            variant.policy(program),
            subject=variant.subject(program),
        )
        self._exits.callback(artifact.close)
        return artifact

    def runner(self, name: str, precision: str = "") -> ProgramRunner:
        return self._runner(name, precision or self.variant.precisions[0])

    @once
    def _runner(self, name: str, precision: str) -> ProgramRunner:
        artifact = self.artifact(name, precision)
        with blocking(self.variant, "load", name, precision):
            return ProgramRunner(self.variant.program(name), artifact)

    @once
    def judge(self, name: str, precision: str) -> Judge:
        """The judge of the program's file, with a scenario from upstream for each sample."""
        program, artifact = self.variant.program(name), self.runner(name, precision).artifact

        def scenario(sample: str) -> Scenario:
            inputs = list(self.upstream.inputs(name, sample).values())
            expected = self.upstream.expected(name, sample)
            step = Step(artifact.graph().name, inputs, list(program.outputs), expected)
            # A reference of the recipe's own may read the sample, and not the inputs.
            return Scenario([step], "upstream", None if program.reference else on_other_inputs)

        def on_other_inputs(inputs: Sequence[Array]) -> Outputs:
            given = dict(zip(program.inputs, inputs, strict=True))
            return self.upstream.reference(program, given, None)

        scenarios = {sample: scenario(sample) for sample in self.variant.samples(program)}
        return Judge(artifact, scenarios, upstream_terms(self.variant, name))

    @once
    def module_limits(self, name: str, precision: str) -> Limits:
        """The limits on the file against the module that it was exported from."""
        return self.judge(name, precision).limits_under(file_terms(self.variant, name))

    @once
    def chained_limits(self, name: str, precision: str) -> Limits:
        """The limits against upstream on the file when the files before it feed it."""
        terms = upstream_terms(self.variant, name, chained=True)
        return self.judge(name, precision).limits_under(terms)

    def shipped(self, name: str, sample: str, precision: str) -> Outputs:
        """What the file gives on upstream's inputs."""
        return self.judge(name, precision).outputs(sample)[-1]

    def chained(self, name: str, sample: str, precision: str) -> Outputs:
        """What the file gives on the outputs of the files before it."""
        program = self.variant.program(name)
        if program.after is None:
            return self.shipped(name, sample, precision)
        return self._chained(name, sample, precision)

    @once
    def _chained(self, name: str, sample: str, precision: str) -> Outputs:
        program = self.variant.program(name)
        before, lead = self.variant.earlier_sample(program, sample)
        earlier = self.chained(before.name, lead, precision)
        return self.runner(name, precision)(**{**self.upstream.inputs(name, sample), **earlier})
