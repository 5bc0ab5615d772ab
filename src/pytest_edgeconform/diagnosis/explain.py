"""Why a file's outputs differ from their reference: the stage, the node, and fp16's range."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform import progress
from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.checks.distance import worst
from pytest_edgeconform.checks.findings import Finding, Kind, Level
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.conformance import ranges
from pytest_edgeconform.formats.graph import Model, Node
from pytest_edgeconform.formats.onnx import has_halves

if TYPE_CHECKING:
    from pytest_edgeconform.checks.compare import Outputs
    from pytest_edgeconform.formats.graph import Array

#: The rules of the findings that say which stage is at fault, and at which node.
CONVERSION, RUNTIME, OPAQUE = "cause.conversion", "cause.runtime", "cause.opaque"
FIRST_NODE = "cause.first-node"
_IN_RANGE = "cause.in-range"
NO_NODE = Finding(
    Kind.CAUSE,
    "cause.no-node",
    "no node is wrong by itself: the error builds up, or comes from fused nodes",
)


@dataclass(frozen=True)
class Source:
    """What the PyTorch model can tell that its file cannot, where it is at hand."""

    #: The first module at which the file, evaluated on the CPU, leaves the model.
    first_module: Callable[[], Iterable[Finding]]
    #: The first op that the backend gets wrong, for backends whose runs cannot be bisected.
    first_node: Callable[[], Iterable[Finding]]
    #: A file of the same program that the CPU can evaluate.
    evaluable: Callable[[], Model]


def explain(
    artifact: Artifact,
    inputs: Sequence[Array],
    obtained: Outputs,
    expected: Outputs,
    method: str,
    source: Source | None = None,
) -> list[Finding]:
    """The causes of a mismatch. It never raises, so that it cannot hide the verdict."""

    def audit() -> Iterator[Finding]:
        if _precision(artifact) == "fp16" and not _quantized(artifact.model):
            model = source.evaluable() if source else artifact.model
            yield from range_causes(model, inputs, method)

    locate = partial(_locate, artifact, inputs, obtained, expected, method, source)
    with progress.step(f"diagnosing {artifact.subject}"):
        found = attempt("find the stage and the node", locate)
        audited = attempt("audit fp16's range", audit)
    if any(finding.rule == _IN_RANGE for finding in audited):
        found = [_or_rounding(finding) for finding in found]
    return found + audited


def _or_rounding(finding: Finding) -> Finding:
    """In fp16, a search cannot tell a node's fault from its rounding, unless a rule names it."""
    if finding.rule != FIRST_NODE or finding.remedy or finding.rewrite:
        return finding
    doubt = "this may be no more than its rounding to fp16, which later layers magnify"
    return replace(finding, message=f"{finding.message}\n{doubt}")


