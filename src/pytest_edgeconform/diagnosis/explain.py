"""Why a file's outputs differ from their reference: the stage, the node, and fp16's range."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform import progress
from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.base import Runner
from pytest_edgeconform.checks.compare import Comparison, compare
from pytest_edgeconform.checks.distance import worst
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.conformance import ranges
from pytest_edgeconform.diagnosis.attempts import attempt
from pytest_edgeconform.diagnosis.shapes import shape_causes
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.formats.graph import Model, Node
from pytest_edgeconform.formats.onnx import has_halves

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.nn import Module

    from pytest_edgeconform.checks.compare import Outputs
    from pytest_edgeconform.formats.graph import Array

#: The rules of the findings that say which stage is at fault, and at which node.
CONVERSION, RUNTIME, OPAQUE = "cause.conversion", "cause.runtime", "cause.opaque"
FIRST_NODE = "cause.first-node"
NO_NODE = Finding(
    Kind.CAUSE,
    "cause.no-node",
    "no node is wrong by itself: the error builds up, or comes from fused nodes",
)
_IN_RANGE = "cause.in-range"
#: An error past this is not put down to rounding. It is ten times fp16's default limit.
_MAX_ROUNDING = 0.2


@dataclass(frozen=True)
class Source:
    """What the PyTorch model can tell that its file cannot, where it is at hand."""

    #: The first module at which the file, evaluated on the CPU, leaves the model.
    first_module: Callable[[], Iterable[Finding]]
    #: The first op that the backend gets wrong, found by lowering parts of the model again.
    #: ``None`` for a file that was lowered elsewhere, of which that would tell nothing.
    first_node: Callable[[], Iterable[Finding]] | None = None
    #: A file of the same program that the CPU can evaluate, where this one may not be.
    evaluable: Callable[[], Model] | None = None
    #: The floor of the error in fp16, and the layers that add most to it, from a simulation.
    rounding: Callable[[], Iterable[Finding]] = tuple


def source_of(
    module: Module,
    model: Model,
    inputs: Sequence[Array],
    method: str,
    paths: Mapping[str, str] | None = None,
    exported: Callable[[], ExportedProgram] | None = None,
) -> Source:
    """What ``explain`` needs to name the first module at which a file leaves ``module``.

    ``model`` is a file that somebody exported from ``module``, which takes the ``inputs`` of its
    ``method`` by position. Where ``module`` wraps the user's own, ``paths`` gives for each of its
    module paths the one to show. Nothing runs until ``explain`` asks; it then calls the
    module once, in the mode that it is in. A failure in fp16 is simulated on the program that
    ``exported`` gives, or else on a new export of ``module``.
    """

    def first_module() -> list[Finding]:
        from pytest_edgeconform.diagnosis.modules import file_divergence

        return file_divergence(model, inputs, method, module, paths or {})

    def rounding() -> Iterator[Finding]:
        import torch

        from pytest_edgeconform.diagnosis.fp16.ranking import Ranking

        tensors = tuple(map(torch.tensor, inputs))
        program = exported() if exported else torch.export.export(module, tensors)
        return Ranking(program, tensors, paths).findings()

    return Source(first_module, rounding=rounding)


def explain(
    artifact: Artifact,
    inputs: Sequence[Array],
    obtained: Outputs,
    expected: Outputs,
    method: str,
    source: Source | None = None,
    *,
    tolerances: Sequence[Tolerance] = (),
) -> list[Finding]:
    """The causes of a mismatch in values or shapes. It never raises, so it cannot hide the verdict.

    ``obtained`` has every output of ``method``, in the file's order, and ``expected`` those that
    were compared, under the same names. ``tolerances`` are the declared ones, by which a run on
    the CPU is judged too.
    """
    expected = {name: array for name, array in expected.items() if name in obtained}
    case = _Mismatch(artifact, inputs, obtained, expected, method, source, tolerances)
    with progress.step(f"diagnosing {artifact.subject}"):
        shapes = partial(shape_causes, artifact.graph(method), inputs, obtained, expected)
        found = attempt("compare the shapes", shapes)
        found += attempt("find the stage and the node", case.locate)
        found += attempt("read the file for known causes", lambda: case.known_causes)
        found = case.weigh_rounding(found + attempt("audit fp16's range", case.audit))
        return found + attempt("simulate fp16", partial(case.rounding, found))


def range_causes(model: Model, inputs: Sequence[Array], method: str) -> Iterator[Finding]:
    """What the fp16 range audit finds, or else how near to the limit the values come."""
    found = ranges.audit(model, inputs, method)
    yield from found.findings
    if not found.findings and found.notes:
        yield Finding(Kind.CAUSE, _IN_RANGE, f"every value is in range; {found.notes[0]}")


@dataclass
class _Mismatch:
    artifact: Artifact
    inputs: Sequence[Array]
    obtained: Outputs
    expected: Outputs
    method: str
    source: Source | None
    tolerances: Sequence[Tolerance]
    #: Whether something has shown that this is more than the rounding of fp16.
    _real_fault: bool = False
    #: Whether something has shown that the file is wrong in fp32 too.
    _in_fp32: bool = False

    def locate(self) -> Iterator[Finding]:
        model, ours = self.artifact.model, self.obtained
        finite = all(map(_finite, self.expected.values()))
        if not self._error(ours) or (not finite and self._right(ours, self._precision)):
            # The values agree. What fails is their type, or the NaN or Inf that they share.
            return
        sizes = self._compare(ours, self._precision).measurements
        parts = [m.value or 0 for m in sizes if m.metric == "part_error"]
        self._real_fault = max(self._error(ours), *parts, 0) > _MAX_ROUNDING
        self._in_fp32 = bool(self._rules)
        if (cpu := self._on_cpu()) is None:
            message = "stage: conversion or runtime. Only its own runtime can evaluate this file"
            search = self.source and self.source.first_node
            message += "" if search else "; a recipe that lowers the model would find the op"
            yield Finding(Kind.CAUSE, OPAQUE, message)
            yield from search() if search else ()
            return
        if not self._wrong(cpu):
            yield from self._runtime("alone is wrong", cpu, "the CPU runs the file right")
            return
        if self._right(cpu, self._precision) and not self._right(ours, self._precision):
            yield from self._runtime(
                "adds most of the error",
                cpu,
                "the CPU is within fp16's limit, and not within fp32's",
            )
            return
        if plain.optimizes(model) and not self._wrong(bare := self._run(plain.open_plain)):
            how = "is wrong, and so is the optimized run on the CPU"
            yield from self._runtime(how, bare, "plain CPU kernels run the file right")
            return
        yield from self._conversion(cpu)
        if not _quantized(model) and not self._right(ours, self._precision, cpu):
            yield from self._runtime("differs from the CPU as well", cpu)

    @cached_property
    def known_causes(self) -> list[Finding]:
        return self.artifact.backend.causes_in(self.artifact.model, self.method)

    def audit(self) -> Iterator[Finding]:
        if self._precision == "fp16" and not _quantized(self.artifact.model):
            twin = self.source and self.source.evaluable
            yield from range_causes(
                twin() if twin else self.artifact.model, self.inputs, self.method
            )

    def rounding(self, found: Sequence[Finding]) -> Iterable[Finding]:
        """The simulation of fp16, unless the file is known to be wrong in any precision."""
        ours = self._precision == "fp16" and not _quantized(self.artifact.model)
        staged = any(finding.rule in (RUNTIME, OPAQUE, CONVERSION) for finding in found)
        return (
            self.source.rounding() if self.source and ours and staged and not self._in_fp32 else ()
        )

    def weigh_rounding(self, found: list[Finding]) -> list[Finding]:
        """Say that it may be fp16's rounding, where nothing overflows and nothing rules it out."""
        if self._real_fault or self._in_fp32 or all(finding.rule != _IN_RANGE for finding in found):
            return found
        remedy = "if it passes in fp32, this is rounding: ship fp32, or declare a tolerance"
        doubt = "this may be no more than its rounding to fp16, which later layers magnify"

        def hedged(finding: Finding) -> Finding:
            if finding.rule == FIRST_NODE:
                return replace(finding, message=f"{finding.message}\n{doubt}")
            return replace(finding, remedy=remedy) if finding.rule == _IN_RANGE else finding

        return list(map(hedged, found))

    @cached_property
    def _cpu_precision(self) -> str:
        """A CPU computes in the file's own types."""
        model = self.artifact.model
        return "fp16" if model.format == "onnx" and has_halves(model) else "fp32"

    @property
    def _precision(self) -> str:
        halves = self._cpu_precision == "fp16"
        return "fp16" if halves else str(self.artifact.settings["precision"])

    def _on_cpu(self) -> Outputs | None:
        """The outputs on the format's CPU backend, or ``None`` if the CPU cannot evaluate it."""
        if self.artifact.runner.level is Level.REFERENCE:
            return self.obtained
        try:
            return self._run(plain.open_cpu)
        except Refused as refusal:
            if any(finding.kind is not Kind.UNVERIFIED for finding in refusal.findings):
                raise
        except Unavailable:
            if plain.evaluable(self.artifact.model):
                raise
        return None

    def _run(self, opener: Callable[[Model], Runner]) -> Outputs:
        with closing(opener(self.artifact.model)) as runner:
            return dict(zip(self.obtained, runner.run(self.inputs, self.method), strict=False))

    def _error(self, outputs: Outputs, reference: Outputs | None = None) -> float:
        reference = reference or self.expected
        return worst((outputs[name] for name in reference), reference.values())

    def _right(self, outputs: Outputs, precision: str, reference: Outputs | None = None) -> bool:
        """Whether a check at this precision would pass these outputs."""
        found = self._compare(outputs, precision, reference).findings
        return all(finding.kind is Kind.UNVERIFIED for finding in found)

    def _compare(
        self, outputs: Outputs, precision: str, reference: Outputs | None = None
    ) -> Comparison:
        reference = reference or self.expected
        declared = self.tolerances if reference is self.expected else ()
        floors = any(t.precision in (None, "quantized") and t.limit for t in declared)
        return compare(
            {name: _like(outputs[name], array) for name, array in reference.items()},
            reference,
            precision="quantized" if floors and _quantized(self.artifact.model) else precision,
            tolerances=declared,
            nonfinite=list(reference),
        )

    def _wrong(self, cpu: Outputs) -> bool:
        if not self._right(cpu, self._cpu_precision):
            return True
        # Both pass here, so the check had a tighter limit. The larger share of the error decides.
        tighter = self._right(self.obtained, self._precision)
        return tighter and self._error(cpu) >= self._error(self.obtained) / 2

    def _conversion(self, cpu: Outputs) -> Iterator[Finding]:
        self._in_fp32 |= self._cpu_precision == "fp32" and not self._right(cpu, "fp16")
        stage = "conversion or quantization" if _quantized(self.artifact.model) else "conversion"
        message = f"stage: {stage}. The file is wrong on the CPU too ({_shown(self._error(cpu))})"
        remedy = "check that the reference is this model's, and what changed it before the export"
        yield Finding(
            Kind.CAUSE, CONVERSION, message, "" if self.source or self.known_causes else remedy
        )
        if self.source:
            modules = list(self.source.first_module())
            self._real_fault |= any(finding.where for finding in modules)
            yield from modules

    def _runtime(self, how: str, cpu: Outputs, right: str = "") -> Iterator[Finding]:
        between = _shown(self._error(self.obtained, cpu))
        message = f"stage: runtime. {self.artifact.backend.name} {how} ({between})"
        if right:
            message += f"; {right} ({_shown(self._error(cpu))})"
        yield Finding(Kind.CAUSE, RUNTIME, message)
        yield from self._first_node()

    @cached_property
    def _rules(self) -> list[Finding]:
        """The runtime's known faults that this file meets."""
        artifact = self.artifact
        profile = artifact.backend.load_profile(artifact.settings)
        found = profile.findings(artifact.model) if profile else []
        return [finding for finding in found if finding.kind is Kind.WRONG]

    def _first_node(self) -> Iterator[Finding]:
        """What a search finds, with the cure of a rule that it meets; or what the rules name."""
        rules = self._rules
        found = [finding for finding in self._search() if finding != NO_NODE or not rules]
        for finding in found:
            known = next((rule for rule in rules if _same_place(finding, rule)), finding)
            yield replace(finding, remedy=known.remedy, rewrite=known.rewrite)
        if rules and not found:
            message = f"the likely cause is a known fault of this runtime: {rules[0].message}"
            yield replace(rules[0], rule=FIRST_NODE, message=message)

    def _search(self) -> Iterable[Finding]:
        artifact = self.artifact
        if (bisect := artifact.backend.load_bisect()) is None:
            return self.source.first_node() if self.source and self.source.first_node else ()
        if (culprit := bisect(artifact.model, artifact.settings, self.inputs, self.method)) is None:
            return [NO_NODE]
        self._in_fp32 |= culprit.precision == "fp32"
        message = f"the first node that {artifact.backend.name} gets wrong is {_call(culprit.node)}"
        return [Finding(Kind.CAUSE, FIRST_NODE, message).at(culprit.node)]


def _quantized(model: Model) -> bool:
    """Whether activations are rounded to integers, which no tolerance for floats describes."""
    return any(
        "quantize" in node.op.lower().replace("dequantize", "")
        or any(tensor.quantization for tensor in node.outputs)
        for node in model.nodes()
    )


def _finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def _like(array: Array, reference: Array) -> Array:
    """In the reference's type, where that is only of another width."""
    if array.dtype.kind != reference.dtype.kind or array.dtype.kind not in "fi":
        return array
    with np.errstate(over="ignore"):
        return array.astype(reference.dtype, copy=False)


def _shown(error: float) -> str:
    return f"error {error:.3g}" if math.isfinite(error) else "other shapes, NaN or Inf"


def _same_place(found: Finding, rule: Finding) -> bool:
    """An op of the exported graph is no node of the file, and is known by its module and line."""
    ours, theirs = (found.nodes, rule.nodes) if found.nodes else (found.where, rule.where)
    return not set(ours).isdisjoint(theirs)


def _call(node: Node) -> str:
    operands = ", ".join(
        f"constant {tensor}" if tensor.constant else str(tensor) for tensor in node.inputs if tensor
    )
    return f"{node.op} (node {node.id}) of {operands}"
