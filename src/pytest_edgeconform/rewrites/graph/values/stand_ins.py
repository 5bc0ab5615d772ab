"""Moves calls to another type one at a time, with no casts left between those that have moved.

A call that has moved ends in a cast back to its old type, which is marked as a *stand-in*. The
next call to move reads through that cast, and the cast goes once nothing reads it.
"""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.nodes import dtype_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.tensors import as_type

_MARK = "edgeconform_stand_in"


def is_stand_in(node: fx.Node) -> bool:
    """Whether the node holds the same numbers as its first operand, in another type."""
    if node.target is aten._to_copy.default and dtype_of(node) == torch.int64:
        return dtype_of(node.args[0]) == torch.int32 or _MARK in node.meta
    return _MARK in node.meta


def source_of(node: fx.Node) -> fx.Node:
    """The node that ``node`` stands in for, or else ``node`` itself."""
    while is_stand_in(node):
        node = node.all_input_nodes[0]
    return node


def move(
    graph: Graph, node: fx.Node, function: Callable[..., Any], kept: Collection[object] = ()
) -> bool:
    """Compute ``node`` by ``function``, in whichever type that returns, unless it declines.

    The function gets the source of each operand, apart from those in ``kept``.
    """
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda n: n if n in kept else source_of(n))
    new = graph.emit(node, function, *args, **kwargs)
    if new is NotImplemented:
        return False

    def restored(result: fx.Node, old: Tensor) -> fx.Node:
        if dtype_of(result) == old.dtype:
            return result
        cast: fx.Node = graph.emit(node, as_type, result, old.dtype)
        if cast.op == "call_function" and not old.is_floating_point():
            cast.meta[_MARK] = True
        return cast

    results = list(map(restored, tree_leaves(new), tree_leaves(node.meta["val"]), strict=True))
    graph.substitute(node, results[0] if isinstance(new, fx.Node) else results)
    return True


def cast_all(values: Any, old: Collection[torch.dtype], new: torch.dtype) -> Any:
    """``values`` with each tensor of an ``old`` type cast to ``new``."""
    return tree_map_only(Tensor, lambda x: x.to(new) if x.dtype in old else x, values)
