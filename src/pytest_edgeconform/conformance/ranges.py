"""The fp16 range audit: which values would overflow, found on the CPU in fp32."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.backends import plain
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.conformance.sums import MEANS, ROW_NORMS, inner_sums, kind
from pytest_edgeconform.formats.graph import Model, Node, Tensor
from pytest_edgeconform.formats.onnx import has_halves

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

LIMIT = 65504
_SHOWN = 3

#: An attention mask of -1e9 becomes -Inf, which does no harm as it passes through these ops...
_CARRIERS = {"add", "cast", "tocopy", "todimordercopy", "dequantize", "prepack", "identity"}
_CARRIERS |= {"where", "select", "selectv2", "maskedfill", "trilu", "clone", "clonedimorder"}
_CARRIERS |= {"full", "fulllike", "fill", "scalartensor", "constantofshape", "broadcastto", "tile"}
_CARRIERS |= {"reshape", "viewcopy", "transpose", "permutecopy", "slice", "slicecopy", "gather"}
_CARRIERS |= {"expand", "expandcopy", "unsqueeze", "unsqueezecopy", "concat", "concatenation"}
_CARRIERS |= {"cat", "pad", "padv2", "constantpadnd", "stridedslice"}
#: ...or where it ends in these, which give the same for -Inf.
_SOFTMAXES = {"softmax", "safesoftmax"}
_ABSORBERS = {"sdpa", "attention", "exp", "sigmoid", "logistic", "tanh", "relu", "equal", "eq"}
_ABSORBERS |= {"maxpool", "maxpool2d", "maxpool2dwithindices", *_SOFTMAXES}
#: A bound of either sign may be infinite.
_CLAMPS = {"clip", "clamp", "min", "max", "minimum", "maximum"}

_SQUARES = {"squareddifference", "square", "pow", "mul"}
_BEFORE_ROOT = {"add", "mul", "reshape", "viewcopy"}


@dataclass(frozen=True)
class Reach:
    """The largest magnitude of one tensor or sum."""

    node: Node
    what: str
    value: float

    def __str__(self) -> str:
        return f"the {self.what} of {self.node.op} (node {self.node.id}) reaches {self.value:.6g}"


@dataclass
class Audit:
    findings: list[Finding] = field(default_factory=list)
    #: Those of the findings that no input can be blamed for: a constant that fp16 cannot hold.
    constants: list[Finding] = field(default_factory=list)
    #: The values that come nearest to the limit without passing it, with their headroom.
    notes: list[str] = field(default_factory=list)


def audit(model: Model, inputs: Sequence[Array], method: str) -> Audit:
    """Audit one sample. An overflow is reported where it starts, and not again as it spreads."""
    watch, result = _Watch(model), Audit()
    try:
        with np.errstate(all="ignore"):
            for step in plain.steps(model, inputs, method):
                watch.see(*step)
    except Refused as refusal:
        message = f"the fp16 range audit cannot evaluate this file on the CPU: {refusal}"
        result.findings.append(Finding(Kind.UNVERIFIED, "fp16.unaudited", message))
    fixed = [reach for reach in watch.overflows if reach.what == "constant"][:_SHOWN]
    shown = dict.fromkeys((*watch.overflows[:_SHOWN], *fixed))
    result.findings += map(watch.finding, shown)
    result.constants += map(watch.finding, fixed)
    message = "the fp16 range audit does not see the values inside {}"
    result.findings += [
        Finding(Kind.UNVERIFIED, "fp16.unaudited", message.format(node.op)).at(node)
        for node in watch.unseen
    ]
    if (more := len(watch.overflows) - len(shown)) > 0:
        result.notes.append(f"{more} later nodes leave fp16's range too")
    for reach in sorted(watch.within, key=lambda reach: -reach.value)[:_SHOWN]:
        place = f" at {reach.node.origin}" if str(reach.node.origin) else ""
        headroom = float(f"{LIMIT / reach.value:.3g}")
        result.notes.append(f"fp16 headroom is {headroom:,g}x{place}: {reach}")
    return result


def _extremes(array: Array | None) -> tuple[float, float]:
    """The magnitudes below and above zero. An Inf or NaN that fp32 has too is no fault of fp16."""
    if array is None or array.dtype.kind != "f":
        return 0.0, 0.0
    low, high = float(array.min(initial=0)), float(array.max(initial=0))
    if math.isfinite(low) and math.isfinite(high):
        return -low, high
    low, high = _extremes(array[np.isfinite(array)])
    return low, math.inf if array.dtype == np.float16 and np.isposinf(array).any() else high


class _Watch:
    def __init__(self, model: Model) -> None:
        self.overflows: list[Reach] = []
        self.within: list[Reach] = []
        self.unseen: list[Node] = []
        # ONNX Runtime keeps to a file's types, so a file with halves has chosen where they are.
        self._halves_only = model.format == "onnx" and has_halves(model)
        self._spread: set[Tensor] = set()
        self._readers: dict[Tensor | None, list[Node]] = {}
        self._makers: dict[Tensor | None, Node] = {}
        for node in model.nodes():
            self._makers |= dict.fromkeys(node.outputs, node)
            for tensor in node.inputs:
                self._readers.setdefault(tensor, []).append(node)

    def see(
        self, node: Node, inputs: Sequence[Array | None], outputs: Sequence[Array | None]
    ) -> None:
        if node.subgraphs and kind(node) not in (*ROW_NORMS, "groupnorm"):
            self.unseen.append(node)
        if self._halves_only and all(tensor.dtype != "float16" for tensor in node.outputs):
            return
        sizes = [max(_extremes(array)) for array in outputs]
        if self._spread.isdisjoint(node.inputs):
            reaches = sorted(self._reaches(node, inputs, outputs), key=lambda reach: -reach.value)
            if not reaches or not reaches[0].value:
                return
            if reaches[0].value <= LIMIT:
                self.within.append(reaches[0])
                return
            fixed = [reach for reach in reaches if reach.what == "constant" and reach.value > LIMIT]
            self.overflows.append((fixed or reaches)[0])
        self._spread.update(t for t, size in zip(node.outputs, sizes, strict=True) if size > LIMIT)

    def _reaches(
        self, node: Node, inputs: Sequence[Array | None], outputs: Sequence[Array | None]
    ) -> Iterator[Reach]:
        op = kind(node)
        for tensor, array in zip(node.outputs, outputs, strict=True):
            low, high = _extremes(array)
            mask = low > LIMIT and op in _CARRIERS and tensor in self._readers
            yield Reach(node, "output", high if mask else max(low, high))
        for given, array in zip(node.inputs, inputs, strict=True):
            low, high = _extremes(array)
            if given is None or array is None or (op in _CLAMPS and given.constant):
                continue
            if low > LIMIT and op in _SOFTMAXES:
                low = _extremes(np.minimum(array.max(-1), 0))[0]  # A line that is all masked.
            elif op in _CARRIERS or op in _ABSORBERS or op in _CLAMPS:
                low = 0
            if max(low, high) > LIMIT or given not in self._makers:
                yield Reach(node, "constant" if given.constant else "input", max(low, high))
        if outputs and outputs[0] is not None:
            for what, values in inner_sums(node, inputs, outputs[0]):
                yield Reach(node, what, max(_extremes(values)))

    def finding(self, reach: Reach) -> Finding:
        message = f"fp16 overflow: {reach}, and fp16's limit is {LIMIT}"
        if self._in_norm(reach):
            remedy, rewrite = "scale the norm's input down before it is squared", "fp16_safe_norm"
        else:
            finite = math.isfinite(reach.value)
            by = f" by {2 ** math.ceil(math.log2(reach.value / LIMIT))} or more" if finite else ""
            remedy, rewrite = f"scale these values down{by}, or run in fp32", ""
        return Finding(Kind.WRONG, "fp16.overflow", message, remedy, rewrite).at(reach.node)

    def _in_norm(self, reach: Reach) -> bool:
        """Whether it is in a layer or RMS norm: one op, or the root of a mean of squares."""
        node = reach.node
        if kind(node) in (*ROW_NORMS, "groupnorm"):
            return reach.what.startswith("sum")
        if kind(node) in MEANS and reach.what == "sum":
            node = self._makers.get(node.inputs[0], node)
        squared = kind(node) != "mul" or node.inputs[0] is node.inputs[1]
        if kind(node) not in _SQUARES or not squared:
            return False
        means = [reader for reader in self._next(node) if kind(reader) in (*MEANS, "sum")]
        return any(_over_last_axis(mean) and self._before_root(mean) for mean in means)

    def _next(self, node: Node) -> list[Node]:
        return [reader for tensor in node.outputs for reader in self._readers.get(tensor, ())]

    def _before_root(self, node: Node, depth: int = 4) -> bool:
        return any(
            kind(reader) in ("rsqrt", "sqrt")
            or (depth and kind(reader) in _BEFORE_ROOT and self._before_root(reader, depth - 1))
            for reader in self._next(node)
        )


def _over_last_axis(mean: Node) -> bool:
    """Given the benefit of the doubt where the file does not fix the shapes."""
    source, kept = mean.inputs[0], mean.outputs[0].numel
    if source is None or not (source.shape and source.numel and kept):
        return True
    return source.numel // kept == source.shape[-1]
