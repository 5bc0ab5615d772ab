"""Which nodes of an ONNX graph matter, and which of them only work out shapes."""

from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.onnx import reads

_SHAPE_READERS = ("Shape", "Size")


def needed(graph: Graph, tensors: tuple[Tensor, ...]) -> list[Node]:
    """The nodes that ``tensors`` depend on, in order."""
    wanted, nodes = set(tensors), []
    for node in reversed(graph.nodes):
        if wanted.intersection(node.outputs):
            wanted.update(reads(node))
            nodes.append(node)
    return nodes[::-1]


def value_nodes(graph: Graph, varying: frozenset[Tensor] = frozenset()) -> set[Node]:
    """The nodes, in subgraphs too, whose result depends on the values of the graph's inputs.

    Every other node computes from shapes and constants alone.
    """
    values, nodes = {*varying, *graph.inputs}, set()
    for node in graph.nodes:
        if node.op not in _SHAPE_READERS and not values.isdisjoint(reads(node)):
            values.update(node.outputs)
            nodes.add(node)
        for subgraph in node.subgraphs:
            nodes |= value_nodes(subgraph, frozenset(values.intersection(reads(node))))
    return nodes
