"""Takes from an attention's keys and values the part that all of its tokens share.

Softmax ignores what is added to a whole row of scores, and its weights add up to 1. So the shared
part of the keys changes nothing, and that of the values can be added afterwards. Left in, it makes
the running sums large, and fp16 then rounds away what tells the tokens apart.
"""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Phase
from pytest_edgeconform.rewrites.graph.changes import replace_once
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.nodes import packet_of, shape_of
from pytest_edgeconform.rewrites.graph.normal import aten

_PRODUCTS = (aten.matmul.default, aten.bmm.default, aten.mm.default)
#: A score that is replaced by this or less has been masked.
_MASKED = -1e4


def _mean(values: Tensor, axis: int) -> Tensor:
    """Each term is divided first, so that the sum stays in range."""
    return (values * (1 / values.shape[axis])).sum(axis, keepdim=True)


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    return queries @ (keys - _mean(keys, -1))


def _weighted(weights: Tensor, values: Tensor) -> Tensor:
    shared = _mean(values, -2)
    return weights @ (values - shared) + shared


def _width(value: Any) -> Any:
    return (1, *shape_of(value))[-1]


def _keeps_rows(node: fx.Node) -> bool:
    """Whether it only regroups or repeats the rows of its operand."""
    moves = node.target in (aten.reshape.default, aten.expand.default)
    return moves and str(_width(node)) == str(_width(node.args[0]))


def _is_masked(graph: Graph, fill: Any) -> bool:
    return graph.is_constant(fill) and bool((graph.value(fill) <= _MASKED).all())


def _shifts(graph: Graph, node: fx.Node, scores: fx.Node) -> bool:
    """Whether adding a number to a row of ``scores`` just adds a number to that row of ``node``."""
    op = packet_of(node)
    others = [operand for operand in node.args if operand is not scores]
    if op in (aten.add, aten.sub):
        return len(others) == 1
    if op in (aten.mul, aten.div):
        linear = len(others) == 1 and (op is aten.mul or node.args[0] is scores)
        return linear and str(_width(others[0])) == "1" and not node.kwargs
    if op is aten.where:
        return len(others) == 2 and _is_masked(graph, others[1])
    return _keeps_rows(node)


def _over_rows(node: fx.Node) -> bool:
    if node.target is not aten._softmax.default:
        return False
    return node.args[1] in (-1, node.meta["val"].dim() - 1)


def _makes_scores(graph: Graph, product: fx.Node) -> bool:
    """Whether only a softmax reads this product, after any scale, bias and mask."""
    node = product
    while len(node.users) == 1:
        (user,) = node.users
        if _over_rows(user):
            return True
        if not _shifts(graph, user, node):
            break
        node = user
    return False


def _reads_weights(product: fx.Node) -> bool:
    """Whether each row of this product's left side is the result of a softmax."""
    node = product.all_input_nodes[0]
    while _keeps_rows(node):
        node = node.all_input_nodes[0]
    return _over_rows(node)


def _products(graph: Graph) -> Iterator[fx.Node]:
    for node in graph.calls(*_PRODUCTS):
        right: Any = node.args[1]
        sizes = right.meta["val"].shape[-2:]
        fixed = len(sizes) == 2 and all(isinstance(size, int) and size > 1 for size in sizes)
        if fixed:
            yield node


def _centre(graph: Graph) -> int:
    count = 0
    for node in _products(graph):
        if (scores := _makes_scores(graph, node)) or _reads_weights(node):
            function = _scores if scores else _weighted
            count += replace_once(graph, node, function, "edgeconform_centred")
    return count


centre_attention = GraphRewrite(
    "centre_attention",
    "in fp16, what all keys or all values of an attention share rounds away what tells them apart",
    _centre,
    phase=Phase.EXPAND,
)
