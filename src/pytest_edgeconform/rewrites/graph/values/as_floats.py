"""Computes masks, positions and other whole numbers in floats, for which GPUs have every op."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.nodes import dtype_of, dtypes_at, is_pointwise, packet_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.graph.values import float_forms as forms
from pytest_edgeconform.rewrites.graph.values import whole
from pytest_edgeconform.rewrites.graph.values.stand_ins import (
    cast_all,
    is_stand_in,
    move,
    source_of,
)
from pytest_edgeconform.rewrites.integers import INTEGERS, WHOLE_FLOATS

#: A function of a call's arguments, or ``None`` where the call is to stay as it is.
type Form = Callable[..., Any] | None

_WHOLE = INTEGERS | {torch.bool}


def _values(node: fx.Node) -> set[torch.dtype | None]:
    """The types of a call's tensor operands, apart from the condition of a ``where``."""
    operands = node.args[packet_of(node) is aten.where :]
    return {dtype_of(x) for x in tree_leaves(operands)} - {None}


def _same_op(node: fx.Node) -> Form:
    op = packet_of(node)
    if op is aten.where:
        return torch.where
    if op is aten.expand:
        return lambda x, *_, **__: x.expand(node.meta["val"].shape)
    floats = dtype_of(node) not in _WHOLE and is_pointwise(node)
    if op in forms.MOVES | forms.ARITHMETIC or floats:
        return lambda *args, dtype=None, **kwargs: op(*args, **kwargs)
    return None


def _truth(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    """1 where ``x``, which was of ``dtype``, is not 0."""
    if dtype == torch.bool:
        return x
    return whole.positive(x.abs()) if dtype in INTEGERS else (x != 0.0).float()


def _comparison(node: fx.Node) -> Form:
    op, other = packet_of(node), node.args[1]
    whole_number = not isinstance(other, float) or other.is_integer()
    if _values(node) <= _WHOLE and whole_number:
        return forms.COMPARISONS[op]
    if dtype_of(other) is None:
        return (lambda a, b: op(a, b).float()) if _values(node) & _WHOLE else None
    if other is node.args[0] and op in (aten.eq, aten.ne):
        is_nan = forms.TESTS[aten.isnan]
        return lambda a, _: is_nan(a) if op is aten.ne else whole.negation(is_nan(a))
    alike = len({str(x.meta["val"].shape) for x in node.all_input_nodes}) == 1
    if alike and op is not aten.ne and not _values(node) & _WHOLE:
        return None
    return partial(forms.compare_floats, op)


def _reads_a_stand_in(node: fx.Node) -> bool:
    return dtype_of(source_of(node.all_input_nodes[0])) not in _WHOLE


def mask_form(node: fx.Node) -> Form:
    """How to compute a call that takes or gives booleans."""
    op, given, result = packet_of(node), _values(node), dtype_of(node)
    if op is aten._to_copy:
        if result == torch.bool:
            return lambda x, **_: _truth(x, *given)
        moves = given == {torch.bool} and (result in INTEGERS or _reads_a_stand_in(node))
        return (lambda x, **_: x) if moves else None
    if op in forms.COMPARISONS:
        return None if given & INTEGERS else _comparison(node)
    if op in forms.TESTS:
        return forms.TESTS[op]
    if op in forms.LOGIC and result == torch.bool:
        types = [dtype_of(x) for x in node.args]
        return lambda *args, **kwargs: forms.LOGIC[op](
            *(_truth(x, dtype) if dtype else x for x, dtype in zip(args, types, strict=True)),
            **kwargs,
        )
    return _same_op(node) if torch.bool in given else None


def integer_form(node: fx.Node) -> Form:
    """How to compute a call that takes or gives integers."""
    op, given, result = packet_of(node), _values(node), dtype_of(node)
    if op is aten._to_copy:
        if given <= INTEGERS:
            # A cast to a smaller integer wraps around.
            keeps = result in INTEGERS or bool(result and result.is_floating_point)
            return (lambda x, **_: x) if keeps and _reads_a_stand_in(node) else None
        # No GPU reads an int64 back.
        rounds = result == torch.int64 and torch.bool not in given
        return (lambda x, **_: x.int().float()) if rounds else None
    if op in (aten.argmax, aten.argmin):
        returned = all(user.op == "output" for user in node.users)
        return forms.INTEGER[op] if given & INTEGERS or not returned else None
    if op in (aten.sum, aten.cumsum) and given == {torch.float32} and result in INTEGERS:
        return lambda x, *args, dtype, **kwargs: op(x.int().float(), *args, **kwargs)
    if not given & INTEGERS:
        return None
    if op in forms.COMPARISONS:
        return _comparison(node)
    if op in forms.RESHAPES and dtype_of(source_of(node.all_input_nodes[0])) in INTEGERS:
        # Token ids on their way to a lookup stay integers, since fp16 would round them.
        return None
    integers = result in INTEGERS or op in (aten.max, aten.min)
    return forms.INTEGER[op] if op in forms.INTEGER and integers else _same_op(node)


def _in_floats(node: fx.Node, form: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    op, kept = packet_of(node), int(packet_of(node) is aten.where)
    if op is not aten.clamp and any(map(_too_large, tree_leaves(args))):
        return NotImplemented
    values = cast_all(args[kept:], _WHOLE, torch.float32)
    if is_pointwise(node) or op is aten.floor_divide:
        if any(type(x) is int and abs(x) >= WHOLE_FLOATS for x in values) and op is not aten.clamp:
            return NotImplemented
        values = tree_map_only(int, float, values)
    return form(*args[:kept], *values, **kwargs)


def _too_large(value: Any) -> bool:
    return is_constant(value) and value.dtype in INTEGERS and whole.too_large(value)


def movable(graph: Graph, node: fx.Node, dtypes: Collection[torch.dtype]) -> bool:
    """Whether it is a call on data that has a tensor of one of these types."""
    typed = not dtypes_at(node).isdisjoint(dtypes) and node.all_input_nodes
    return bool(typed) and not graph.is_constant(node) and not is_stand_in(node)


def to_floats(
    dtypes: Collection[torch.dtype], form_of: Callable[[fx.Node], Form], graph: Graph
) -> int:
    """Compute in floats each call with these types that ``form_of`` has a form for."""
    count = 0
    for node in graph.calls():
        if movable(graph, node, dtypes) and (form := form_of(node)):
            condition = node.args[: packet_of(node) is aten.where]
            count += move(graph, node, partial(_in_floats, node, form), condition)
    return count
