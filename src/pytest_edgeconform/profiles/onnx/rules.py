"""Holds a file's ops against those that ONNX Runtime and its WebGPU provider have."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Model, Node
from pytest_edgeconform.formats.onnx import DOMAIN, METHOD, OPSET, declared, op_table
from pytest_edgeconform.profiles.onnx.dataflow import needed, value_nodes

#: Ops that the runtime's optimizers remove or fuse before it places nodes.
_OPTIMIZED_AWAY = ("Dropout", "QuantizeLinear", "CastLike")

_RUN_IT = "load it in the runtime, by checking without --static"


def fallback(op: str) -> Finding:
    """The finding for a node on the CPU, whether foreseen here or seen in the runtime."""
    if op in op_table()["webgpu"]:
        reason = "the WebGPU provider does not take it at this opset, or with these types or inputs"
    else:
        reason = "the WebGPU provider has no kernel for it"
    remedy = "rewrite it in ops that the provider has, or list it in allowed_cpu_ops"
    rewrite = ""
    if op == "IsNaN":
        remedy = (
            "list it in allowed_cpu_ops, or if it is the one that the exporter adds to a masked "
            "scaled_dot_product_attention, write the attention as matmuls and a softmax"
        )
        rewrite = "explicit_attention"
    message = f"{op} runs on the CPU: {reason}"
    return Finding(Kind.FALLBACK, "onnx.cpu-node", message, remedy, rewrite, op)


@dataclass(frozen=True)
class OnnxProfile:
    webgpu: bool

    @property
    def title(self) -> str:
        return f"ONNX Runtime profile {op_table()['version']}"

    def findings(self, model: Model) -> list[Finding]:
        findings = list(_versions(model))
        for node in model.nodes():
            if finding := _op_finding(node, model):
                findings.append(finding.at(node))
        return findings + (list(_placement(model)) if self.webgpu else [])


def cpu(settings: Mapping[str, Any]) -> OnnxProfile:
    return OnnxProfile(webgpu=False)


def webgpu(settings: Mapping[str, Any]) -> OnnxProfile:
    return OnnxProfile(webgpu=True)


def _versions(model: Model) -> Iterator[Finding]:
    for key, name in (("opset", "opset"), ("ir_version", "IR version")):
        if (model.details[key] or 0) > op_table()[key]:
            message = f"its {name} is {model.details[key]}; this runtime reads up to "
            remedy = f"save it with a lower {name}, or use a newer runtime and {_RUN_IT}"
            yield Finding(Kind.UNVERIFIED, "onnx.version", f"{message}{op_table()[key]}", remedy)


def _support(node: Node) -> list[Any]:
    """The table's entry for the node's opset, or ``[None]`` where the op is not defined there."""
    versions = op_table()["ops"].get(f"{node.attributes[DOMAIN]}:{node.op}", ())
    # The runtime gives its own domains their newest opset if the file imports none.
    opset = node.attributes[OPSET] or op_table()["opset"]
    return next((entry for since, *entry in reversed(versions) if since <= opset), [None])


def _op_finding(node: Node, model: Model) -> Finding | None:
    domain, opset = node.attributes[DOMAIN], node.attributes[OPSET]
    calls_function = any(graph.name in model.details["functions"] for graph in node.subgraphs)
    support, *types = _support(node)
    if calls_function or support == "function":
        return None
    if support == "kernel":
        return _type_finding(node, *types) if types else None
    if domain:
        message = f"{node.op} (domain {domain}) is not an op of ONNX Runtime"
        remedy = "replace it with standard ops; it loads only beside its own custom-op library"
        return Finding(Kind.UNVERIFIED, "onnx.custom-op", message, remedy)
    if (opset or 0) > op_table()["opset"]:
        return None  # The finding on the version covers it.
    if support is None:
        message = f"{node.op} is not an op of opset {opset}"
        return Finding(Kind.REFUSED, "onnx.unknown-op", message, "export at an opset that has it")
    return _no_kernel(f"{node.op} at opset {opset}", "export at another opset")


def _type_finding(node: Node, position: int, types: str) -> Finding | None:
    tensor = node.inputs[position] if position < len(node.inputs) else None
    if tensor is None or not declared(tensor) or tensor.dtype in ("sequence", "optional", "map"):
        return None
    # The runtime casts float16 to float32 round an op that has no kernel for it.
    spellings = {tensor.dtype.replace("_", ""), tensor.dtype.replace("float16", "float32")}
    if spellings.intersection(types.split()):
        return None
    return _no_kernel(f"{node.op} on {tensor.dtype}", f"cast to one of: {types}")


def _no_kernel(what: str, advice: str) -> Finding:
    message = f"ONNX Runtime's CPU provider has no kernel for {what}"
    remedy = f"{advice}; to see if the runtime does without one, {_RUN_IT}"
    return Finding(Kind.UNVERIFIED, "onnx.no-kernel", message, remedy)


def _placement(model: Model) -> Iterator[Finding]:
    graph = model.methods[METHOD]
    varying = value_nodes(graph)
    for node in needed(graph, graph.outputs):
        on_gpu = node.op in op_table()["webgpu"] or node.op in _OPTIMIZED_AWAY
        if node in varying and not on_gpu and _support(node)[0] == "kernel":
            yield fallback(node.op).at(node)
    message = "only the runtime knows which nodes its WebGPU provider takes"
    yield Finding(Kind.UNVERIFIED, "onnx.placement", message, _RUN_IT)
