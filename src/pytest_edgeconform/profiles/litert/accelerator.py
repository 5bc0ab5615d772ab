"""Walks a file as the GPU accelerator does, and gives each node's verdict."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats.graph import Graph, Model, Node
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.litert import kernels, limits, masks, ops
from pytest_edgeconform.profiles.litert.calls import Call, Wiring
from pytest_edgeconform.profiles.litert.rules import UNJUDGED, case, published, rule
from pytest_edgeconform.profiles.rule import Rule

#: The composites that the accelerator has kernels for, on which it crashes.
#: It does not fall back on the decomposition of any other.
_NATIVE = ("odml.group_norm", "odml.rms_norm", "odml.scaled_dot_product_attention")
_COMPOSITE_REMEDY = "export it without the composite, as plain ops"
_NATIVE_COMPOSITE = rule(Kind.REFUSED, "composite/native", _COMPOSITE_REMEDY)
_OTHER_COMPOSITE = rule(Kind.FALLBACK, "composite/other", _COMPOSITE_REMEDY)
_UNSUPPORTED = rule(Kind.FALLBACK, "unsupported-op", "write it in ops that the accelerator has")
_PASSED_ON = Rule(
    "litert.lost-output/input",
    Kind.WRONG,
    "the accelerator never fills it",
    "leave that output out, or compute it anew",
    "separate_outputs",
)
_REPEATED = Rule(
    "litert.lost-output/repeated",
    Kind.WRONG,
    "the accelerator fills only one of them",
    "return it once and use it twice in the app, or compute it anew",
    "separate_outputs",
)
_IO_TYPE = Rule(
    "litert.io-type",
    Kind.REFUSED,
    "LiteRT.js passes only float32, int32 and uint8",
    "pass it as one of those, and convert it inside the model",
)
_DYNAMIC = Rule(
    "litert.dynamic-input",
    Kind.REFUSED,
    "LiteRT.js takes no tensor for it",
    "export a file for each size",
)
_NAMES = Rule(
    "litert.input-names",
    Kind.REFUSED,
    "the accelerator cannot bind them",
    "give the file a signature",
)

REMEDIES = {
    "ARG_MIN": "take the argmax of the negation, as int32",
    "BROADCAST_TO": "let the next op broadcast, or concatenate copies",
    "FILL": "make it a constant, or let the next op broadcast",
    "GATHER_ND": "pick with slices, or with a one-hot matrix product",
    "L2_NORMALIZATION": "write it as x * rsqrt(mean(x * x) * n + eps)",
    "LOG_SOFTMAX": "return the logits, or subtract their logsumexp",
    "RELU_0_TO_1": "write it as relu(x) - relu(x - 1)",
}


def findings(model: Model, edition: Edition, precision: str) -> Iterator[Finding]:
    return map(published, standing(suspicions(model, edition, precision), edition))


def standing(nodes: Iterable[Iterable[Finding]], edition: Edition) -> Iterator[Finding]:
    """Of each node's suspicions, the first that holds for the edition."""
    for suspected in nodes:
        yield from islice((f for f in suspected if edition.holds(case(f))), 1)


def suspicions(model: Model, edition: Edition, precision: str) -> Iterator[Iterator[Finding]]:
    """For each node, what any version gets wrong about it, the worst first."""
    untried = {node.id for node in model.nodes() if _untried(node)}
    lacking = {f.nodes[0]: f for f in kernels.findings(model, edition) if f.nodes[0] not in untried}
    yield from (iter([finding]) for finding in lacking.values())
    for graph in model.methods.values():
        yield from (iter([finding]) for finding in _boundary(graph))
        for call in Wiring(graph).calls:
            if call.node.id not in lacking:
                yield _judge(call, precision)


def _untried(node: Node) -> bool:
    return any(fnmatchcase(node.op, name) for name in ops.UNTRIED_OPS)


def _boundary(graph: Graph) -> Iterator[Finding]:
    given = {tensor.details["index"] for tensor in graph.inputs}
    for tensor in graph.outputs:
        if tensor.details["index"] in given and graph.nodes:
            yield _PASSED_ON.finding(f"the output {tensor.name} is also an input")
    if len({tensor.details["index"] for tensor in graph.outputs}) < len(graph.outputs):
        yield _REPEATED.finding("two outputs are one tensor")
    for role, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        for tensor in tensors:
            if tensor.dtype not in ("float32", "int32", "uint8"):
                yield _IO_TYPE.finding(f"the {role} {tensor.name} is {tensor.dtype}")
    for tensor in graph.inputs:
        if tensor.shape != tensor.details["sizes"]:
            yield _DYNAMIC.finding(f"the input {tensor.name} has a dynamic dimension")
    names = [tensor.name for tensor in graph.inputs if tensor.name]
    if len(set(names)) < len(names):
        yield _NAMES.finding("two inputs have one name")


def _judge(call: Call, precision: str) -> Iterator[Finding]:
    node = call.node
    if node.op == "STABLEHLO_COMPOSITE":
        name = call.option("name", "")
        broken = _NATIVE_COMPOSITE if name in _NATIVE else _OTHER_COMPOSITE
        yield broken.at(node, f"is the composite {name}")
    elif node.op in ops.NEWER_OPS or not (node.op in ops.FORMS or _untried(node)):
        remedy = REMEDIES.get(node.op, _UNSUPPORTED.remedy)
        rewrite = "" if call.computed else "fold_constants"
        yield replace(_UNSUPPORTED, remedy=remedy, rewrite=rewrite).at(node, "has no GPU kernel")
    if node.op not in ops.FORMS:
        yield UNJUDGED.at(node, "has a parser in the accelerator, which was not tried")
        return
    try:
        yield from ops.findings(call)
        yield from limits.findings(call, precision)
        yield from masks.findings(call, precision)
    except ArithmeticError, FormatError, LookupError, TypeError, ValueError:
        yield UNJUDGED.at(node, "has operands that do not fit it")
