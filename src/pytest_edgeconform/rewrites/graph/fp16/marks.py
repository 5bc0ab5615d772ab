"""Keeps a rewrite from matching its own result, where that is made of the op that it replaces."""

from collections.abc import Callable
from typing import Any

from torch import fx

from pytest_edgeconform.rewrites.graph.graph import Graph


def replace_once(graph: Graph, node: fx.Node, function: Callable[..., Any], mark: str) -> bool:
    """``graph.replace``, unless ``node`` comes from a replacement that was given this mark."""
    marks = node.meta.get("custom", {})
    if mark in marks or graph.is_constant(node):
        return False
    # New nodes inherit this entry, and so do those that other rewrites make of them.
    node.meta["custom"] = marks | {mark: True}
    if not (replaced := graph.replace(node, function)):
        node.meta["custom"] = marks
    return replaced
