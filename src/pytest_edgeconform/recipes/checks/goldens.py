"""A build's files against outputs that were stored earlier."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_edgeconform.checks.compare import Outputs
from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.conformance.judge import Judge
from pytest_edgeconform.conformance.scenario import Scenario, Step
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats import goldens
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Tensor
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import shipped
from pytest_edgeconform.recipes.terms import golden_terms


def stored(build: Build, name: str, sample: str, precision: str, path: Path) -> Result:
    """The files, chained where they chain, against what upstream gave when it was recorded."""
    if not path.exists():
        raise UsageError(f"the golden {path} is missing; record it with --edge-record-goldens")
    result = shipped.on_file(build, "golden", name, precision, sample)
    expected = goldens.read(path).outputs_for(list(build.variant.program(name).outputs))
    obtained = _thinned(build, name, build.runs.chained(name, sample, precision))
    limits = build.runs.chained_limits(name, precision)
    if not limits.hold(result, obtained, expected, "its golden"):
        result.findings += shipped.inherited_causes(build, name, sample, precision)
    return result


def record(build: Build, name: str, sample: str, path: Path) -> None:
    """Store upstream's outputs. The inputs come from the sample, so they are left out."""
    goldens.write_npz(path, {}, _thinned(build, name, build.upstream.expected(name, sample)))


def _thinned(build: Build, name: str, outputs: Outputs) -> Outputs:
    step = build.variant.program(name).golden_step
    return {key: a[..., ::step, ::step] if a.ndim > 1 else a for key, a in outputs.items()}


def external(build: Build, name: str, precision: str, path: Path) -> Result:
    """The file against a golden that brings its own inputs."""
    program, artifact = build.variant.program(name), build.runner(name, precision).artifact
    graph = artifact.graph()
    declared = replace(
        graph,
        inputs=_renamed(graph.inputs, program.inputs),
        outputs=_renamed(graph.outputs, program.outputs),
    )
    inputs, expected = goldens.read(path).bind(declared)
    step = Step(graph.name, inputs, io_names(declared.outputs), expected)
    scenarios = {path.name: Scenario([step], "its golden")}
    judge = Judge(artifact, scenarios, golden_terms(build.variant, name))
    result = judge.numbers("golden", path.name, shipped.twin_of(build, name))
    result.findings += shipped.explained(judge.mismatch(path.name), program.tolerances)
    return shipped.labelled(build, name, precision, result, path.name)


def _renamed(tensors: Sequence[Tensor], names: Iterable[str]) -> tuple[Tensor, ...]:
    """A golden goes by the recipe's names, which need not be the file's."""
    return tuple(replace(t, name=name) for t, name in zip(tensors, names, strict=False))
