"""Finds a softmax whose mask can hide the start of a line, for which the GPU gives NaN."""

import math
from collections.abc import Iterator
from graphlib import TopologicalSorter

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Tensor
from pytest_edgeconform.profiles.litert.calls import Call, Wiring
from pytest_edgeconform.profiles.litert.rules import rule

#: The GPU gives NaN for a line that starts with this many entries of -inf.
FIRST = 4

_LARGEST = {"fp16": 65504.0, "fp32": 3.4028234663852886e38}
#: The ops that a mask is put together with, each of which ``scores`` can work out.
_FOLLOWED = frozenset(
    (
        *("ADD", "SUB", "MUL", "DIV", "NEG", "MAXIMUM", "MINIMUM", "CAST", "SELECT", "SELECT_V2"),
        *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
        *("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "RESHAPE", "BROADCAST_TO", "TRANSPOSE"),
        *("CONCATENATION", "TILE", "SLICE", "PAD", "PADV2"),
    )
)

_MASKED_START = rule(
    Kind.WRONG,
    "softmax-masked-start",
    "subtract each line's maximum, and clamp the scores at -10,000 before the softmax",
    "floor_softmax_scores",
)


def findings(call: Call, precision: str) -> Iterator[Finding]:
    """Fails a softmax only if some values of its mask were found that show the fault."""
    if call.node.op != "SOFTMAX" or not call.result or call.result[-1] <= FIRST:
        return
    makers, largest = _makers(call), _LARGEST[precision]
    operands = {tensor for maker in makers.values() for tensor in maker.inputs if tensor}
    # Two masks that are finite can add up to -inf.
    if not any(_magnitude(tensor) > largest / 2 for tensor in operands):
        return
    # What is computed from constants alone has one value, which is not known here.
    if not all(one.constant or _is_decided(one, call.wiring) for one in operands - makers.keys()):
        return
    # This imports numpy, which a file with no such constant is spared.
    from pytest_edgeconform.profiles.litert.scores import trials

    for scores in trials(call.operand(0), makers, FIRST, largest):
        if scores.ndim and scores.shape[-1] > FIRST:
            hidden = (scores[..., :FIRST] == -math.inf).all(-1)
            # A line that is masked whole is NaN on the CPU too.
            if (hidden & (abs(scores) < math.inf).any(-1)).any():
                found = f"can get a line that starts with -inf in {precision}, as with left padding"
                yield _MASKED_START.at(call.node, found)
                return


def _makers(softmax: Call) -> dict[Tensor, Call]:
    """The calls that put its scores together, by their results. Each comes after its operands."""
    found: dict[Tensor, Call] = {}
    pending = softmax.computed
    while pending:
        maker = softmax.wiring.makers.get(tensor := pending.pop())
        if maker and tensor not in found and _is_followed(maker):
            found[tensor] = maker
            pending += maker.computed
    order = TopologicalSorter({tensor: maker.computed for tensor, maker in found.items()})
    return {tensor: found[tensor] for tensor in order.static_order() if tensor in found}


def _is_decided(tensor: Tensor, wiring: Wiring) -> bool:
    """Whether an input of the graph reaches it."""
    pending, seen = [tensor], {tensor}
    while pending:
        if (maker := wiring.makers.get(pending.pop())) is None:
            return True
        pending += set(maker.computed) - seen
        seen.update(maker.computed)
    return False


def _is_followed(call: Call) -> bool:
    quantized = any(tensor and tensor.quantization for tensor in call.inputs)
    return call.node.op in _FOLLOWED and not call.activation and not quantized


def _magnitude(tensor: Tensor) -> float:
    """The largest size of a float constant's entries, and 0 for any other tensor."""
    if tensor.load is None or not tensor.dtype.startswith("float"):
        return 0
    number = tensor.details.get("number")
    return float(abs(tensor.load()).max(initial=0) if number is None else abs(number))
