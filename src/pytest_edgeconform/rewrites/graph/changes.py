"""Makes the ``change`` of a graph rewrite from a small torch function for each op."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.nodes import fixed_and_filled, uses_later_results, varying
from pytest_edgeconform.rewrites.record import tensors_in

type Change = Callable[[Graph], int]
type Functions = Mapping[Any, Callable[..., Any]]


def by_op(functions: Functions) -> Change:
    """A ``change`` that computes each call of an op, such as ``aten.mean.dim``, by its function.

    A function takes the op's arguments, and returns its result or ``NotImplemented``. An op with no
    overload, such as ``aten.mean``, stands for all of them. Calls on constants alone are left.
    """

    def change(graph: Graph) -> int:
        count = 0
        for node in graph.calls(*functions):
            op: Any = node.target
            function = functions.get(op) or functions[op.overloadpacket]
            count += not graph.is_constant(node) and graph.replace(node, function)
        return count

    return change


def _by_op_if(test: Callable[[Any], bool], functions: Functions) -> Change:
    def guarded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if test(args) else NotImplemented

    return by_op({op: partial(guarded, function) for op, function in functions.items()})


def _are_floats(values: Any) -> bool:
    return all(x.is_floating_point() for x in tensors_in(values))


#: As ``by_op``, for functions that need to know every size.
by_fixed_op = partial(_by_op_if, fixed_and_filled)
#: As ``by_op``, for functions that hold for floats only.
by_float_op = partial(_by_op_if, _are_floats)


def _as_first_result(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs) if fixed_and_filled(args) else NotImplemented
    return result if result is NotImplemented else [result]


def by_first_result(functions: Functions) -> Change:
    """As ``by_fixed_op``, for functions that give only the first of their op's results."""

    def change(graph: Graph) -> int:
        count = 0
        for op, function in functions.items():
            for node in varying(graph, op):
                if isinstance(node.meta["val"], Tensor):
                    count += fixed_and_filled(node.meta["val"]) and graph.replace(node, function)
                elif not uses_later_results(node):
                    count += graph.replace(node, partial(_as_first_result, function))
        return count

    return change


def replace_once(graph: Graph, node: fx.Node, function: Callable[..., Any], mark: str) -> bool:
    """``graph.replace``, for a function that calls the very op that it replaces.

    The new nodes carry ``mark``, as do those that later rewrites make of them, and are left alone.
    """
    meta, marks = node.meta, node.meta.get("custom", {})
    if mark in marks or graph.is_constant(node):
        return False
    node.meta = meta | {"custom": marks | {mark: True}}
    replaced = graph.replace(node, function)
    node.meta = meta
    return replaced


def once(mark: str, functions: Functions) -> Change:
    """As ``by_op``, through ``replace_once``. Each op must name its overload."""
    return lambda graph: sum(
        replace_once(graph, node, functions[node.target], mark) for node in graph.calls(*functions)
    )


def in_turn(*changes: Change) -> Change:
    """One change that makes each of these."""
    return lambda graph: sum(change(graph) for change in changes)
