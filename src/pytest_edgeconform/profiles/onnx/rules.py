"""Holds a file's ops against those that ONNX Runtime has, whichever provider runs them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import batched
from typing import Any

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Model, Node
from pytest_edgeconform.formats.onnx import DOMAIN, OPSET, declared
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.onnx import cpu_faults, shape_size
from pytest_edgeconform.profiles.onnx.forms import attribute_traits
from pytest_edgeconform.profiles.rule import Rule, VersionedProfile

FAMILY, TITLE = "onnxruntime", "ONNX Runtime profile"
RUN_IT = "load it in the runtime, by checking without --static"

VERSION = Rule(
    "onnx.version",
    Kind.UNVERIFIED,
    "",
    f"save it at a lower one, or use a newer runtime and {RUN_IT}",
)
UNKNOWN_OP = Rule("onnx.unknown-op", Kind.REFUSED, "", "export at an opset that has it")
CUSTOM_OP = Rule(
    "onnx.custom-op",
    Kind.UNVERIFIED,
    "",
    "replace it with standard ops; it loads only beside its own custom-op library",
)
NO_KERNEL = Rule(
    "onnx.no-kernel", Kind.UNVERIFIED, "", f"to see if the runtime does without one, {RUN_IT}"
)
SUSPECT = Rule(
    "onnx.suspect", Kind.UNVERIFIED, "", "run it in the runtime, by checking without --static"
)

_OUTCOMES = {"wrong": "gave wrong numbers", "refused": "were refused", "cpu": "ran on the CPU"}

#: An edition's facts: the newest ``opset`` and ``ir_version``, the table of ``ops``, and by op the
#: ``doubts``: for each way to fail, sets of attributes that only node tests which failed so had.
type Core = Mapping[str, Any]


def cpu(settings: Mapping[str, Any]) -> VersionedProfile:
    return VersionedProfile(TITLE, FAMILY, settings["version"], search)


def search(model: Model, edition: Edition) -> Iterator[Finding]:
    yield from version_findings(model, edition.facts)
    yield from shape_size.findings(model, edition)
    for node in model.nodes():
        if finding := op_finding(node, model, edition.facts):
            yield finding
        elif known := [f for f in cpu_faults.findings(node) if edition.holds(f.rule)]:
            yield from known
        elif doubts := edition.facts["doubts"].get(node.op):
            traits = attribute_traits(node, {})
            for _, found in resemblances(doubts, traits.issuperset)[:1]:
                yield SUSPECT.at(node, found)


def resemblances(
    doubts: Mapping[str, list[str]], has: Callable[[list[str]], bool]
) -> list[tuple[str, str]]:
    """The outcome of each kind of failed probe whose words a node ``has``, and a clause on it."""
    return [
        (outcome, f"is like probes that {_OUTCOMES[outcome]} ({', '.join(words)})")
        for outcome, sets in doubts.items()
        for words in map(str.split, sets)
        if has(words)
    ]


def version_findings(model: Model, core: Core) -> Iterator[Finding]:
    for key, name in (("opset", "opset"), ("ir_version", "IR version")):
        if (model.details[key] or 0) > core[key]:
            found = f"its {name} is {model.details[key]}; this runtime reads up to {core[key]}"
            yield VERSION.finding(found)


def definition(node: Node, core: Core) -> list[Any]:
    """The table's entry at the node's opset: since when it holds, and how the CPU runs the op.

    It is ``[0, None]`` where the op is not defined.
    """
    versions = core["ops"].get(f"{node.attributes[DOMAIN]}:{node.op}", ())
    # The runtime gives its own domains their newest opset if the file imports none.
    opset = node.attributes[OPSET] or core["opset"]
    return next((entry for entry in reversed(versions) if entry[0] <= opset), [0, None])


def op_finding(node: Node, model: Model, core: Core) -> Finding | None:
    """Why the CPU provider may not take the node."""
    domain, opset = node.attributes[DOMAIN], node.attributes[OPSET]
    calls_function = any(graph.name in model.details["functions"] for graph in node.subgraphs)
    _, support, *types = definition(node, core)
    if calls_function or support == "function":
        return None
    if support == "kernel":
        lacks = (_type_finding(node, *pair) for pair in batched(types, 2, strict=True))
        return next(filter(None, lacks), None)
    if domain:
        return CUSTOM_OP.at(node, f"(domain {domain}) is not an op of ONNX Runtime")
    if (opset or 0) > core["opset"]:
        return None  # The finding on the version covers it.
    if support is None:
        return UNKNOWN_OP.at(node, f"is not an op of opset {opset}")
    return _no_kernel(node, f"at opset {opset}", "export at another opset")


def _type_finding(node: Node, position: int, types: str) -> Finding | None:
    tensor = node.inputs[position] if position < len(node.inputs) else None
    if tensor is None or not declared(tensor) or tensor.dtype in ("sequence", "optional", "map"):
        return None
    # The runtime casts float16 to float32 round an op that has no kernel for it.
    spellings = {tensor.dtype.replace("_", ""), tensor.dtype.replace("float16", "float32")}
    if spellings.intersection(types.split()):
        return None
    return _no_kernel(node, f"on {tensor.dtype}", f"cast to one of: {types}")


def _no_kernel(node: Node, form: str, remedy: str) -> Finding:
    found = NO_KERNEL.finding(f"ONNX Runtime's CPU provider has no kernel for {node.op} {form}")
    return replace(found, remedy=f"{remedy}; {found.remedy}").at(node)
