"""Rewrites of sums, means and extremes, and of the statistics that are made from them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.changes import by_fixed_op, by_op
from pytest_edgeconform.rewrites.graph.layers import axes
from pytest_edgeconform.rewrites.graph.layers.textures import TEXTURE, fits_texture
from pytest_edgeconform.rewrites.graph.needs import (
    calling,
    on_executorch_cpu,
    on_litert_gpu,
    on_onnx_cpu,
    on_onnx_gpu,
    on_webgpu,
)
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.tensors import reshaped

type Dims = Sequence[int] | int | None

#: Each reduction, with the form of it that takes one axis.
REDUCTIONS: dict[Any, Any] = {
    aten.amax: torch.amax,
    aten.amin: torch.amin,
    aten.any: torch.any,
    aten.argmax: torch.argmax,
    aten.argmin: torch.argmin,
    aten.mean: torch.mean,
    aten.prod: torch.prod,
    aten.sum: torch.sum,
}


def _axes(x: Tensor, dim: Dims) -> list[int]:
    """The reduced axes, sorted and not negative. To name none is to name all."""
    named = [dim] if isinstance(dim, int) else dim or range(x.dim())
    return sorted(axis % x.dim() for axis in named) if x.dim() else []


def _adjacent(dims: Sequence[int]) -> bool:
    return bool(dims) and dims[-1] - dims[0] == len(dims) - 1


def _reduced_shape(x: Tensor, dim: Dims, keepdim: bool) -> list[int]:
    dims = _axes(x, dim)
    return [1 if i in dims else n for i, n in enumerate(x.shape) if keepdim or i not in dims]


def _rows(x: Tensor, dim: Dims) -> Tensor:
    """``x`` with a row for each entry of the reduced result."""
    dims = _axes(x, dim)
    order = [axis for axis in range(x.dim()) if axis not in dims] + dims
    length = math.prod(x.shape[axis] for axis in dims)
    return reshaped(axes.rearranged(x, x.shape, order), 1, x.numel() // length, length)


def over_merged_axes(op: Any, x: Tensor, dim: Dims = None, keepdim: bool = False, **kw: Any) -> Any:
    """A reduction of any rank as one over the last axis at rank 3."""
    reduced = REDUCTIONS[op.overloadpacket](_rows(x, dim), -1, keepdim=True, **kw)
    return reshaped(reduced, *_reduced_shape(x, dim, keepdim))


def _webgpu_reduces(op: Any, x: Tensor, dim: Dims, keepdim: bool) -> bool:
    dims = _axes(x, dim)
    if dim in (None, [], ()) or not dims:
        return False
    if dims == [x.dim() - 1]:
        return True
    additive = op.overloadpacket in (aten.sum, aten.mean)
    # Over two axes, the partitioner packs the texels along a third.
    fits = fits_texture(x.shape) and (len(dims) == 1 or _fits_packed_across(x.shape, dims))
    return additive and keepdim and len(dims) <= 2 and _adjacent(dims) and fits


def _fits_packed_across(shape: Sequence[int], dims: Sequence[int]) -> bool:
    return dims[0] == len(shape) - 2 or math.prod(shape[:-2]) <= TEXTURE[2]


def _last(op: Any, x: Tensor, dim: Dims = None, keepdim: bool = False, **kwargs: Any) -> Any:
    if not x.is_floating_point() or _webgpu_reduces(op, x, dim, keepdim):
        return NotImplemented
    return over_merged_axes(op, x, dim, keepdim, **kwargs)


def _extreme(reduce: Any, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    return reduce(x, _axes(x, dim), keepdim) if x.is_floating_point() else NotImplemented


def _extreme_and_place(name: str, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    return [getattr(x, f"{prefix}{name}")(dim, keepdim) for prefix in ("a", "arg")]


_LISTED = aten.amax.default, aten.amin.default, aten.argmax.default, aten.argmin.default
_SUMS = aten.mean.default, aten.mean.dim, aten.sum.dim_IntList

reduce_last_axis = GraphRewrite(
    "reduce_last_axis",
    "the WebGPU delegate takes few reductions but those over the last axis",
    by_fixed_op(
        {
            aten.max.default: partial(_extreme, torch.amax),
            aten.min.default: partial(_extreme, torch.amin),
            aten.max.dim: partial(_extreme_and_place, "max"),
            aten.min.dim: partial(_extreme_and_place, "min"),
            **{op: partial(_last, op) for op in (*_LISTED, *_SUMS)},
        }
    ),
    needs=[
        on_webgpu(
            "the delegate takes this reduction only over the last axis",
            rules=["coverage.cpu-kernel", "webgpu.reduce-last", "webgpu.reduce-adjacent"],
        )
    ],
)


def _count(x: Tensor, dim: Dims) -> int:
    return math.prod(x.shape[axis] for axis in _axes(x, dim))


def _var_mean(
    x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> list[Tensor]:
    count, correction = _count(x, dim), 1 if correction is None else correction
    rows, shape = _rows(x, dim), _reduced_shape(x, dim, keepdim)
    mean = rows.mean(-1, keepdim=True)
    centred = rows - mean
    variance = (centred * centred).mean(-1, keepdim=True)
    if correction:
        variance = variance * (count / (count - correction) if count > correction else math.inf)
    return [reshaped(one, *shape) for one in (variance, mean)]


def _vector_norm(
    x: Tensor, order: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    if not order or not x.is_floating_point():
        return NotImplemented
    rows = _rows(x.to(dtype or x.dtype), dim)
    if math.isinf(order):
        norms = (torch.amax if order > 0 else torch.amin)(rows.abs(), -1, keepdim=True)
    elif order == 2:
        norms = (rows * rows).sum(-1, keepdim=True).sqrt()
    elif order == 1:
        norms = rows.abs().sum(-1, keepdim=True)
    else:
        norms = rows.abs().pow(order).sum(-1, keepdim=True).pow(1 / order)
    return reshaped(norms, *_reduced_shape(x, dim, keepdim))


def _logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    rows, largest = _rows(x, dim), torch.finfo(x.dtype).max
    # Where the peak is infinite, subtracting it would give NaN.
    peak = rows.amax(-1, keepdim=True).clamp(-largest, largest)
    total = (rows - peak).exp().sum(-1, keepdim=True).log() + peak
    return reshaped(total, *_reduced_shape(x, dim, keepdim))


def _prod(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    rows = _rows(x.to(dtype or x.dtype), dim)
    while (length := rows.shape[-1]) > 1:
        half = length // 2
        pairs = axes.part(rows, -1, 0, half) * axes.part(rows, -1, half, half)
        rows = axes.joined([pairs, axes.part(rows, -1, length - 1, 1)][: 1 + length % 2], -1)
    return reshaped(rows, *_reduced_shape(x, dim, keepdim))


def _cdist(x: Tensor, y: Tensor, order: float, mode: int | None) -> Any:
    return _vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), order, -1)


_STATISTICS = aten.linalg_vector_norm, aten.logsumexp, aten.var, aten.var_mean

write_out_statistics = GraphRewrite(
    "write_out_statistics",
    "some runtimes have no variance, vector norm, product or distance",
    by_fixed_op(
        {
            aten._cdist_forward: _cdist,
            aten.linalg_vector_norm: _vector_norm,
            aten.logsumexp: _logsumexp,
            aten.prod: _prod,
            aten.var.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
            aten.var_mean.correction: _var_mean,
        }
    ),
    needs=[
        on_webgpu("the delegate has no variance, vector norm, product or distance"),
        on_litert_gpu(
            "the GPU takes no tensor above rank 4",
            calling(*_STATISTICS, such_that=lambda x, *_, **__: x.dim() > axes.MAX_RANK),
        ),
        on_executorch_cpu("lowering does not take var_mean", calling(aten.var_mean)),
        on_onnx_gpu("the exporter has no cdist", calling(aten._cdist_forward)),
        on_onnx_cpu("the exporter has no cdist", calling(aten._cdist_forward)),
    ],
)


def _softmax_of_one(x: Tensor, dim: int, half_to_float: bool) -> Any:
    return torch.ones(x.shape, dtype=x.dtype) if x.shape[dim:][:1] == (1,) else NotImplemented


def _attention_to_one(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *_: Any, **__: Any
) -> Any:
    if key.shape[-2] > 1 or mask is not None or query.shape[:-2] != value.shape[:-2]:
        return NotImplemented
    return value if query.shape[-2] == 1 else value.expand(*query.shape[:-1], value.shape[-1])


fold_softmax_of_one = GraphRewrite(
    "fold_softmax_of_one",
    "LiteRT's converter divides a tensor by itself for a softmax over one entry",
    by_fixed_op(
        {aten._softmax: _softmax_of_one, aten.scaled_dot_product_attention: _attention_to_one}
    ),
    needs=[
        on_litert_gpu(
            "a softmax over one entry divides a tensor by itself, which the GPU refuses",
            rules=["litert.same-operand/DIV"],
        )
    ],
)


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


write_out_log_softmax = GraphRewrite(
    "write_out_log_softmax",
    "ONNX Runtime's WebGPU providers have no LogSoftmax",
    by_op({aten._log_softmax: _log_softmax}),
    needs=[on_onnx_gpu("the provider has no LogSoftmax")],
)
