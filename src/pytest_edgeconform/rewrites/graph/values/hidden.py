"""What a mask, or the scores of a softmax, are put together from."""

from collections.abc import Iterator

from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.nodes import is_pointwise, packet_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.values.float_forms import MOVES

#: LiteRT's GPU gives NaN for a softmax over a line that starts with this many entries of -inf.
FIRST = 4


def makings(graph: Graph, start: fx.Node) -> Iterator[fx.Node]:
    """``start``, and the nodes that it is put together from entry by entry."""
    pending, seen = [start], {start}
    while pending:
        yield (node := pending.pop())
        carries = packet_of(node) in MOVES or is_pointwise(node) or packet_of(node) is aten._to_copy
        if carries and not graph.is_constant(node):
            pending += [each for each in node.all_input_nodes if each not in seen]
            seen.update(node.all_input_nodes)


def is_given_mask(graph: Graph, node: fx.Node) -> bool:
    """Whether it is an input of floats, in which a caller may put -inf."""
    return node in graph.inputs and node.meta["val"].is_floating_point()


def lowest(graph: Graph, node: fx.Node) -> float:
    """The lowest float that a constant holds, or that a sum or a product has as a plain number."""
    if graph.is_constant(node) and isinstance(value := graph.value(node), Tensor):
        return float(value.min()) if value.is_floating_point() and value.numel() else 0
    numbers = node.args[1:] if packet_of(node) in (aten.add, aten.mul) else ()
    return min((one for one in numbers if isinstance(one, float)), default=0)
