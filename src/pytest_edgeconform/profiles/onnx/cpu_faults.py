"""Nodes that the CPU provider has a kernel for, and then fails on or computes otherwise.

Each version's data file lists the rules that its probes disproved.
"""

from collections.abc import Iterator
from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Node
from pytest_edgeconform.formats.onnx import OPSET, declared
from pytest_edgeconform.profiles.onnx.forms import operand, rank_of, small_values
from pytest_edgeconform.profiles.rule import Rule

_FAILS = "the CPU provider fails when it runs"
#: From this opset on the runtime expands ``Attention`` into other ops.
_ATTENTION_EXPANDED = 25

ATTENTION_MASK = Rule(
    "onnx.attention-mask", Kind.REFUSED, _FAILS, "pad or expand the mask to the number of keys"
)
ATTENTION_SCORES = Rule(
    "onnx.attention-scores",
    Kind.UNVERIFIED,
    "the CPU provider gives the lowest finite number there, where ONNX has -inf",
    "return the scores before the mask or after the softmax",
)
CONV_ZERO_POINTS = Rule(
    "onnx.conv-zero-points", Kind.REFUSED, _FAILS, "quantize the weight with one zero point"
)
UNPOOL_RANK = Rule(
    "onnx.unpool-rank", Kind.REFUSED, _FAILS, "write it as a ScatterElements on the flat tensor"
)
EMPTY_BOOL = Rule("onnx.empty-bool", Kind.REFUSED, _FAILS, "cast to an integer type first")


def findings(node: Node) -> Iterator[Finding]:
    if search := _SEARCHES.get(node.op):
        yield from search(node)


def _attention(node: Node) -> Iterator[Finding]:
    if not 0 < (node.attributes[OPSET] or 0) < _ATTENTION_EXPANDED:
        return
    mask = operand(node, 3)
    if mask and mask.shape and isinstance(width := mask.shape[-1], int):
        keys = filter(None, (operand(node, 1), operand(node, 4)))
        lengths = [key.shape[-2] if key.shape and len(key.shape) > 2 else "?" for key in keys]
        if all(isinstance(n, int) for n in lengths) and width < (total := sum(map(int, lengths))):
            yield ATTENTION_MASK.at(node, f"has a mask of width {width} for {total} keys")
    # The two caches come as a pair, so the scores make the count of results even.
    scores = len(node.outputs) % 2 == 0 and node.attributes.get("qk_matmul_output_mode") == 2
    if scores and (node.attributes.get("is_causal") or (mask and mask.dtype == "bool")):
        yield ATTENTION_SCORES.at(node, "returns the scores of masked keys")


def _conv_integer(node: Node) -> Iterator[Finding]:
    if (points := operand(node, 3)) and (points.numel or 0) > 1:
        yield CONV_ZERO_POINTS.at(node, "has a zero point for each output channel")


def _unpool(node: Node) -> Iterator[Finding]:
    if (rank := rank_of(node) or 0) > 5:
        yield UNPOOL_RANK.at(node, f"has {rank - 2} spatial axes")


def _extreme(node: Node) -> Iterator[Finding]:
    data = operand(node, 0)
    if not (data and declared(data) and data.dtype == "bool" and data.numel == 0 and data.shape):
        return
    found = EMPTY_BOOL.at(node, "reduces an empty tensor of bool")
    axes = small_values(given) if (given := operand(node, 1)) else []
    if axes is None:
        yield replace(found, kind=Kind.UNVERIFIED)
    elif axes:
        empty = (at for at, size in enumerate(data.shape) if size == 0)
        yield from [found] * any(at in axes or at - len(data.shape) in axes for at in empty)
    elif not node.attributes.get("noop_with_empty_axes"):
        yield found


_SEARCHES = {
    "Attention": _attention,
    "ConvInteger": _conv_integer,
    "MaxUnpool": _unpool,
    "ReduceMax": _extreme,
    "ReduceMin": _extreme,
}
