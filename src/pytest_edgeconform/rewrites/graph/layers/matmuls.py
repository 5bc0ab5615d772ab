"""Gives a matrix product the form that LiteRT's GPU accelerator takes."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.changes import by_fixed_op, in_turn
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.layers.axes import permuted, rearranged
from pytest_edgeconform.rewrites.graph.needs import on_litert_gpu
from pytest_edgeconform.rewrites.graph.nodes import (
    fixed_and_filled,
    keeps_order,
    shape_of,
    varying,
)
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.graph.tensors import anew, reshaped


def _transposed(x: Tensor) -> Tensor:
    return permuted(x, [*range(x.dim() - 2), -1, -2])


def without_broadcast(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right`` as one product of rank 3, with any constant on the right.

    A batch axis that only one operand has joins that operand's rows or columns, so nothing is
    copied to broadcast it.
    """
    shape = (torch.empty(left.shape, device="meta") @ torch.empty(right.shape, device="meta")).shape
    left = left[None] if left.dim() == 1 else left
    right = right[:, None] if right.dim() == 1 else right
    if is_constant(left):
        swapped = without_broadcast(_transposed(right), _transposed(left))
        return reshaped(_transposed(swapped), *shape)
    rank = max(left.dim(), right.dim())
    ours, theirs = ([1] * (rank - x.dim()) + list(x.shape) for x in (left, right))
    batch, row, column = range(rank - 2), rank - 2, rank - 1
    shared = [axis for axis in batch if ours[axis] == theirs[axis]]
    rows = [axis for axis in batch if ours[axis] > theirs[axis]]
    columns = [axis for axis in batch if ours[axis] < theirs[axis]]
    count, inner = math.prod(ours[axis] for axis in shared), ours[-1]
    left = rearranged(left, ours, [*shared, *rows, *columns, row, column])
    right = rearranged(right, theirs, [*shared, *rows, row, *columns, column])
    left = reshaped(left, count, left.numel() // (count * inner), inner)
    right = reshaped(right, count, inner, right.numel() // (count * inner))
    plain = count == 1 and is_constant(right)
    product = functional.linear(left, right[0].t()) if plain else torch.bmm(left, right)
    held = [*shared, *rows, row, *columns, column]
    sizes = [*map(max, ours[:-2], theirs[:-2], strict=True), ours[-2], theirs[-1]]
    order = [held.index(axis) for axis in range(rank)]
    return reshaped(rearranged(product, [sizes[axis] for axis in held], order), *shape)


def _matmul(left: Tensor, right: Tensor) -> Any:
    broadcast = right.dim() > 2 and _batch(left) != _batch(right)
    awkward = is_constant(left) or broadcast
    return without_broadcast(left, right) if awkward else NotImplemented


def _batch(x: Tensor) -> list[int]:
    """The batch axes, without leading ones of one entry."""
    sizes = list(x.shape[:-2])
    return next((sizes[i:] for i, size in enumerate(sizes) if size > 1), [])


def _addmm(bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    if not is_constant(left) or is_constant(right):
        return NotImplemented
    product = without_broadcast(left * alpha, right)
    return product + bias * beta if beta else product


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if not is_constant(x) or is_constant(weight) or weight.dim() != 2:
        return NotImplemented
    product = without_broadcast(x, weight.t())
    return product if bias is None else product + bias


def _is_refolded(node: fx.Node) -> bool:
    """Whether the converter makes it a product of a batch of matrices with a single one.

    It drops a batch of 1 from the right operand, and the reshapes around such a product.
    """
    left, right = (node.all_input_nodes * 2)[:2]
    if len(shape_of(right)) < 2 or math.prod(shape_of(right)[:-2]) > 1:
        return False
    before, after = [left], [node]
    while keeps_order(before[-1]):
        before.append(before[-1].all_input_nodes[0])
    for one in after:
        after.extend(filter(keeps_order, one.users))
    rows = {shape_of(one)[:-1] for one in before} & {shape_of(one)[:-1] for one in after}
    return any(math.prod(shape[:-1]) > 1 for shape in rows)


def _as_one_matrix(op: Any, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    matrix = right.t() if op is aten.linear.default else reshaped(right, *right.shape[-2:])
    rows = reshaped(left, left.numel() // left.shape[-1], left.shape[-1])
    product = anew(torch.mm(rows, matrix), left.dtype)
    product = product.reshape(*[1] * (right.dim() - left.dim()), *left.shape[:-1], -1)
    return product if bias is None else product + bias


def _keep_flat(graph: Graph) -> int:
    products = varying(graph, aten.bmm, aten.linear, aten.matmul, aten.mm)
    return sum(
        graph.replace(node, partial(_as_one_matrix, node.target))
        for node in products
        if not any(map(graph.is_constant, node.all_input_nodes[:2]))
        and fixed_and_filled(node.meta["val"])
        and _is_refolded(node)
    )


_regroup = by_fixed_op(
    {
        **dict.fromkeys((aten.bmm, aten.matmul, aten.mm), _matmul),
        aten.addmm: _addmm,
        aten.linear: _linear,
    }
)

regroup_matmul = GraphRewrite(
    "regroup_matmul",
    "LiteRT's GPU accelerator takes no matrix product that broadcasts, or has a constant first",
    in_turn(_regroup, _keep_flat),
    needs=[
        on_litert_gpu(
            "the GPU takes no matrix product that broadcasts, or has a constant on the left",
            rules=[
                "litert.constant-operand",
                "litert.matmul-broadcast/misread",
                "litert.unsupported-op",
            ],
        )
    ],
)
