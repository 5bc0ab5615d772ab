"""Rewrites of ops that walk along a row: running sums, products and extremes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import (
    EXECUTORCH_CPU,
    GPUS,
    LITERT_GPU,
    WEBGPU,
    any_call,
)
from pytest_edgeconform.rewrites.graph.nodes import is_fixed, uses_later_results
from pytest_edgeconform.rewrites.graph.normal import aten

#: A longer row is summed in blocks of this many, which bounds the work for each element.
_BLOCK = 64


def _running(rows: Tensor) -> Tensor:
    """The running sums along the last dimension, of a tensor of rank 3."""
    _, count, length = rows.shape
    if length <= 2 * _BLOCK:
        return rows @ torch.ones(length, length, dtype=rows.dtype).triu()
    blocks = -(-length // _BLOCK)
    padded = functional.pad(rows, (0, -length % _BLOCK)) if length % _BLOCK else rows
    within = _running(padded.reshape(1, count * blocks, _BLOCK))
    totals = _running(within[..., -1:].reshape(1, count, blocks))
    earlier = functional.pad(totals[..., :-1], (1, 0)).reshape(1, count * blocks, 1)
    sums = (within + earlier).reshape(1, count, blocks * _BLOCK)
    return sums[..., :length] if length % _BLOCK else sums


def _cumsum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    x = x.to(dtype or x.dtype)
    if not x.is_floating_point() or not x.dim() or not is_fixed(x.shape[dim]):
        return NotImplemented
    last = dim % x.dim() == x.dim() - 1
    rows = x if last else x.transpose(dim, -1)
    sums = _running(rows.reshape(1, -1, rows.shape[-1])).reshape(rows.shape)
    return sums if last else sums.transpose(dim, -1)


def _along_the_batch(node: fx.Node) -> bool:
    value, dim = node.meta["val"], node.args[1]
    return bool(value.dim() and dim % value.dim() == 0)


cumsum_as_product = GraphRewrite(
    "cumsum_as_product",
    "the WebGPU runtime has no cumsum, and LiteRT's GPU accelerator may take the wrong axis",
    by_op({aten.cumsum.default: _cumsum}),
    needs=[
        Need(WEBGPU, "the runtime has no cumsum"),
        Need(
            LITERT_GPU,
            "the GPU gets a running sum along the first dimension wrong",
            ["litert.wrong-axis"],
            any_call(_along_the_batch, aten.cumsum.default),
        ),
    ],
    limit="the values that are summed must be finite",
)


def _doubling(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Tensor:
    """After each step, an element covers twice as many of those before it."""
    length, reach = x.shape[dim], 1
    while reach < length:
        later = combine(x.narrow(dim, 0, length - reach), x.narrow(dim, reach, length - reach))
        x, reach = torch.cat([x.narrow(dim, 0, reach), later], dim), 2 * reach
    return x


_SCANS: dict[Any, Any] = {
    aten.cumprod.default: torch.mul,
    aten.cummax.default: torch.maximum,
    aten.cummin.default: torch.minimum,
}


def _scanned(node: fx.Node, x: Tensor, dim: int, **_: Any) -> Any:
    if not x.dim() or not is_fixed(x.shape[dim]):
        return NotImplemented
    if node.target is aten.cumprod.default:
        return _doubling(torch.mul, x.to(node.meta["val"].dtype), dim)
    # The second result has the place of each extreme.
    if uses_later_results(node):
        return NotImplemented
    return [_doubling(_SCANS[node.target], x, dim)]


def _scan(graph: Graph) -> int:
    return sum(graph.replace(node, partial(_scanned, node)) for node in graph.calls(*_SCANS))


scans_by_doubling = GraphRewrite(
    "scans_by_doubling",
    "edge runtimes have no running product, maximum or minimum",
    _scan,
    needs=[Need((*GPUS, *EXECUTORCH_CPU), "the runtime has no cumprod, cummax or cummin")],
    phase=Phase.EXPAND,
)
