"""The fp16 range audit: which values would overflow, found on the CPU in fp32."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.backends import plain
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.conformance.infinities import (
    ABSORBERS,
    COMPARISONS,
    INFINITE,
    LIMIT,
    MOVERS,
    SOFTMAXES,
    Saturations,
    carries_mask,
)
from pytest_edgeconform.conformance.sums import MEANS, ROW_NORMS, inner_sums, kind, softmax_axes
from pytest_edgeconform.formats.graph import Model, Node, Tensor
from pytest_edgeconform.formats.onnx import has_halves, reads
from pytest_edgeconform.formats.onnx_proto import dtype_name

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: A value overflows; or only a sum inside an op does, which a kernel may keep in float32.
OVERFLOW, SUM_OVERFLOW = "fp16.overflow", "fp16.sum-overflow"
_SHOWN = 3
#: A mask is at least this far below zero, in a float16 file too.
_MASK = 6e4

_NORMS = (*ROW_NORMS, "groupnorm")
#: Their values are constants, even where their shape comes from an input.
_FILLS = ("constantofshape", "full", "fulllike")
_SQUARES = {"squareddifference", "square", "pow", "mul"}
_BEFORE_ROOT = {"add", "mul", "reshape", "viewcopy"}


@dataclass(frozen=True)
class Reach:
    """The largest magnitude of one tensor or sum."""

    node: Node
    what: str
    value: float
    #: Whether it is a sum that the op keeps to itself, of terms that are all in range.
    inner: bool = False

    def __str__(self) -> str:
        return f"the {self.what} of {self.node.op} (node {self.node.id}) reaches {self.value:.6g}"


@dataclass
class Audit:
    """What the audit of one sample found."""

    #: ``OVERFLOW``, ``SUM_OVERFLOW``, and ``fp16.unaudited`` for what could not be seen.
    findings: list[Finding] = field(default_factory=list)
    #: Those of the findings that no input can be blamed for: a constant that fp16 cannot hold.
    constants: list[Finding] = field(default_factory=list)
    #: The values that come nearest to the limit without passing it, with their headroom.
    notes: list[str] = field(default_factory=list)


def audit(model: Model, inputs: Sequence[Array], method: str) -> Audit:
    """Audit one sample. An overflow is reported where it starts, and not again as it spreads.

    Raises ``Unavailable`` where the format's CPU runtime is not installed.
    """
    watch, result = _Watch(model, method), Audit()
    try:
        with np.errstate(all="ignore"):
            for step in plain.steps(model, inputs, method):
                watch.see(*step)
    except Refused as refusal:
        message = f"the fp16 range audit cannot evaluate this file on the CPU: {refusal}"
        result.findings.append(Finding(Kind.UNVERIFIED, "fp16.unaudited", message))
    overflows = [reach for reach in watch.overflows if not watch.saturations.harmless(reach)]
    worst_first = sorted(overflows, key=lambda reach: (reach.what != "constant", reach.inner))
    shown = [reach for reach in overflows if reach in worst_first[:_SHOWN]]
    result.findings += map(watch.finding, shown)
    result.constants += (watch.finding(reach) for reach in shown if reach.what == "constant")
    message = "the fp16 range audit does not see all the values inside {}"
    result.findings += [
        Finding(Kind.UNVERIFIED, "fp16.unaudited", message.format(node.op)).at(node)
        for node in watch.unseen.values()
    ]
    if more := len(overflows) - len(shown):
        result.notes.append(f"{more} other nodes leave fp16's range too")
    for reach in [reach for reach in watch.overflows if reach not in overflows][:1]:
        result.notes.append(f"{reach}, but only on its way into a function that saturates")
    for reach in sorted(watch.within.values(), key=lambda reach: -reach.value)[:_SHOWN]:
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
    def __init__(self, model: Model, method: str) -> None:
        self.overflows: list[Reach] = []
        #: By node id, since the nodes of a loop or a function run more than once.
        self.within: dict[str, Reach] = {}
        self.unseen: dict[str, Node] = {}
        self.saturations = Saturations[Reach](model.methods[method].outputs)
        # ONNX Runtime keeps to a file's types, so a file with halves has chosen where they are.
        self._halves_only = model.format == "onnx" and has_halves(model)
        self._untyped_halves: set[Tensor] = set()
        self._extremes: dict[Tensor, tuple[float, float]] = {}
        #: What an overflow has reached, and what is computed from constants alone.
        self._spread: set[Tensor] = set()
        self._fixed: set[Tensor] = set()
        #: What holds -Inf from fp16, which a cast to float32 does not undo.
        self._sunk: set[Tensor] = set()
        self._readers: dict[Tensor | None, list[Node]] = {}
        self._makers: dict[Tensor | None, Node] = {}
        for node in model.nodes():
            self._makers |= dict.fromkeys(node.outputs, node)
            for tensor in node.inputs:
                self._readers.setdefault(tensor, []).append(node)

    def see(
        self, node: Node, inputs: Sequence[Array | None], outputs: Sequence[Array | None]
    ) -> None:
        if node.subgraphs and kind(node) not in _NORMS:
            self.unseen[node.id] = node
        self._follow(node, outputs)
        self.saturations.see(node, inputs, outputs)
        spreading = not self._spread.isdisjoint(node.inputs)
        # The nodes of a loop or a function run again, on other values.
        self._spread.difference_update(node.outputs)
        sunk = [tensor for tensor in node.inputs if tensor in self._sunk]
        self._sunk.difference_update(node.outputs)
        self._sunk.update(
            tensor
            for tensor in node.outputs
            if self._extremes[tensor][0] >= INFINITE and (sunk or self._in_fp16(tensor))
        )
        if not node.outputs or not (sunk or any(map(self._in_fp16, node.outputs))):
            return
        if self._seen_inside(node):
            # What a call returns past the range without an overflow inside is a mask.
            graphs = self._makers[node.outputs[0]].subgraphs
            spreading |= any(not self._spread.isdisjoint(graph.outputs) for graph in graphs)
        elif not spreading:
            spreading = self._judge(node, inputs, outputs)
        if spreading:
            self._spread.update(t for t in node.outputs if max(self._extremes[t]) >= INFINITE)

    def _seen_inside(self, node: Node) -> bool:
        """Whether it is a call whose own nodes have just been judged."""
        written = self._makers.get(node.outputs[0])
        return bool(written and written.subgraphs and not node.subgraphs)

    def _judge(
        self, node: Node, inputs: Sequence[Array | None], outputs: Sequence[Array | None]
    ) -> bool:
        """Note how near a node comes to the limit, and say whether it is past it."""
        reaches = list(self._reaches(node, inputs, outputs))
        if past := [reach for reach in reaches if reach.value >= INFINITE]:
            self._overflow(past, outputs)
            return True
        known = [self.within[node.id]] if node.id in self.within else []
        if sized := [reach for reach in reaches + known if reach.value]:
            self.within[node.id] = max(sized, key=lambda reach: reach.value)
        return False

    def _follow(self, node: Node, outputs: Sequence[Array | None]) -> None:
        """Note what is known of a node's results."""
        self._extremes.update(zip(node.outputs, map(_extremes, outputs), strict=True))
        fixed = kind(node) in _FILLS or all(map(self._is_fixed, reads(node)))
        (self._fixed.update if fixed else self._fixed.difference_update)(node.outputs)
        # A function's tensors have no types of their own.
        if self._halves_only and (untyped := [t for t in node.outputs if t.dtype == "?"]):
            cast = node.attributes.get("to") if node.op == "Cast" else None
            half = dtype_name(cast) == "float16" if cast else any(map(self._in_fp16, reads(node)))
            halves = self._untyped_halves
            (halves.update if half else halves.difference_update)(untyped)

    def _is_fixed(self, tensor: Tensor) -> bool:
        return tensor.constant or tensor in self._fixed

    def _in_fp16(self, tensor: Tensor) -> bool:
        return not self._halves_only or tensor.dtype == "float16" or tensor in self._untyped_halves

    def _overflow(self, past: Sequence[Reach], outputs: Sequence[Array | None]) -> None:
        first = max(past, key=lambda r: (r.what == "constant", not r.inner, r.value))
        node = first.node
        if any(known.node.id == node.id for known in self.overflows):
            return
        self.overflows.append(first)
        if first.what == "output" and len(past) == len(outputs) == 1 and outputs[0] is not None:
            self.saturations.start(first, node.outputs[0], outputs[0])

    def _reaches(
        self, node: Node, inputs: Sequence[Array | None], outputs: Sequence[Array | None]
    ) -> Iterator[Reach]:
        op, masked = kind(node), kind(node) in MOVERS
        for position, (given, array) in enumerate(zip(node.inputs, inputs, strict=True)):
            if given is None or array is None or not (given in self._sunk or self._in_fp16(given)):
                continue
            made = given in self._extremes
            low, high = self._extremes[given] if made else _extremes(array)
            if max(low, high) >= _MASK and (op in MOVERS or op in COMPARISONS):
                continue
            # LiteRT's CPU kernel returns finfo.min for -Inf less anything.
            masked |= op == "sub" and position == 0 and bool((array == -math.inf).any())
            if low >= _MASK:
                others = (t for t in node.inputs if t is not None and t is not given)
                carried = carries_mask(node, position, inputs, all(map(self._is_fixed, others)))
                masked |= carried
                if op in SOFTMAXES:
                    # A line that is all masked gives NaN.
                    low = _extremes(np.minimum(array.max(softmax_axes(node, array.ndim)), 0))[0]
                elif carried or op in ABSORBERS:
                    low = 0
            if max(low, high) >= INFINITE or not made:
                yield Reach(node, "constant" if self._is_fixed(given) else "input", max(low, high))
        for tensor in filter(self._in_fp16, node.outputs):
            low, high = self._extremes[tensor]
            if op in MOVERS and self._is_fixed(tensor) and tensor in self._readers:
                continue  # It is judged as a constant, by what reads it.
            # A sum that only overflows downwards may as well be a mask, if something reads it.
            mask = low >= _MASK and (masked or (op == "add" and tensor in self._readers))
            yield Reach(node, "output", high if mask else max(low, high))
        if outputs[0] is not None and self._in_fp16(node.outputs[0]) and not masked:
            yield from self._inner(node, inputs, outputs[0])

    def _inner(self, node: Node, inputs: Sequence[Array | None], output: Array) -> Iterator[Reach]:
        in_norm = kind(node) in _NORMS
        # ONNX's norms compute in float32 unless they say otherwise.
        if self._halves_only and in_norm and node.attributes.get("stash_type", 1) == 1:
            return
        for what, values, term in inner_sums(node, inputs, output):
            yield Reach(node, what, max(_extremes(values)), inner=term < INFINITE)

    def finding(self, reach: Reach) -> Finding:
        message = f"fp16 overflow: {reach}, and fp16's limit is {LIMIT}"
        if reach.inner:
            message += "; only a kernel that sums in float32 gets it right"
        if self._in_norm(reach):
            remedy, rewrite = "scale the norm's input down before it is squared", "fp16_safe_norm"
        elif reach.what == "constant":
            remedy = "use a constant that fp16 holds, such as -1e4 for a mask: 0 times Inf is NaN"
            rewrite = "shrink_masks" if self._before_softmax(reach.node) else ""
        else:
            finite = math.isfinite(reach.value)
            by = f" by {2 ** math.ceil(math.log2(reach.value / LIMIT)):g} or more" if finite else ""
            remedy, rewrite = f"scale these values down{by}, or run in fp32", ""
        rule = SUM_OVERFLOW if reach.inner else OVERFLOW
        return Finding(Kind.WRONG, rule, message, remedy, rewrite).at(reach.node)

    def _in_norm(self, reach: Reach) -> bool:
        """Whether it is in a layer or RMS norm: one op, or the root of a mean of squares."""
        node = reach.node
        if kind(node) in _NORMS:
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

    def _before_softmax(self, node: Node, depth: int = 4) -> bool:
        return kind(node) in SOFTMAXES or any(
            depth and self._before_softmax(reader, depth - 1) for reader in self._next(node)
        )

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
