"""What the cures for silent faults ask about a node and its neighbours."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.normal import aten

_RESHAPES = (aten.reshape, aten.unsqueeze, aten.squeeze)


def is_call(node: object, *ops: Any) -> bool:
    """Whether it is a call of one of these ops. An op with no overload covers them all."""
    target = getattr(node, "target", None)
    return target in ops or getattr(target, "overloadpacket", None) in ops


def shape_of(node: object) -> tuple[Any, ...]:
    """A plain number has the shape of a scalar."""
    return tuple(getattr(node.meta["val"], "shape", ())) if isinstance(node, fx.Node) else ()


def is_static(node: object) -> bool:
    return all(isinstance(size, int) for size in shape_of(node))


def arguments(node: fx.Node) -> dict[str, Any]:
    """The arguments of a call by their names in the op's schema, with the defaults filled in."""
    op: Any = node.target
    defaults = {one.name: one.default_value for one in op._schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def is_reshape(node: object) -> bool:
    return is_call(node, *_RESHAPES)


def unreshaped(node: fx.Node) -> fx.Node:
    """The node that made the elements, before any reshapes."""
    while is_reshape(node):
        node = node.all_input_nodes[0]
    return node


def computed(graph: Graph, node: fx.Node) -> list[fx.Node]:
    """The tensors among a call's operands that an input decides."""
    tensors = (one for one in node.all_input_nodes if isinstance(one.meta["val"], Tensor))
    return [one for one in tensors if not graph.is_constant(one)]


def once(mark: str, functions: Mapping[Any, Callable[..., Any]]) -> Callable[[Graph], int]:
    """Like ``by_op``, for functions that call the very op that they replace.

    The new nodes carry ``mark``, as do those that later rewrites make of them, and are left alone.
    """

    def change(graph: Graph) -> int:
        count = 0
        for node in graph.calls(*functions):
            meta, op = node.meta, node.target
            marks = meta.get("custom", {})
            if mark not in marks and not graph.is_constant(node):
                node.meta = meta | {"custom": marks | {mark: True}}
                count += graph.replace(node, functions[op])
                node.meta = meta
        return count

    return change