def attempt(goal: str, diagnose: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """What ``diagnose`` finds, and if it fails on the way, a finding that says so."""
    causes: list[Finding] = []
    try:
        for finding in diagnose():
            causes.append(replace(finding, kind=Kind.CAUSE))
    except Exception as error:
        causes.append(Finding(Kind.CAUSE, "cause.unknown", f"could not {goal}: {gist(error)}"))
    return causes


def gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _precision(artifact: Artifact) -> str:
    halves = artifact.model.format == "onnx" and has_halves(artifact.model)
    return "fp16" if halves else str(artifact.settings["precision"])


def _quantized(model: Model) -> bool:
    """Whether activations are rounded to integers, which no tolerance for floats describes."""
    return any(
        "quantize" in node.op.lower().replace("dequantize", "")
        or any(tensor.quantization for tensor in node.outputs)
        for node in model.nodes()
    )


def _finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def _locate(
    artifact: Artifact,
    inputs: Sequence[Array],
    obtained: Outputs,
    expected: Outputs,
    method: str,
    source: Source | None,
) -> Iterator[Finding]:
    model, limit = artifact.model, DEFAULT_ERROR[_precision(artifact)] or 0
    if not plain.evaluable(model):
        message = "stage: conversion or runtime. Only its own runtime can evaluate this delegate"
        remedy = "" if source else "check the model through a recipe, which finds the op"
        yield Finding(Kind.CAUSE, OPAQUE, message, remedy)
        yield from source.first_node() if source else ()
        return
    ours = list(obtained.values())
    cpu = ours if artifact.runner.level is Level.REFERENCE else plain.outputs(model, inputs, method)
    on_cpu, seen = (worst(side, expected.values()) for side in (cpu, ours))
    if seen <= limit and not all(map(_finite, expected.values())):
        # The two sides agree, and fail only for the NaN or Inf that they share.
        return
    between = worst(ours, cpu)
    # Under a tolerance that is tighter than the default, the larger share of the error decides.
    file_wrong = on_cpu > limit or on_cpu >= seen / 2
    if file_wrong:
        stage = "conversion or quantization" if _quantized(model) else "conversion"
        message = f"stage: {stage}. The file is wrong on the CPU too ({_shown(on_cpu)})"
        remedy = "check that the reference is this model's, and what changed it before the export"
        yield Finding(Kind.CAUSE, CONVERSION, message, "" if source else remedy)
        yield from source.first_module() if source else ()
    if file_wrong and (between <= limit or _quantized(model)):
        return
    how = "differs from the CPU as well" if file_wrong else "alone is wrong"
    message = f"stage: runtime. {artifact.backend.name} {how} ({_shown(between)})"
    right = "" if file_wrong else f"; plain CPU kernels run the file right ({_shown(on_cpu)})"
    yield Finding(Kind.CAUSE, RUNTIME, message + right)
    yield from _first_node(artifact, inputs, method, source)


def _shown(error: float) -> str:
    return f"error {error:.3g}" if math.isfinite(error) else "other shapes, NaN or Inf"


def _first_node(
    artifact: Artifact, inputs: Sequence[Array], method: str, source: Source | None
) -> Iterator[Finding]:
    """What a search finds, with the cure of a rule that it meets; or else what the rules name."""
    profile = artifact.backend.load_profile(artifact.settings)
    rules = [f for f in profile.findings(artifact.model) if f.kind is Kind.WRONG] if profile else []
    found = [f for f in _search(artifact, inputs, method, source) if f != NO_NODE or not rules]
    for finding in found:
        known = next((rule for rule in rules if _same_place(finding, rule)), finding)
        yield replace(finding, remedy=known.remedy, rewrite=known.rewrite)
    if rules and not found:
        message = f"the likely cause is a known fault of this runtime: {rules[0].message}"
        yield replace(rules[0], rule=FIRST_NODE, message=message)


def _search(
    artifact: Artifact, inputs: Sequence[Array], method: str, source: Source | None
) -> Iterable[Finding]:
    name = artifact.backend.name
    if name == "litert-gpu":
        from pytest_edgeconform.backends.litert import taps as litert

        node = litert.bisect(artifact.model, artifact.settings, inputs, method)
    elif name in ("onnx", "onnx-webgpu"):
        from pytest_edgeconform.backends.onnx import taps as onnx

        node = onnx.bisect(artifact.model, artifact.settings, inputs, name == "onnx-webgpu")
    else:
        return source.first_node() if source else ()
    if node is None:
        return [NO_NODE]
    message = f"the first node that {name} gets wrong is {_call(node)}"
    return [Finding(Kind.CAUSE, FIRST_NODE, message).at(node)]


def _same_place(found: Finding, rule: Finding) -> bool:
    """An op of the exported graph is no node of the file, and is known by its module and line."""
    ours, theirs = (found.nodes, rule.nodes) if found.nodes else (found.where, rule.where)
    return not set(ours).isdisjoint(theirs)


def _call(node: Node) -> str:
    operands = ", ".join(
        f"constant {tensor}" if tensor.constant else str(tensor) for tensor in node.inputs if tensor
    )
    return f"{node.op} (node {node.id}) of {operands}"


def range_causes(model: Model, inputs: Sequence[Array], method: str) -> Iterator[Finding]:
    found = ranges.audit(model, inputs, method)
    yield from found.findings
    if not found.findings and found.notes:
        message = f"every value is in range; {found.notes[0]}"
        remedy = "if it passes in fp32, this is rounding: ship fp32, or declare a tolerance"
        yield Finding(Kind.CAUSE, _IN_RANGE, message, remedy)
