"""Foresees what a WebGPU provider does with each node of a file, from the probes of its op."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Graph, Model, Node
from pytest_edgeconform.formats.onnx import DOMAIN, METHOD, OPSET, inlined
from pytest_edgeconform.profiles.onnx import faults, rules
from pytest_edgeconform.profiles.onnx.dataflow import Flow, value_nodes
from pytest_edgeconform.profiles.onnx.forms import form, main_type, operand
from pytest_edgeconform.profiles.rule import Rule

CPU_NODE = Rule(
    "onnx.cpu-node",
    Kind.FALLBACK,
    "",
    "rewrite it in ops that the provider has, or list it in allowed_cpu_ops",
)
PLACEMENT = Rule("onnx.placement", Kind.UNVERIFIED, "so only the runtime can tell", rules.RUN_IT)

#: A provider's data: ``absent`` has the ids of the faults that it lacks, and ``ops`` has by op:
#:
#: - ``gpu`` and ``cpu``: by type, the opsets at which probes were placed there, as ``7-10 13-21``
#: - ``defaults``: the values of attributes that a node leaves out
#: - ``traits``: all that probes had which ran rightly
#: - ``doubts``: by outcome, sets of words that only probes with that outcome had
type Table = Mapping[str, Any]

#: The largest buffer that every WebGPU device can bind.
_BINDING_BYTES = 128 << 20


def fallback(
    op: str, reason: str = "has no kernel for it at this opset, with these types"
) -> Finding:
    """The finding for a node on the CPU, whether foreseen here or seen in the runtime."""
    found = replace(CPU_NODE.finding(f"{op} runs on the CPU: the WebGPU provider {reason}"), op=op)
    if op != "IsNaN":
        return found
    remedy = (
        "list it in allowed_cpu_ops, or if it is the one that the exporter adds to a masked "
        "scaled_dot_product_attention, write the attention as matmuls and a softmax"
    )
    return replace(found, remedy=remedy, rewrite="explicit_attention")


def findings(model: Model, core: rules.Core, table: Table) -> Iterator[Finding]:
    yield from rules.version_findings(model, core)
    flat = inlined(model)
    for finding in _Forecast(flat, core, table).findings(flat.methods[METHOD]):
        # The nodes of an inlined copy have other ids than those of the file.
        yield finding if flat is model else replace(finding, nodes=())


def op_key(node: Node) -> str:
    return ":".join(filter(None, (node.attributes[DOMAIN], node.op)))


class _Forecast:
    def __init__(self, model: Model, core: rules.Core, table: Table) -> None:
        self._model, self._core, self._table = model, core, table
        self._flow = Flow()
        self._varying = value_nodes(model.methods[METHOD])

    def findings(self, graph: Graph) -> Iterator[Finding]:
        for node in graph.nodes:
            late = node.op == "CastLike" and not self._flow.folds(node)
            if node.op == "CastLike":
                node = self._as_cast(node)
            lack = rules.op_finding(node, self._model, self._core)
            folded = not lack and self._flow.folds(node) and not self._lacks_half_kernel(node)
            self._flow.add(node, folded)
            found = [] if folded else list(self._judge(node, graph, lack))
            # The runtime expands a CastLike after it has folded constants and removed copies.
            if late and not found and not self._has_kernel(node):
                found = [PLACEMENT.at(node, "comes from a CastLike, and may be left to the CPU")]
            yield from found
            for subgraph in node.subgraphs:
                yield from self.findings(subgraph)

    def _as_cast(self, node: Node) -> Node:
        cast = replace(node, op="Cast", inputs=node.inputs[:1])
        if node in self._varying and not all(t and self._flow.constant(t) for t in cast.inputs):
            self._varying.add(cast)
        return cast

    def _judge(self, node: Node, graph: Graph, lack: Finding | None) -> Iterator[Finding]:
        """``lack`` says why the CPU provider may not take the node."""
        entry, dtype = self._table["ops"].get(op_key(node), {}), main_type(node)
        ranks = (tensor.rank for tensor in node.outputs)
        if self._has_kernel(node):
            yield from () if _is_copy(node, graph) else self._on_gpu(node, entry)
        elif lack:
            yield lack
        elif _is_copy(node, graph):
            return
        elif node in self._varying or any((rank or 0) > 1 for rank in ranks):
            yield self._off_gpu(node, entry, dtype)
        elif any(tensor.rank is None for tensor in node.outputs):
            # Arithmetic on shapes may stay on the CPU, but not a mask that is made from them.
            yield PLACEMENT.at(node, "has a result whose rank the file leaves open")

    def _off_gpu(self, node: Node, entry: Mapping[str, Any], dtype: str) -> Finding:
        where = f"{dtype.replace('>', ' to ')} at opset {node.attributes[OPSET]}"
        if node.op == "QuantizeLinear":
            return PLACEMENT.at(node, "has no kernel here, but an optimizer may fuse it")
        if entry and "gpu" not in entry:
            return fallback(node.op, "has no kernel for it").at(node)
        if self._listed(node, entry.get("cpu", {}).get(dtype)):
            return fallback(node.op, f"has no kernel for {where}").at(node)
        if "?" in dtype:
            return PLACEMENT.at(node, "has an input whose type the file leaves open")
        return PLACEMENT.at(node, f"has had no probe for {where}")

    def _on_gpu(self, node: Node, entry: Mapping[str, Any]) -> Iterator[Finding]:
        if known := [f for f in faults.findings(node) if f.rule not in self._table["absent"]]:
            yield from known
            return
        since = rules.definition(node, self._core)[0]
        shown = form(node, since, entry.get("defaults", {}))
        if alike := rules.resemblances(entry.get("doubts", {}), shown.has):
            outcome, found = alike[-1]
            yield (PLACEMENT if outcome == "cpu" else rules.SUSPECT).at(node, found)
        elif untried := sorted(shown.traits.difference(entry.get("traits", "").split())):
            yield PLACEMENT.at(node, f"has had no probe with {', '.join(untried)}")
        for tensor in node.tensors():
            if (tensor.numel or 0) * (2 if tensor.dtype == "float16" else 4) > _BINDING_BYTES:
                yield rules.SUSPECT.at(
                    node, f"uses {tensor}, past the 128 MiB that every GPU can bind"
                )

    def _has_kernel(self, node: Node) -> bool:
        types = self._table["ops"].get(op_key(node), {}).get("gpu", {})
        return self._listed(node, types.get(main_type(node)))

    def _listed(self, node: Node, ranges: str | None) -> bool:
        opset = node.attributes[OPSET] or 1
        spans = (span.split("-") for span in (ranges or "").split())
        return any(int(first) <= opset <= int(last) for first, last in spans)

    def _lacks_half_kernel(self, node: Node) -> bool:
        """The CPU provider runs such a node between two casts, but does not fold it."""
        _, _, *types = rules.definition(node, self._core)
        tensor = operand(node, types[0]) if types else None
        return (
            tensor is not None and tensor.dtype == "float16" and "float16" not in types[1].split()
        )


def _is_copy(node: Node, graph: Graph) -> bool:
    """Whether the node changes nothing, so that the optimizer removes it."""
    source, _, target = main_type(node).partition(">")
    plain = node.op in ("Identity", "Dropout") and len(node.outputs) == 1 and len(node.inputs) < 3
    return (plain or source == target != "?") and node.outputs[0] not in graph.outputs
