"""The checks of a build that compare numbers, from a single rewrite to the shipped bytes."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.checks.compare import Outputs, compare, dead_references
from pytest_edgeconform.checks.findings import Finding, Kind, Picture, Result
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.diagnosis.explain import attempt, explain
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats import goldens
from pytest_edgeconform.recipes import causes
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.rewrites import Rewrite, require_fired

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: A key of ``DEFAULT_ERROR``, with the tolerances that are held at it.
Bounds = tuple[str, Sequence[Tolerance]]


def eager_bounds(build: Build, name: str, rewrites: Sequence[Rewrite]) -> Bounds:
    """For PyTorch against PyTorch. A tolerance for shipped files does not loosen a claim."""
    declared = build.variant.program(name).tolerances
    budgets = [tolerance for rewrite in rewrites for tolerance in rewrite.budget]
    if not budgets:
        return "exact", [tolerance for tolerance in declared if tolerance.precision == "exact"]
    joint = [tolerance for tolerance in declared if tolerance.precision == "lossy"]
    several = sum(not rewrite.exact for rewrite in rewrites) > 1
    return "lossy", joint if joint and several else budgets


def file_bounds(build: Build, name: str, precision: str) -> Bounds:
    """For a file against the module that it was exported from."""
    program = build.variant.program(name)
    return "quantized" if build.variant.quantized(program) else precision, program.tolerances


def upstream_bounds(build: Build, name: str, precision: str, *, chained: bool = False) -> Bounds:
    """For a file against upstream: as against its module, unless a lossy rewrite lies between."""
    programs = [build.variant.program(name)]
    while chained and programs[-1].after:
        programs.append(build.variant.program(programs[-1].after))
    rewrites = {r.name: r for program in programs for r in build.variant.rewrites_of(program)}
    lossy = [rewrite for rewrite in rewrites.values() if not rewrite.exact]
    if lossy and not build.variant.quantized(programs[0]):
        return eager_bounds(build, name, lossy)
    return file_bounds(build, name, precision)


def hold(
    build: Build,
    name: str,
    result: Result,
    obtained: Outputs,
    expected: Outputs,
    bounds: Bounds,
    against: str,
) -> bool:
    """Add one comparison to ``result``, and say whether it passed."""
    scales, dead = build.upstream.survey(name)
    comparison = compare(
        obtained,
        expected,
        precision=bounds[0],
        tolerances=bounds[1],
        scales=scales,
        nonfinite=build.variant.program(name).nonfinite,
        against=against,
    )
    result.findings += [*comparison.findings, *(f for f in dead if f not in result.findings)]
    result.measurements += comparison.measurements
    return not comparison.findings


def rewrite_alone(build: Build, name: str, rewrite: Rewrite, sample: str) -> Result:
    """One rewrite on a copy of upstream, called as upstream is called."""
    program, upstream = build.variant.program(name), build.upstream
    result = build.result("rewrite", name, f"{rewrite.name}, {sample}")
    expected, model = upstream.expected(name, sample), build.with_only(rewrite)
    value = build.variant.samples(program)[sample]
    obtained = upstream.reference(program, upstream.inputs(name, sample), value, model)
    require_fired(model)
    bounds = eager_bounds(build, name, [rewrite])
    if not hold(build, name, result, obtained, expected, bounds, "upstream"):
        result.findings += causes.of_rewrite(build, name, sample, rewrite, model)
    return result


def eager(build: Build, name: str, sample: str) -> Result:
    """The module that is exported, with all its rewrites, against untouched upstream."""
    result = build.result("upstream", name, sample)
    bounds = eager_bounds(build, name, build.variant.rewrites_of(build.variant.program(name)))
    obtained, expected = build.eager(name, sample), build.upstream.expected(name, sample)
    if not hold(build, name, result, obtained, expected, bounds, "upstream"):
        result.findings += causes.of_module(build, name, sample)
    return result


def exported(build: Build, name: str, sample: str) -> Result:
    result = build.result("exported", name, sample)
    inputs = build.upstream.inputs(name, sample)
    obtained = build.run_module(name, build.exported_module(name), inputs)
    bounds = eager_bounds(build, name, ())
    if not hold(build, name, result, obtained, build.eager(name, sample), bounds, "eager"):
        result.findings += causes.of_export(build, name, sample)
    return result


def on_file(build: Build, check: str, name: str, precision: str, case: str = "") -> Result:
    """An empty result that carries the evidence level and the hash of the file that is run."""
    several = len(build.variant.precisions) > 1
    label = ", ".join(part for part in (precision if several else "", case) if part)
    runner, result = build.runner(name, precision), build.result(check, name, label)
    result.level, result.adapter, result.sha256 = runner.level, runner.adapter, build.sha256(name)
    return result


def load(build: Build, name: str, precision: str) -> Result:
    result = on_file(build, "load", name, precision)
    result.findings += build.artifact(name, precision).check_load().findings
    return result


def shipped(build: Build, name: str, sample: str, precision: str) -> Result:
    """The file against the module that it came from, and against untouched upstream."""
    result = on_file(build, "shipped", name, precision, sample)
    obtained, module = build.shipped(name, sample, precision), build.eager(name, sample)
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
        obtained, module = build.shipped(name, other, precision), build.eager(name, other)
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
        build.shipped(name, sample, precision),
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
    obtained = build.chained(name, sample, precision)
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
    found = build.artifact(name, precision).check_repeat(first, second)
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
    obtained = _thinned(build, name, build.chained(name, sample, precision))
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
        artifact, arrays = build.artifact(name, precision), list(inputs.values())
        result.findings += explain(artifact, arrays, obtained, expected, artifact.graph().name)
    result.measurements += comparison.measurements
    return result
