"""Rewrites of ``expand`` and ``repeat``, and of tensors with too few axes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, fx
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Phase
from pytest_edgeconform.rewrites.graph.changes import by_fixed_op, by_op, in_turn
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.layers import axes
from pytest_edgeconform.rewrites.graph.needs import on_litert_gpu, on_webgpu
from pytest_edgeconform.rewrites.graph.nodes import (
    dtype_of,
    fixed_and_filled,
    is_call,
    shape_of,
    varying,
)
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.tensors import reshaped

#: The ops into which LiteRT's converter folds an ``expand``, where the result keeps its shape.
_ARITHMETIC = aten.add, aten.sub, aten.mul, aten.div, aten.maximum, aten.minimum, aten.pow
_COMPARISONS = aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge


def repeated(x: Tensor, repeats: Sequence[int]) -> Tensor:
    """``x.repeat(repeats)``, as concatenations."""
    shape = [1] * (len(repeats) - x.dim()) + list(x.shape)
    x = reshaped(x, *shape)
    for dim in reversed(range(len(repeats))):
        if repeats[dim] > 1:
            shape[dim] *= repeats[dim]
            flat, axis = axes.low(x, dim)
            x = reshaped(axes.copies(flat, axis, repeats[dim]), *shape)
    return x


def _sizes(x: Tensor, sizes: Sequence[int]) -> list[tuple[int, int]]:
    """For each axis of an ``expand``, its size before and after."""
    had = [1] * (len(sizes) - x.dim()) + list(x.shape)
    return [(old, old if new == -1 else new) for old, new in zip(had, sizes, strict=True)]


def _expand(x: Tensor, sizes: Sequence[int], implicit: bool = False) -> Any:
    return repeated(x, [new // old for old, new in _sizes(x, sizes)])


def _folds_away(node: fx.Node) -> bool:
    def absorbs(user: fx.Node) -> bool:
        arithmetic = is_call(user, *_ARITHMETIC)
        others = [one for one in user.all_input_nodes if one.target != aten.expand.default]
        return arithmetic and any(shape_of(one) == shape_of(user) for one in others)

    same = node.meta["val"].numel() == node.all_input_nodes[0].meta["val"].numel()
    return same or (node.target == aten.expand.default and all(map(absorbs, node.users)))


def _expands(graph: Graph) -> int:
    functions: dict[Any, Any] = {aten.expand.default: _expand, aten.repeat.default: repeated}
    fixed = (node for node in varying(graph, *functions) if fixed_and_filled(node.meta["val"]))
    return sum(
        graph.replace(node, functions[node.target]) for node in fixed if not _folds_away(node)
    )


expand_by_cat = GraphRewrite(
    "expand_by_cat",
    "LiteRT's GPU accelerator has no op that broadcasts or repeats a tensor",
    _expands,
    needs=[on_litert_gpu("the GPU has no BROADCAST_TO")],
    phase=Phase.SHAPES,
)


def _spelled_out(x: Tensor, sizes: Sequence[int], implicit: bool = False) -> Any:
    shape = [new for _, new in _sizes(x, sizes)]
    return x.expand(shape) if -1 in sizes and tuple(shape) != x.shape else NotImplemented


spell_out_expand = GraphRewrite(
    "spell_out_expand",
    "the WebGPU runtime refuses a size of -1 in an expand",
    by_fixed_op({aten.expand: _spelled_out}),
    needs=[
        on_webgpu("the runtime refuses a size of -1 in an expand", rules=["webgpu.expand-size"])
    ],
    phase=Phase.SHAPES,
)


def _lift_scalars(graph: Graph) -> int:
    def lifted(op: Any, left: Tensor, right: Tensor, **kwargs: Any) -> Any:
        if left.dtype != right.dtype:
            return NotImplemented
        ones = [1] * max(left.dim(), right.dim())
        return op(*(x if x.dim() else x.reshape(ones) for x in (left, right)), **kwargs)

    count = 0
    for node in varying(graph, *_ARITHMETIC, *_COMPARISONS):
        operands = [one for one in node.all_input_nodes if dtype_of(one)]
        scalars = [one for one in operands if not shape_of(one) and not graph.is_constant(one)]
        if scalars and len(operands) == len(node.args) == 2 and shape_of(node):
            count += graph.replace(node, partial(lifted, node.target))
    return count


def _linear(x: Tensor, *args: Any) -> Any:
    return functional.linear(x[None], *args).flatten() if x.dim() == 1 else NotImplemented


raise_rank = GraphRewrite(
    "raise_rank",
    "LiteRT's GPU accelerator mishandles a computed scalar, and a Linear of a vector",
    in_turn(_lift_scalars, by_op({aten.linear: _linear})),
    needs=[
        on_litert_gpu(
            "the GPU broadcasts no computed scalar, and takes no Linear of a vector",
            rules=["litert.scalar-operand", "litert.dense-shape"],
        ),
    ],
    phase=Phase.SHAPES,
)
