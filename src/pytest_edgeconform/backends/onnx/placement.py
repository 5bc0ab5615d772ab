"""Turns the runtime's placement of nodes into findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pytest_edgeconform.checks.coverage import listed
from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.formats.graph import Model, Node
from pytest_edgeconform.formats.onnx import METHOD, NAME
from pytest_edgeconform.profiles.onnx.dataflow import value_nodes
from pytest_edgeconform.profiles.onnx.rules import fallback


@dataclass(frozen=True)
class Placed:
    """One node of the graph that the runtime made of the file."""

    name: str
    op: str
    #: ``shape`` is arithmetic on shapes, on the CPU, where the GPU's kernels need its result.
    place: Literal["gpu", "cpu", "shape"]
    #: The file's node, unless an optimizer made this one or the file's names do not tell.
    node: Node | None


def placement(model: Model, assigned: Iterable[tuple[str, str, bool]]) -> list[Placed]:
    named: dict[tuple[str, str], list[Node]] = {}
    for node in model.nodes():
        named.setdefault((node.attributes[NAME], node.op), []).append(node)
        # The runtime inlines a function, and puts its name before those of its nodes.
        for inner in (inner for graph in node.subgraphs for inner in graph.nodes):
            named[f"_inlfunc_{node.op}_{inner.attributes[NAME]}", inner.op] = [inner]
    varying = value_nodes(model.methods[METHOD])

    def place(name: str, op: str, on_gpu: bool) -> Placed:
        nodes = named.get((name, op), [])
        node = nodes[0] if len(nodes) == 1 else None
        if on_gpu:
            return Placed(name, op, "gpu", node)
        # The runtime tells nodes apart by name alone, so all that share one must qualify.
        shapes = nodes and all(each not in varying and _shape_sized(each) for each in nodes)
        return Placed(name, op, "shape" if shapes else "cpu", node)

    return [place(*entry) for entry in assigned]


def _shape_sized(node: Node) -> bool:
    """A mask or a position table can come from shapes alone too, but is work for the GPU."""
    return all(tensor.rank is not None and tensor.rank <= 1 for tensor in node.outputs)


def details(placed: Sequence[Placed]) -> dict[str, Any]:
    """For reports: the count of each op, of each on the CPU, and the place of every node."""
    return {
        "ops": dict(Counter(entry.op for entry in placed)),
        "cpu_ops": dict(Counter(entry.op for entry in placed if entry.place == "cpu")),
        "nodes": [{"name": entry.name, "op": entry.op, "place": entry.place} for entry in placed],
    }


def fallbacks(placed: Iterable[Placed], policy: Policy) -> list[Finding]:
    if policy.cpu_kernels:
        return []
    return [
        fallback(entry.op).at(entry.node) if entry.node else fallback(entry.op)
        for entry in placed
        if entry.place == "cpu" and not listed(entry.op, policy.allowed_cpu_ops)
    ]
