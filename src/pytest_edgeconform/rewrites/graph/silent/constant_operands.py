"""Arithmetic with a constant, which LiteRT's GPU accelerator can line up along the wrong axes.

The accelerator reads the first dimension of any tensor as its batch, and lines a constant up from
the right. Both agree with broadcasting at rank 4. The converter drops a reshape that only adds
leading ones, so the form of rank 4 starts with a dimension that is longer than one.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU
from pytest_edgeconform.rewrites.graph.nodes import (
    arguments,
    computed,
    is_call,
    is_fixed,
    is_pointwise,
    keeps_order,
    shape_of,
)
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant

_NAMES = "add sub mul div pow maximum minimum eq ne lt le gt ge remainder fmod atan2"
_BINARY = [getattr(aten, name) for name in _NAMES.split()]
_BINARY += [aten.logical_and, aten.logical_or, aten.bitwise_and, aten.bitwise_or]
#: The converter computes these on fewer dimensions, and reshapes the result.
_PRODUCTS = (aten.linear, aten.matmul)
#: The converter does not move a reshape past these.
_WALLS = (aten.gelu, aten.silu, aten.hardswish, aten.where, aten._to_copy)


def _long(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _rows(node: fx.Node) -> list[int]:
    """The sizes on which the converter computes a matrix product."""
    kept = 1 if is_call(node, aten.linear) or len(shape_of(node.args[1])) == 2 else 2
    shape = shape_of(node)
    return _long((math.prod(shape[:-kept]), *shape[-kept:]))


def _only_reshapes(node: fx.Node) -> bool:
    """Whether the converter makes it a reshape, or drops it, like a slice of everything."""
    if is_call(node, aten.slice, aten.expand, aten.repeat, aten.cat):
        before = shape_of(node.all_input_nodes[0])
        return is_fixed(*before) and before == shape_of(node)
    return keeps_order(node)


def _is_transpose(node: fx.Node) -> bool:
    """The converter moves arithmetic with a constant to before such a node."""
    return is_call(node, aten.permute) and not keeps_order(node)


def _before_transposes(value: fx.Node, constant: Tensor) -> tuple[fx.Node, Tensor]:
    """Both operands of an op, once the converter has moved it."""
    while _is_transpose(value) and len(value.users) == 1 and constant.dim() <= len(shape_of(value)):
        order: Any = value.args[1]
        constant = constant[(None,) * (len(order) - constant.dim())]
        value, constant = value.all_input_nodes[0], constant.movedim([*range(len(order))], order)
    return value, constant


def _loses_ones(graph: Graph, node: fx.Node, likely: bool) -> bool:
    """Whether the converter may compute this tensor without its leading dimension of 1.

    ``likely`` leaves out the cases in which it has not been seen to.
    """
    if likely and len(node.users) > 1:
        return False
    if _is_transpose(node):
        return _loses_ones(graph, node.all_input_nodes[0], likely)
    root, shape = node, shape_of(node)
    if len(shape) < 2 or shape[0] != 1 or _long(shape[:-1]) == []:
        return False
    while _only_reshapes(root):
        root = root.all_input_nodes[0]
    if is_call(root, *_PRODUCTS) and _rows(root) == _long(shape):
        return root is not node or not _keeps_rank(graph, root, likely)
    if root is not node:
        before = shape_of(root)
        moved = len(before) < len(shape) or before[0] != 1
        return _long(before) == _long(shape) and (moved or _loses_ones(graph, root, likely))
    if not is_pointwise(node) or is_call(node, *_WALLS):
        return False
    operands = computed(graph, node)
    # Where it is not dropped, a reshape stays before the first op with a constant tensor.
    plain = all(one in operands or not _long(shape_of(one)) for one in node.all_input_nodes)
    return plain and all(_loses_ones(graph, one, likely) for one in operands)


def _keeps_rank(graph: Graph, product: fx.Node, likely: bool) -> bool:
    """So does a product of two tensors of rank 3, and as a rule one by a matrix with no bias."""
    left, right, bias = (*product.args, None)[:3]
    if len(shape_of(right)) == 2:
        return likely and bias is None
    return len(shape_of(left)) == len(shape_of(right)) == 3


def _is_fused(graph: Graph, node: fx.Node, value: fx.Node, constant: Tensor) -> bool:
    """Whether the converter makes the constant a part of the weights or the bias before it."""
    by_channel = _long(constant.shape) == [*constant.shape[-1:]] == [*shape_of(value)[-1:]]
    if not by_channel or not is_call(value, *_PRODUCTS) or len(value.users) > 1:
        return False
    weight, bias = value.args[1], (*value.args, None)[2]
    dense = len(shape_of(weight)) == 2 and weight not in computed(graph, value)
    return dense and (is_call(node, aten.add) or (is_call(node, aten.mul) and bias is None))


def _spans_batch(value: fx.Node, constant: Tensor, likely: bool) -> bool:
    """Whether the constant has a batch of its own, of which the accelerator reads one entry."""
    shape = shape_of(value)
    if constant.dim() < len(shape) or len(constant) == 1:
        return False
    lacks_batch = constant.dim() < 4 or (1, 1, 1, 1, *shape)[-4] == 1
    return lacks_batch and (not likely or bool((constant != constant[:1]).any()))


def _is_misread(graph: Graph, node: fx.Node, likely: bool) -> bool:
    operands, result = computed(graph, node), shape_of(node)
    if len(operands) != 1 or len(result) > 4 or not is_fixed(*shape_of(node)):
        return False
    (value,) = operands
    constant = next((one for one in node.all_input_nodes if one is not value), None)
    if constant is None or not _long(shape_of(constant)):
        return False
    written = value, graph.value(constant)
    moved = _before_transposes(*written)
    if _spans_batch(*written, likely) or _spans_batch(*moved, likely):
        return True
    if len(shape_of(value)) < len(result) and _long(shape_of(value)[:-1]):
        return True
    return _loses_ones(graph, value, likely) and not _is_fused(graph, node, *moved)


def _at_rank_four(op: Any, left: Tensor, right: Tensor, *args: Any, **options: Any) -> Any:
    shape = torch.broadcast_shapes(left.shape, right.shape)
    axes = [axis for axis in range(-len(shape), 0) if shape[axis] > 1]

    def laid_out(operand: Tensor) -> Tensor:
        first, *others = (operand.shape[axis] if -axis <= operand.dim() else 1 for axis in axes)
        operand = operand.reshape(first, *[1] * (4 - len(axes)), *others)
        # A constant's batch never enlarges the result.
        stretched = first < shape[axes[0]] and not is_constant(operand)
        return torch.cat([operand] * shape[axes[0]]) if stretched else operand

    return op(laid_out(left), laid_out(right), *args, **options).reshape(shape)


def _has_constant_mask(graph: Graph, node: fx.Node) -> bool:
    """Whether the converter adds a constant to scores from which it has dropped the batch."""
    given = arguments(node)
    mask, batches = given["attn_mask"], {shape_of(one)[:-2] for one in node.args[:3]}
    if len(batches) > 1 or not is_fixed(*shape_of(node)):
        return False
    (batch,) = batches
    constant = mask is not None and graph.is_constant(mask)
    if len(batch) == 1:
        return constant and bool(_long(shape_of(mask)[:-2]))
    return (constant or given["is_causal"]) and len(batch) == 2 and batch[0] == 1 < batch[1]


def _heads_first(query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any) -> Any:
    def laid_out(one: Any) -> Any:
        return one.reshape(-1, 1, *one.shape[-2:]) if getattr(one, "ndim", 0) > 2 else one

    operands = map(laid_out, (query, key, value, *args))
    options = {name: laid_out(one) for name, one in options.items()}
    result = aten.scaled_dot_product_attention(*operands, **options)
    return result.reshape(*query.shape[:-1], -1)


def _places(graph: Graph, likely: bool) -> list[fx.Node]:
    attention = graph.calls(aten.scaled_dot_product_attention)
    return [
        *(node for node in graph.calls(*_BINARY) if _is_misread(graph, node, likely)),
        *(node for node in attention if _has_constant_mask(graph, node)),
    ]


def _align(graph: Graph) -> int:
    nodes = _places(graph, likely=False)
    for node in nodes:
        binary = is_call(node, *_BINARY)
        graph.replace(node, partial(_at_rank_four, node.target) if binary else _heads_first)
    return len(nodes)


_WHY = "the accelerator lines a constant up with a tensor along the wrong axes"
_CASES = [f"litert.constant-broadcast/float-{case}" for case in ("operand", "constant")]

align_constant_operands = GraphRewrite(
    "align_constant_operands",
    "LiteRT's GPU accelerator lines a constant up along the wrong axes below rank 4",
    _align,
    needs=[Need(LITERT_GPU, _WHY, _CASES, lambda graph: bool(_places(graph, likely=True)))],
    phase=Phase.LAST,
)
