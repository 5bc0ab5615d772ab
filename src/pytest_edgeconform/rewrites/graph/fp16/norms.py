"""Keeps the squares inside norms, and the residual streams that norms read, in fp16's range."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.nodes import is_call
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.norms import affine, normalise_in_range

#: What a residual stream is divided by. A power of two changes no digit of any value.
STREAM_DIVISOR = 32
#: Dividing the first operand of one of these divides its result.
_MOVES = (aten.reshape, aten.permute, aten.slice, aten.select, aten.unsqueeze, aten.squeeze)


@dataclass(frozen=True)
class Norm:
    """A norm in any of its spellings. ``compute(input / divisor, *operands, divisor=)`` is it."""

    result: fx.Node
    input: fx.Node
    compute: Callable[..., Any]
    operands: Sequence[Any]

    def rewrite(self, graph: Graph, input: fx.Node, divisor: int = 1) -> None:
        new = graph.emit(self.result, self.compute, input, *self.operands, divisor=divisor)
        graph.substitute(self.result, new)


def _layer_norm(
    input: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float, *, divisor: int
) -> Tensor:
    rows = normalise_in_range(input.flatten(-len(shape)), eps, centre=True, divisor=divisor)
    return affine(rows.reshape(input.shape), weight, bias)


def _group_norm(input: Tensor, weight: Any, bias: Any, *rest: Any, divisor: int) -> Tensor:
    *_, groups, eps = rest
    rows = input.reshape(input.shape[0], groups, -1)
    rows = normalise_in_range(rows, eps, centre=True, divisor=divisor).reshape(input.shape)
    return affine(rows, weight, bias, 1, -1, *[1] * (input.dim() - 2))


def _rms_norm(input: Tensor, axis: int, eps: float, *, divisor: int) -> Tensor:
    return normalise_in_range(input, eps, centre=False, divisor=divisor, axis=axis)


def _fused(node: fx.Node) -> Norm | None:
    """One op, of which only the first result is used."""
    if [(user.target, user.args[1]) for user in node.users if user.users] != [
        (operator.getitem, 0)
    ]:
        return None
    compute = _layer_norm if is_call(node, aten.native_layer_norm) else _group_norm
    result = next(user for user in node.users if user.users)
    return Norm(result, node.all_input_nodes[0], compute, node.args[1:])


def _written_out(node: fx.Node, input: Any, root: Any) -> Norm | None:
    """``input`` over the root of its own mean square plus a number."""
    power = 0.5 if is_call(node, aten.div) else -0.5
    if not is_call(root, aten.sqrt if power > 0 else aten.rsqrt) and not _is_power(root, power):
        return None
    total = root.args[0]
    if not is_call(total, aten.add) or total.kwargs or not isinstance(total.args[1], int | float):
        return None
    mean, eps = total.args
    if not is_call(mean, aten.mean) or len(mean.args) != 3 or not mean.args[2]:
        return None
    squares, axes, _ = mean.args
    squared = _is_power(squares, 2) or (is_call(squares, aten.mul) and squares.args[1] is input)
    if not squared or squares.args[0] is not input or len(axes or ()) != 1:
        return None
    return Norm(node, input, _rms_norm, (axes[0], eps))


def _is_power(node: Any, exponent: float) -> bool:
    return is_call(node, aten.pow) and node.args[1] == exponent


def norms(graph: Graph) -> Iterator[Norm]:
    """The layer, group and RMS norms of a graph whose rows have a fixed length, in order."""
    for node in graph.calls(aten.native_layer_norm, aten.native_group_norm, aten.mul, aten.div):
        if is_call(node, aten.mul, aten.div):
            found = _written_out(node, *node.args[:2])
            if is_call(node, aten.mul):
                found = found or _written_out(node, node.args[1], node.args[0])
        else:
            found = _fused(node)
        if found and not graph.is_constant(node) and _has_fixed_rows(found):
            yield found


def _has_fixed_rows(norm: Norm) -> bool:
    shape = norm.input.meta["val"].shape
    if norm.compute is _rms_norm:
        return isinstance(shape[norm.operands[0]], int)
    return norm.compute is _layer_norm or isinstance(math.prod(shape[1:]), int)


def _shrink_norms(graph: Graph) -> int:
    count = 0
    for count, norm in enumerate(norms(graph), 1):  # noqa: B007
        norm.rewrite(graph, norm.input)
    return count


shrink_norms = GraphRewrite(
    "shrink_norms",
    "in fp16, the squares inside a norm overflow once a value passes 255",
    _shrink_norms,
    # After ``shrink_residual_stream``, which would not know the norms that this one leaves.
    phase=Phase.TYPES,
)


def _source(node: fx.Node) -> fx.Node:
    while is_call(node, *_MOVES):
        node = node.all_input_nodes[0]
    return node


def _is_sum(node: fx.Node) -> bool:
    return node.target is aten.add.Tensor and isinstance(node.args[1], fx.Node)


def _divided_layer(op: Any, input: Tensor, weight: Tensor, *rest: Any) -> Any:
    """A linear layer or a convolution, whose own sums then stay in range too."""
    if not is_constant(weight):
        return NotImplemented
    bias, *rest = rest or [None]  # type: ignore[assignment]
    return op(
        input, weight / STREAM_DIVISOR, bias if bias is None else bias / STREAM_DIVISOR, *rest
    )


class _Stream:
    """Makes copies of a graph's values that are ``STREAM_DIVISOR`` times as small."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.divided: dict[fx.Node, fx.Node] = {}

    def divide(self, last: fx.Node) -> fx.Node:
        pending = [last]
        while pending:
            node = pending[-1]
            if unknown := [n for n in self._carried(node) if n not in self.divided]:
                pending += unknown
            elif pending.pop() not in self.divided:
                self.divided[node] = self._copy(node)
        return self.divided[last]

    def _carried(self, node: fx.Node) -> list[fx.Node]:
        """The operands whose division divides this node."""
        if self._graph.is_constant(node):
            return []
        if _is_sum(node):
            return node.all_input_nodes
        return node.all_input_nodes[:1] if is_call(node, *_MOVES) else []

    def _copy(self, node: fx.Node) -> Any:
        graph, op = self._graph, node.target
        assert isinstance(op, str) or callable(op)
        if carried := self._carried(node):
            args = fx.map_arg(node.args, lambda n: self.divided[n] if n in carried else n)
            return graph.emit(node, op, *args, **node.kwargs)  # type: ignore[arg-type]
        if is_call(node, aten.linear, aten.convolution):
            new = graph.emit(node, partial(_divided_layer, op), *node.args)
            if new is not NotImplemented:
                return new
        place = next(later for later in _after(node) if later.op != "placeholder")
        return graph.emit(place, lambda value: value * (1 / STREAM_DIVISOR), node)


def _after(node: fx.Node) -> Iterator[fx.Node]:
    while True:
        yield (node := node.next)


def _shrink_stream(graph: Graph) -> int:
    stream, count = _Stream(graph), 0
    for norm in norms(graph):
        if _is_sum(_source(norm.input)):
            norm.rewrite(graph, stream.divide(norm.input), STREAM_DIVISOR)
            count += 1
    # Whatever else reads the stream gets it back at its own size.
    for node, divided in stream.divided.items():
        if _is_sum(node) and not graph.is_constant(node):
            graph.substitute(node, graph.emit(node, lambda x: x * STREAM_DIVISOR, divided))
    return count


shrink_residual_stream = GraphRewrite(
    "shrink_residual_stream",
    "the residual stream that the norms read passes 65504, which is the most that fp16 holds",
    _shrink_stream,
    phase=Phase.EXPAND,
)
