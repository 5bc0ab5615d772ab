"""Walks a file as the GPU accelerator does, and gives each node's verdict."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Graph, Model, Node, Tensor
from pytest_edgeconform.profiles.litert import kernels, ops
from pytest_edgeconform.profiles.litert.rule import UNJUDGED, Call, Rule

#: Composites that the accelerator has kernels for. It does not use the others' decompositions.
_NATIVE = "group_norm rms_norm scaled_dot_product_attention".split()
_COMPOSITE_REMEDY = "export it without the composite, as plain ops"
_NATIVE_COMPOSITE = Rule(Kind.REFUSED, "composite", _COMPOSITE_REMEDY)
_OTHER_COMPOSITE = Rule(Kind.FALLBACK, "composite", _COMPOSITE_REMEDY)

_REMEDIES = {
    "BROADCAST_TO": "let the next op broadcast, or concatenate copies",
    "FILL": "make it a constant, or let the next op broadcast",
    "GATHER_ND": "pick with slices, or with a one-hot matrix product",
    "L2_NORMALIZATION": "write it as x * rsqrt(mean(x * x) * n + eps)",
    "LOG_SOFTMAX": "return the logits, or subtract their logsumexp",
    "RELU_0_TO_1": "write it as relu(x) - relu(x - 1)",
    "ARG_MIN": "take the argmax of the negation, as int32",
}


def findings(model: Model) -> Iterator[Finding]:
    lacking = {finding.nodes[0]: finding for finding in kernels.findings(model)}
    judged = {node.id for node in model.nodes() if _untried(node)}
    yield from (finding for id, finding in lacking.items() if id not in judged)
    for graph in model.methods.values():
        for call in _calls(graph):
            if call.node.id in judged:
                yield UNJUDGED(call.node, "has a parser in the accelerator, which was not tried")
            elif call.node.id not in lacking and (finding := _judge(call)):
                yield finding


def _untried(node: Node) -> bool:
    return any(fnmatchcase(node.op, name) for name in ops.UNTRIED_OPS)


def _calls(graph: Graph) -> Iterator[Call]:
    makers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    halves: dict[Tensor | None, Tensor] = {}
    for node in graph.nodes:
        source = node.inputs[0] if node.op == "DEQUANTIZE" and node.inputs else None
        if source and source.constant and source.dtype == "float16":
            halves |= dict.fromkeys(node.outputs, source)
        else:
            yield Call(node, tuple(halves.get(tensor, tensor) for tensor in node.inputs), makers)


def _judge(call: Call) -> Finding | None:
    node = call.node
    if node.op == "STABLEHLO_COMPOSITE":
        name = call.option("name", "")
        rule = _NATIVE_COMPOSITE if name.removeprefix("odml.") in _NATIVE else _OTHER_COMPOSITE
        return rule(node, f"is the composite {name}")
    if node.op not in ops.FORMS:
        remedy = _REMEDIES.get(node.op, "write it in ops that the accelerator has")
        return Rule(Kind.FALLBACK, "unsupported-op", remedy)(node, "has no GPU kernel")
    try:
        return next(ops.findings(call), None)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return UNJUDGED(node, "has operands that do not fit it")
