"""Turns the runtime's placement of nodes into findings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pytest_edgeconform.checks.coverage import listed
from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.formats.graph import Model, Node, Tensor
from pytest_edgeconform.formats.onnx import METHOD, NAME
from pytest_edgeconform.profiles.onnx.dataflow import value_nodes
from pytest_edgeconform.profiles.onnx.gpu import fallback

#: On operands of rank 1 at most, these give a result of rank 1 at most.
_RANK_KEEPERS = ("Gather", "Slice", "Concat", "Cast", "Squeeze", "Add", "Sub", "Mul", "Div")


@dataclass(frozen=True)
class Placed:
    """One node of the graph that the runtime made of the file."""

    name: str
    op: str
    #: ``shape`` is arithmetic on shapes, on the CPU, where the GPU's kernels need its result.
    place: Literal["gpu", "cpu", "shape"]
    #: The file's node, unless an optimizer made this one or the file's names do not tell.
    node: Node | None


def placement(
    model: Model, assigned: Iterable[tuple[str, str, bool]], optimized: Model | None = None
) -> list[Placed]:
    """``optimized`` is the runtime's own graph, which has the nodes that its optimizers made."""
    named, shapes = _by_name(model), _shape_arithmetic(model, optimized)

    def place(name: str, op: str, on_gpu: bool) -> Placed:
        nodes = named.get((name, op), [])
        node = nodes[0] if len(nodes) == 1 else None
        return Placed(
            name, op, "gpu" if on_gpu else "shape" if (name, op) in shapes else "cpu", node
        )

    return [place(*entry) for entry in assigned]


def _by_name(model: Model) -> dict[tuple[str, str], list[Node]]:
    named: dict[tuple[str, str], list[Node]] = {}
    for node in model.nodes():
        named.setdefault((node.attributes[NAME], node.op), []).append(node)
        # The runtime inlines a function, and puts its name before those of its nodes.
        for inner in (inner for graph in node.subgraphs for inner in graph.nodes):
            named[f"_inlfunc_{node.op}_{inner.attributes[NAME]}", inner.op] = [inner]
    return named


def _shape_arithmetic(model: Model, optimized: Model | None) -> set[tuple[str, str]]:
    """The names and ops of the nodes that only work out shapes.

    A mask or a position table can come from shapes alone too, but is work for the GPU.
    """
    varying = value_nodes((optimized or model).methods[METHOD])
    small = _shape_sized(model, optimized)
    # The runtime tells nodes apart by name and op alone, so all that share those must qualify.
    return {
        key
        for key, nodes in _by_name(optimized or model).items()
        if all(node not in varying and small.issuperset(node.outputs) for node in nodes)
    }


def _shape_sized(model: Model, optimized: Model | None) -> set[Tensor]:
    """The results of rank 1 at most."""
    results = [tensor for node in model.nodes() for tensor in node.outputs]
    small = {tensor for tensor in results if tensor.rank is not None and tensor.rank <= 1}
    if optimized is None:
        return small
    # The runtime's graph states no ranks, but the tensors that it keeps have their names.
    names = {t.name for t in small} - {t.name for t in results if t not in small}
    for node in optimized.nodes():
        derived = node.op in _RANK_KEEPERS and all(
            tensor is None or tensor in small or (tensor.constant and (tensor.rank or 0) <= 1)
            for tensor in node.inputs
        )
        small.update(t for t in node.outputs if derived or node.op == "Shape" or t.name in names)
    return small


def details(placed: Sequence[Placed]) -> dict[str, Any]:
    """For reports: the count of each op, of each on the CPU, and the place of every node."""
    return {
        "ops": dict(Counter(entry.op for entry in placed)),
        "cpu_ops": dict(Counter(entry.op for entry in placed if entry.place == "cpu")),
        "nodes": [{"name": entry.name, "op": entry.op, "place": entry.place} for entry in placed],
    }


def counts(placed: Sequence[Placed]) -> str:
    count = Counter(entry.place for entry in placed)
    shapes = f", {count['shape']} more there that only work out shapes" if count["shape"] else ""
    return f"nodes: {count['gpu']} on the GPU, {count['cpu']} on the CPU{shapes}"


def fallbacks(placed: Iterable[Placed], policy: Policy) -> list[Finding]:
    if policy.cpu_kernels:
        return []
    return [
        fallback(entry.op).at(entry.node) if entry.node else fallback(entry.op)
        for entry in placed
        if entry.place == "cpu" and not listed(entry.op, policy.allowed_cpu_ops)
    ]
