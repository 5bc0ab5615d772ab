"""Says at which stage a build's numbers went wrong, and where in the model.

Nothing here raises on a failure of its own, so a diagnosis never hides or changes a verdict.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_edgeconform import progress
from pytest_edgeconform.backends.base import Quantizing
from pytest_edgeconform.checks import distance
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Result
from pytest_edgeconform.checks.metrics import metric_named
from pytest_edgeconform.conformance import ranges
from pytest_edgeconform.diagnosis import explain, modules, reproducer
from pytest_edgeconform.diagnosis.attempts import attempt, gist
from pytest_edgeconform.diagnosis.quantization import rank_layers
from pytest_edgeconform.recipes.checks import probes
from pytest_edgeconform.recipes.once import once

if TYPE_CHECKING:
    from torch.fx import GraphModule
    from torch.nn import Module

    from pytest_edgeconform.checks.compare import Outputs
    from pytest_edgeconform.recipes.build import Build
    from pytest_edgeconform.rewrites import Rewrite

#: A file whose SQNR is this many dB below that of its simulation has another fault besides.
_SIMULATION_SLACK = 6


def _stage(stage: str, what: str, remedy: str = "") -> Finding:
    return Finding(Kind.CAUSE, f"cause.{stage}", f"stage: {stage}. {what}", remedy)


_EXPORT = _stage(
    "export",
    "The traced graph does not compute what the module does",
    "look for a branch on the data, or a size or value that tracing took as constant",
)
_PORT = _stage(
    "port",
    "The program's module does not compute what upstream's own entry point does",
    "compare the program's module with its reference",
)


def of_rewrite(
    build: Build, name: str, sample: str, rewrite: Rewrite, model: Module
) -> list[Finding]:
    """Why ``model``, which has this one rewrite, is not upstream."""
    return [broken_claim(rewrite), *_against_upstream(build, name, sample, model)]


def broken_claim(rewrite: Rewrite) -> Finding:
    claim = "is declared exact, and is not" if rewrite.exact else "goes past its budget"
    remedy = "mend it, or declare the budget that it needs"
    return _stage("rewrite", f"{rewrite.name} {claim}", remedy)


def before_lowering(build: Build, name: str, sample: str) -> list[Finding]:
    """Why what is lowered, with its rewrites of both kinds, is not upstream."""
    modules, expected = build.modules, build.upstream.expected(name, sample)
    final = modules.final(name, sample)
    if not modules.has_graph_rewrites(name) or _accounts_for(
        modules.eager(name, sample), final, expected
    ):
        return of_module(build, name, sample)
    if _accounts_for(modules.through(name, sample, modules.graph(name)), final, expected):
        return of_export(build, name, sample)
    first = next(
        edit
        for edit in modules.staged(name).edits
        if _accounts_for(modules.through(name, sample, edit.after), final, expected)
    )
    return [broken_claim(first.rewrite)]


@once
def of_module(build: Build, name: str, sample: str) -> list[Finding]:
    """Why the module that is exported, with all its rewrites, is not upstream."""

    def diagnose() -> Iterator[Finding]:
        model, eager = build.modules.rewritten(name)[0], build.modules.eager(name, sample)
        rewritten = _through_upstream(build, name, sample, model)
        if _accounts_for(rewritten, eager, build.upstream.expected(name, sample)):
            yield _stage("rewrite", "The rewritten model does not compute what upstream does")
            yield from _against_upstream(build, name, sample, model)
        else:
            yield _PORT
            theirs = partial(_through_upstream, build, name, sample, model)
            inputs = build.upstream.inputs(name, sample)
            ours = partial(build.modules.run, name, build.modules.rewritten(name)[1], inputs)
            yield from modules.first_divergence(theirs, ours, model, model)

    return attempt("find the stage", diagnose)


@once
def of_export(build: Build, name: str, sample: str) -> list[Finding]:
    """Why the exported graph is not the module."""

    def diagnose() -> Iterator[Finding]:
        yield _EXPORT
        inputs, paths = probes.inputs_of(build, name, sample), probes.paths_of(build, name)
        module = build.modules.rewritten(name)[1]
        yield from modules.export_divergence(build.modules.traced(name), inputs, module, paths)

    return attempt("find the module", diagnose)


@once
def of_file(build: Build, name: str, sample: str, precision: str) -> list[Finding]:
    """Why the file's outputs are not those of the module that it came from."""

    def diagnose() -> Iterator[Finding]:
        obtained = build.runs.shipped(name, sample, precision)
        if build.variant.program(name).prebuilt is not None:
            # Our own export and quantization tell nothing about a file that was built elsewhere.
            yield from _in_file(build, name, sample, precision)
            return
        given = build.upstream.inputs(name, sample)
        traced = build.modules.run(name, build.modules.traced_module(name), given)
        if _accounts_for(traced, obtained, build.modules.eager(name, sample)):
            yield from of_export(build, name, sample)
        elif build.variant.quantized(build.variant.program(name)):
            yield from _of_quantized(build, name, sample, obtained)
        else:
            yield from _in_file(build, name, sample, precision)

    return attempt("find the stage", diagnose)


