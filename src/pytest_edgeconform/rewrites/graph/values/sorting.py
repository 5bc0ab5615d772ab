"""Writes ``topk``, ``sort`` and ``bucketize`` in arithmetic, for runtimes that cannot sort."""

from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.needs import (
    EXECUTORCH_CPU,
    LACKING,
    LITERT_GPU,
    ONNX_GPU,
    WEBGPU,
    any_call,
    calling,
)
from pytest_edgeconform.rewrites.graph.nodes import dtype_of, is_fixed
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.values import whole

#: The most pairs of elements that are compared at once.
_MOST_PAIRS = 2**22
#: The most maxima that are taken in turn.
_MOST_TURNS = 128


def _by_counting(rows: Tensor, k: int) -> Tensor:
    """An element's place in the order is the number of elements that come before it."""
    length = rows.shape[-1]
    # Two infinities have no difference.
    limit = torch.finfo(rows.dtype).max
    finite = rows.clamp(-limit, limit)
    lead = finite - finite.transpose(-2, -1)
    earlier = torch.ones(1, 1, length, length).tril(-1)
    before = (lead > 0.0).float() + (lead == 0.0).float() * earlier
    hits = whole.one_hot(before.sum(-1).unsqueeze(-2), k, -2)
    return (hits * whole.counting(length, 4)).sum(-1)


def _in_turn(rows: Tensor, k: int) -> Tensor:
    lowest, places = torch.finfo(rows.dtype).min, []
    # What has been taken is then the only minus infinity.
    rows = rows.clamp(lowest, -lowest)
    for _ in range(k):
        places.append(whole.first_largest(rows))
        rows = torch.where(whole.one_hot(places[-1], rows.shape[-1]) > 0.5, -torch.inf, rows)
    return torch.cat(places, -1) if k > 1 else places[0]


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if not x.dim() or not is_fixed(k, *x.shape) or not k or x.is_complex():
        return NotImplemented
    last = dim % x.dim() == x.dim() - 1
    moved = x if last else x.transpose(dim, -1)
    length = moved.shape[-1]
    rows = moved.reshape(1, -1, 1, length)
    rows = rows if x.is_floating_point() else rows.float()
    keys = rows if largest else -rows
    if x.numel() * length <= _MOST_PAIRS and (k > 2 or length <= 16):
        places = _by_counting(keys, k)
    elif k <= _MOST_TURNS:
        places = _in_turn(keys, k)
    else:
        return NotImplemented
    indices = places.reshape(*moved.shape[:-1], k).long()
    results = moved.gather(-1, indices), indices
    return [each if last else each.transpose(dim, -1) for each in results]


def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return _topk(x, x.shape[dim], dim, descending) if x.dim() else NotImplemented


def _bucketize(x: Any, edges: Tensor, out_int32: bool = False, right: bool = False) -> Any:
    """A value's place among sorted edges is the number of edges below it."""
    if not isinstance(x, Tensor) or edges.dim() != 1 or not is_fixed(*x.shape, *edges.shape):
        return NotImplemented
    limit = torch.finfo(torch.float32).max
    lead = x.reshape(1, 1, -1, 1).float().clamp(-limit, limit) - edges.reshape(1, 1, 1, -1).float()
    places = (lead >= 0.0 if right else lead > 0.0).float().sum(-1).reshape(x.shape)
    return places.to(torch.int32 if out_int32 else torch.int64)


def _searchsorted(
    edges: Tensor, x: Any, side: str | None = None, sorter: Tensor | None = None, **options: Any
) -> Any:
    options["right"] = options.get("right") or side == "right"
    return _bucketize(x, edges, **options) if sorter is None else NotImplemented


_SEARCHES: dict[Any, Any] = {aten.bucketize: _bucketize, aten.searchsorted: _searchsorted}
_FORMS: dict[Any, Any] = {
    aten.topk.default: _topk,
    aten.sort.default: _sort,
    aten.sort.stable: _sort,
}


def _computes_on_integers(node: Any) -> bool:
    """``TopK`` takes floats, and gives int64, with which the GPU can only index."""
    readers = (user for part in node.users if part.args[1] == 1 for user in part.users)
    indexing = (aten.gather.default, aten.embedding.default, aten.index_select.default, "output")
    floats = dtype_of(node.args[0]) == torch.float32
    return not floats or any(user.target not in indexing for user in readers)


explicit_sorting = GraphRewrite(
    "explicit_sorting",
    "GPU runtimes have no topk or sort",
    by_op(_FORMS | _SEARCHES),
    needs=[
        Need(WEBGPU, "the runtime cannot sort or search", LACKING),
        Need(EXECUTORCH_CPU, "there is no kernel for sort", LACKING, calling(aten.sort), "1.7"),
        Need(
            (*EXECUTORCH_CPU, *ONNX_GPU),
            "the runtime cannot search among sorted values",
            LACKING,
            calling(*_SEARCHES),
        ),
        Need((*LITERT_GPU, "litert-cpu"), "the converter sorts with an op that has no kernel"),
        Need(
            ONNX_GPU,
            "TopK gives int64, which the GPU cannot compute on",
            when=any_call(_computes_on_integers, *_FORMS),
        ),
    ],
    phase=Phase.EXPAND,
)
