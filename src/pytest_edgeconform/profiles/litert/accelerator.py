"""Walks a file as the GPU accelerator does, and gives each node's verdict."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import chain

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats.graph import Graph, Model, Node
from pytest_edgeconform.profiles.litert import kernels, limits, ops
from pytest_edgeconform.profiles.litert.rule import UNJUDGED, Call, Rule, Wiring

#: The composites that the accelerator has kernels for, on which this build of it crashes.
#: It does not fall back on the decomposition of any other.
_NATIVE = ("odml.group_norm", "odml.rms_norm", "odml.scaled_dot_product_attention")
_COMPOSITE_REMEDY = "export it without the composite, as plain ops"

REMEDIES = {
    "ARG_MIN": "take the argmax of the negation, as int32",
    "BROADCAST_TO": "let the next op broadcast, or concatenate copies",
    "FILL": "make it a constant, or let the next op broadcast",
    "GATHER_ND": "pick with slices, or with a one-hot matrix product",
    "L2_NORMALIZATION": "write it as x * rsqrt(mean(x * x) * n + eps)",
    "LOG_SOFTMAX": "return the logits, or subtract their logsumexp",
    "RELU_0_TO_1": "write it as relu(x) - relu(x - 1)",
}


def findings(model: Model, precision: str) -> Iterator[Finding]:
    untried = {node.id for node in model.nodes() if _untried(node)}
    lacking = {f.nodes[0]: f for f in kernels.findings(model) if f.nodes[0] not in untried}
    yield from lacking.values()
    for graph in model.methods.values():
        yield from _boundary(graph)
        for call in Wiring(graph).calls:
            if call.node.id in untried:
                yield UNJUDGED(call.node, "has a parser in the accelerator, which was not tried")
            elif call.node.id not in lacking and (finding := _judge(call, precision)):
                yield finding


def _untried(node: Node) -> bool:
    return any(fnmatchcase(node.op, name) for name in ops.UNTRIED_OPS)


def _boundary(graph: Graph) -> Iterator[Finding]:
    given = {tensor.details["index"] for tensor in graph.inputs}
    for tensor in graph.outputs:
        if tensor.details["index"] in given and graph.nodes:
            message = f"the output {tensor.name} is also an input; the accelerator never fills it"
            yield Finding(Kind.WRONG, "litert.lost-output", message, "leave that output out")
    names = [tensor.name for tensor in graph.inputs if tensor.name]
    if len(set(names)) < len(names):
        message = "two inputs have one name; the accelerator cannot bind them"
        yield Finding(Kind.REFUSED, "litert.input-names", message, "give the file a signature")


def _judge(call: Call, precision: str) -> Finding | None:
    node = call.node
    if node.op == "STABLEHLO_COMPOSITE":
        name = call.option("name", "")
        kind = Kind.REFUSED if name in _NATIVE else Kind.FALLBACK
        return Rule(kind, "composite", _COMPOSITE_REMEDY)(node, f"is the composite {name}")
    if node.op not in ops.FORMS:
        remedy = REMEDIES.get(node.op, "write it in ops that the accelerator has")
        rewrite = "" if call.computed else "fold_constants"
        return Rule(Kind.FALLBACK, "unsupported-op", remedy, rewrite)(node, "has no GPU kernel")
    try:
        return next(chain(ops.findings(call), limits.findings(call, precision)), None)
    except ArithmeticError, FormatError, LookupError, TypeError, ValueError:
        return UNJUDGED(node, "has operands that do not fit it")
