"""Questions about a node, its tensors and its neighbours, which many rewrites ask."""

from typing import Any, cast

import torch
from torch import SymInt, Tensor, fx
from torch.utils._pytree import tree_leaves

from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.record import tensors_in

RESHAPING = aten.reshape, aten.unsqueeze, aten.squeeze


def packet_of(node: fx.Node) -> Any:
    """The op of a call, without its overload."""
    return getattr(node.target, "overloadpacket", node.target)


def is_call(node: object, *ops: Any) -> bool:
    """Whether it is a call of one of these ops. An op with no overload covers them all."""
    target = getattr(node, "target", None)
    return target in ops or getattr(target, "overloadpacket", None) in ops


def is_pointwise(node: fx.Node) -> bool:
    """Whether each element of the call's result depends on the same place of its operands."""
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_reshape(node: object) -> bool:
    """Whether it gives its operand's elements, in their order, another shape."""
    return is_call(node, *RESHAPING)


def keeps_order(node: fx.Node) -> bool:
    """Whether it is a reshape, or a transpose that moves only dimensions of 1."""
    if not is_call(node, aten.permute):
        return is_reshape(node)
    shape, order = shape_of(node.args[0]), cast("list[int]", node.args[1])
    long = [axis % len(shape) for axis in order if shape[axis] > 1]
    return long == sorted(long)


def unreshaped(node: fx.Node) -> fx.Node:
    """The node that made the elements, before any reshapes."""
    while is_reshape(node):
        node = node.all_input_nodes[0]
    return node


def arguments(node: fx.Node) -> dict[str, Any]:
    """The arguments of a call by their names in the op's schema, with the defaults filled in."""
    op: Any = node.target
    defaults = {one.name: one.default_value for one in op._schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def computed(graph: Graph, node: fx.Node) -> list[fx.Node]:
    """The tensors among a call's operands that an input decides."""
    tensors = (one for one in node.all_input_nodes if isinstance(one.meta["val"], Tensor))
    return [one for one in tensors if not graph.is_constant(one)]


def varying(graph: Graph, *ops: Any) -> list[fx.Node]:
    """The calls of these ops that some input decides."""
    return [node for node in graph.calls(*ops) if not graph.is_constant(node)]


def uses_later_results(node: fx.Node) -> bool:
    """Whether anything reads a result after the first, such as a pool's indices."""
    return any(user.users and user.args[1] != 0 for user in node.users)


def dtype_of(value: object) -> torch.dtype | None:
    """The type of a node's tensor, or ``None`` for any other argument."""
    tensor = value.meta.get("val") if isinstance(value, fx.Node) else None
    return tensor.dtype if isinstance(tensor, Tensor) else None


def dtypes_at(node: fx.Node) -> set[torch.dtype]:
    """The types of the tensors that a call takes and gives."""
    return {dtype for each in (node, *node.all_input_nodes) if (dtype := dtype_of(each))}


def shape_of(node: object) -> tuple[Any, ...]:
    """The shape of a node's tensor. Anything else, such as a number, has that of a scalar."""
    return tuple(getattr(node.meta["val"], "shape", ())) if isinstance(node, fx.Node) else ()


def is_fixed(*sizes: object) -> bool:
    """Whether none of these sizes is dynamic."""
    return all(isinstance(size, int) for size in sizes)


def fixed_and_filled(values: Any) -> bool:
    """Whether no size among ``values`` is dynamic, and each tensor has elements."""
    sizes = [size for x in tensors_in(values) for size in x.shape]
    return not any(isinstance(one, SymInt) for one in (*tree_leaves(values), *sizes)) and all(sizes)