def _accounts_for(between: Outputs, obtained: Outputs, expected: Outputs) -> bool:
    """Whether a step on the way already has most of the error that there is at the end."""
    early, late = (distance.worst(side.values(), expected.values()) for side in (between, obtained))
    return early > 0 and early >= late / 2


def _through_upstream(build: Build, name: str, sample: str, model: Module) -> Outputs:
    program = build.variant.program(name)
    value = build.variant.samples(program)[sample]
    return build.upstream.reference(program, build.upstream.inputs(name, sample), value, model)


def _against_upstream(build: Build, name: str, sample: str, model: Module) -> list[Finding]:
    upstream, run = build.upstream.model(), partial(_through_upstream, build, name, sample)
    return modules.first_divergence(lambda: run(upstream), lambda: run(model), upstream, model)


def _in_file(build: Build, name: str, sample: str, precision: str) -> Iterator[Finding]:
    artifact, inputs = build.runs.artifact(name, precision), probes.inputs_of(build, name, sample)
    obtained, method = build.runs.shipped(name, sample, precision), artifact.graph().name
    program, module = build.variant.program(name), build.modules.rewritten(name)[1]
    exported = partial(build.modules.exported, name) if program.prebuilt is None else None
    paths = probes.paths_of(build, name)
    source = explain.source_of(module, artifact.model, inputs, method, paths, exported)
    if program.prebuilt is None:
        source = replace(
            source,
            first_node=partial(probes.first_node, build, name, sample, precision),
            evaluable=partial(probes.evaluable, build, name),
        )
    eager, declared = build.modules.eager(name, sample), program.tolerances
    yield from explain.explain(
        artifact, inputs, obtained, eager, method, source, tolerances=declared
    )


def _of_quantized(build: Build, name: str, sample: str, obtained: Outputs) -> Iterator[Finding]:
    eager, simulated = build.modules.eager(name, sample), _simulated(build, name)
    predicted = build.modules.run(name, simulated, build.upstream.inputs(name, sample))
    seen, foreseen = (
        min(map(metric_named("sqnr"), side.values(), eager.values(), strict=False))
        for side in (obtained, predicted)
    )
    figures = f"The file's SQNR is {seen:.1f} dB; rounding alone, simulated, gives {foreseen:.1f}"
    if seen >= foreseen - _SIMULATION_SLACK:
        yield _stage("quantization", figures)
    else:
        message = f"stage: conversion or runtime. {figures}; quantize=none would find the op"
        yield Finding(Kind.CAUSE, explain.OPAQUE, message)
    exact = build.modules.exported(name).module(check_guards=False)
    inputs, paths = probes.inputs_of(build, name, sample), probes.paths_of(build, name)
    yield from rank_layers(exact, simulated, inputs, paths)


@once
def _simulated(build: Build, name: str) -> GraphModule:
    from pytest_edgeconform.backends.executorch.quantize import simulated

    variant = build.variant
    if not isinstance(lowerer := variant.backend.load_lowerer(), Quantizing):
        raise LookupError(f"the lowerer of {variant.backend.name} has no quantizer to simulate")
    with progress.step(f"calibrating a simulation of {name}"):
        made = lowerer.quantizer(variant.settings(variant.program(name)))
        return simulated(build.modules.exported(name), made, build.files.calibration(name))


def of_last_run(build: Build, name: str, precision: str) -> list[Finding]:
    """The range audit of the inputs that an fp16 program was last run on."""

    def audit() -> Iterator[Finding]:
        model, inputs = probes.evaluable(build, name), build.runner(name, precision).last_inputs
        return explain.range_causes(model, inputs, next(iter(model.methods)))

    return attempt("audit fp16's range", audit) if precision == "fp16" else []


def fp16_range(build: Build, name: str, sample: str) -> Result:
    """The range audit as a check of its own."""
    result, model = build.result("fp16_range", name, sample), probes.evaluable(build, name)
    with progress.step(f"auditing the fp16 range of {name} on {sample}"):
        found = ranges.audit(
            model, probes.inputs_of(build, name, sample), next(iter(model.methods))
        )
    result.level, result.findings, result.notes = Level.REFERENCE, found.findings, found.notes
    return result


def save_reproducer(
    build: Build, name: str, sample: str, precision: str, folder: Path, found: Sequence[Finding]
) -> str:
    """Save a failure of the file against upstream, and return a note on how to replay it."""
    try:
        program, artifact = build.variant.program(name), build.runs.artifact(name, precision)
        quantized = build.variant.quantized(program)
        in_file = {explain.CONVERSION, explain.RUNTIME, explain.OPAQUE} & {f.rule for f in found}
        command = reproducer.save(
            artifact,
            probes.inputs_of(build, name, sample),
            build.runs.shipped(name, sample, precision),
            build.upstream.expected(name, sample),
            artifact.graph().name,
            folder,
            [finding for finding in found if finding.kind is Kind.CAUSE],
            tolerances=program.tolerances,
            quantized=quantized,
            pieces=probes.pieces(build, name, sample, precision)
            if in_file and not quantized
            else (),
        )
    except Exception as error:
        return f"no reproducer was saved: {gist(error)}"
    return f"replay it with: {command}"
