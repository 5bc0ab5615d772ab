"""The checks of a build that run its files."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.checks.compare import Outputs, compare, dead_references
from pytest_edgeconform.checks.findings import Finding, Kind, Picture, Result
from pytest_edgeconform.diagnosis.explain import attempt, explain
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats import goldens
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import causes
from pytest_edgeconform.recipes.checks.bounds import (
    file_bounds,
    hold,
    upstream_bounds,
)

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


def on_file(build: Build, check: str, name: str, precision: str, case: str = "") -> Result:
    """An empty result that carries the evidence level and the hash of the file that is run."""
    several = len(build.variant.precisions) > 1
    label = ", ".join(part for part in (precision if several else "", case) if part)
    runner, result = build.runner(name, precision), build.result(check, name, label)
    result.level, result.adapter, result.sha256 = (
        runner.level,
        runner.adapter,
        build.files.sha256(name),
    )
    return result


def load(build: Build, name: str, precision: str) -> Result:
    result = on_file(build, "load", name, precision)
    result.findings += build.runs.artifact(name, precision).check_load().findings
    return result


def shipped(build: Build, name: str, sample: str, precision: str) -> Result:
    """The file against the module that it came from, and against untouched upstream."""
    result = on_file(build, "shipped", name, precision, sample)
    obtained, module = (
        build.runs.shipped(name, sample, precision),
        build.modules.eager(name, sample),
    )
    faithful = hold(
        build, name, result, obtained, module, file_bounds(build, name, precision), "eager"
    )
    expected, told = build.upstream.expected(name, sample), len(result.findings)
    bounds = upstream_bounds(build, name, precision)
    matches = hold(build, name, result, obtained, expected, bounds, "upstream")
    if not faithful:
        # The distance from upstream is measured, but would only repeat the message.
        del result.findings[told:]
        result.findings += _file_causes(build, name, sample, precision)
    elif not matches:
        result.findings += causes.of_module(build, name, sample)
    return result


def _file_causes(build: Build, name: str, sample: str, precision: str) -> list[Finding]:
    """A diagnosis can take minutes, so only the first sample that fails gets its own."""

    def fails(other: str) -> bool:
        obtained, module = (
            build.runs.shipped(name, other, precision),
            build.modules.eager(name, other),
        )
        bounds = file_bounds(build, name, precision)
        return not hold(build, name, build.result(""), obtained, module, bounds, "eager")

    def diagnose() -> Iterator[Finding]:
        first = next(filter(fails, build.variant.samples(build.variant.program(name))))
        if first != sample:
            yield Finding(Kind.CAUSE, "cause.sample", f"as diagnosed on {first}:")
        yield from causes.of_file(build, name, first, precision)

    return attempt("find the stage", diagnose)


def pictures(build: Build, name: str, sample: str, precision: str) -> Sequence[Picture]:
    program = build.variant.program(name)
    obtained, expected = (
        build.runs.shipped(name, sample, precision),
        build.upstream.expected(name, sample),
    )
    shapes = [{key: array.shape for key, array in side.items()} for side in (obtained, expected)]
    if program.pictures is None or shapes[0] != shapes[1]:
        return ()
    value = build.variant.samples(program)[sample]
    return build.variant.call(program.pictures, value, obtained, expected)


def pipeline(build: Build, name: str, sample: str, precision: str) -> Result:
    """Each file fed by the file before it, against upstream from end to end."""
    result = on_file(build, "pipeline", name, precision, sample)
    obtained = build.runs.chained(name, sample, precision)
    bounds = upstream_bounds(build, name, precision, chained=True)
    expected = build.upstream.expected(name, sample)
    if not hold(build, name, result, obtained, expected, bounds, "upstream"):
        result.findings += _inherited(build, name, sample, precision)
    return result


def _inherited(build: Build, name: str, sample: str, precision: str) -> list[Finding]:
    """The causes of the first file in a chain that fails by itself."""

    def diagnose() -> list[Finding]:
        program = build.variant.program(name)
        if program.after:
            before, lead = build.variant.earlier_sample(program, sample)
            if earlier := _inherited(build, before.name, lead, precision):
                return earlier
        return [f for f in shipped(build, name, sample, precision).findings if f.kind is Kind.CAUSE]

    return attempt("find the stage", diagnose)


def repeat(build: Build, name: str, precision: str) -> Result:
    """Inputs A, B, A on one loaded program."""
    result = on_file(build, "repeat", name, precision)
    sets = [
        build.upstream.inputs(name, s) for s in build.variant.samples(build.variant.program(name))
    ]
    first = list(sets[0].values())
    second = list(sets[-1].values()) if len(sets) > 1 else [_reversed(array) for array in first]
    found = build.runs.artifact(name, precision).check_repeat(first, second)
    result.level, result.adapter = found.level, found.adapter
    result.findings += found.findings
    return result


def _reversed(array: Array) -> Array:
    """Other data that is as valid: the same values in another order."""
    return np.flip(array).copy()


def stored_golden(build: Build, name: str, sample: str, precision: str, path: Path) -> Result:
    """The files, chained where they chain, against what upstream gave when it was recorded."""
    if not path.exists():
        raise UsageError(f"the golden {path} is missing; record it with --edge-record-goldens")
    result = on_file(build, "golden", name, precision, sample)
    expected = goldens.read(path).outputs_for(list(build.variant.program(name).outputs))
    bounds = upstream_bounds(build, name, precision, chained=True)
    obtained = _thinned(build, name, build.runs.chained(name, sample, precision))
    if not hold(build, name, result, obtained, expected, bounds, "its golden"):
        result.findings += _inherited(build, name, sample, precision)
    return result


def _thinned(build: Build, name: str, outputs: Outputs) -> Outputs:
    step = build.variant.program(name).golden_step
    return {key: a[..., ::step, ::step] if a.ndim > 1 else a for key, a in outputs.items()}


def record_golden(build: Build, name: str, sample: str, path: Path) -> None:
    """Store upstream's outputs. The inputs come from the sample, so they are left out."""
    outputs = _thinned(build, name, build.upstream.expected(name, sample))
    # Backends share the file, so another xdist worker may be reading it.
    partial = path.with_name(f".{uuid.uuid4().hex}.npz")
    try:
        goldens.write_npz(partial, {}, outputs)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def external_golden(build: Build, name: str, precision: str, path: Path) -> Result:
    """The file against a golden that brings its own inputs."""
    program, golden = build.variant.program(name), goldens.read(path)
    inputs = dict(zip(program.inputs, golden.inputs_for(list(program.inputs)), strict=True))
    expected = golden.outputs_for(list(program.outputs))
    result = on_file(build, "golden", name, precision, path.name)
    kind, tolerances = upstream_bounds(build, name, precision)
    obtained = build.runner(name, precision)(**inputs)
    comparison = compare(
        obtained,
        expected,
        precision=kind,
        tolerances=tolerances,
        nonfinite=program.nonfinite,
        against="its golden",
    )
    result.findings += comparison.findings + dead_references([expected])
    if any(finding.kind is Kind.MISMATCH for finding in comparison.findings):
        artifact, arrays = build.runs.artifact(name, precision), list(inputs.values())
        result.findings += explain(artifact, arrays, obtained, expected, artifact.graph().name)
    result.measurements += comparison.measurements
    return result
