"""Writes assignments to part of a tensor as concatenations, selections and products."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LACKING, LITERT_GPU, ONNX_GPU, WEBGPU, any_call
from pytest_edgeconform.rewrites.graph.nodes import dtype_of, is_fixed, packet_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.graph.tensors import reshaped
from pytest_edgeconform.rewrites.graph.values import whole
from pytest_edgeconform.rewrites.graph.values.gathers import LARGEST_ONE_HOT
from pytest_edgeconform.rewrites.graph.values.picking import flat_index, from_the_front
from pytest_edgeconform.rewrites.integers import WHOLE_FLOATS


def _filling(value: Tensor, like: Tensor, shape: Sequence[int]) -> Tensor:
    """``value`` as it is assigned to a part of ``like`` of that shape."""
    value = value.to(like.dtype)
    value = (
        reshaped(value, *([1] * len(shape) + list(value.shape))[-len(shape) :]) if shape else value
    )
    return value if value.shape == tuple(shape) else value.expand(*shape)


def _slice_scatter(
    x: Tensor,
    part: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Any:
    if not is_fixed(x.shape[dim], start or 0, end or 0):
        return NotImplemented
    length, part = x.shape[dim], part.to(x.dtype)
    places = range(length)[start:end:step]
    if step > 1:
        return _put_rows(x, dim, torch.tensor(list(places), dtype=torch.int64), part)
    if not places:
        return x
    parts = [x.narrow(dim, 0, places.start)] if places.start else []
    parts.append(part)
    if places.stop < length:
        parts.append(x.narrow(dim, places.stop, length - places.stop))
    return torch.cat(parts, dim) if len(parts) > 1 else part


def _select_scatter(x: Tensor, part: Tensor, dim: int, index: int) -> Any:
    if not is_fixed(x.shape[dim], index):
        return NotImplemented
    index %= x.shape[dim]
    return _slice_scatter(x, part.unsqueeze(dim), dim, index, index + 1)


def _put_rows(x: Tensor, dim: int, places: Tensor, rows: Tensor) -> Tensor:
    """``x.index_copy(dim, places, rows)`` for constant places. The last of equal places wins."""
    length = x.shape[dim]
    sources = list(range(length))
    for row, place in enumerate(places.tolist()):
        sources[place] = length + row
    return torch.cat([x, rows], dim)[(slice(None),) * (dim % x.dim()) + (torch.tensor(sources),)]


def _put(x: Tensor, index: Tensor, values: Tensor, add: bool) -> Any:
    """``x`` is (batch, rows, places), ``index`` (batch, picks), ``values`` (batch, rows, picks)."""
    (batch, picks), places = index.shape, x.shape[-1]
    if batch * picks * places > LARGEST_ONE_HOT or x.is_complex():
        return NotImplemented
    dtype = x.dtype if x.is_floating_point() else torch.float32
    hits = whole.one_hot(index.float().unsqueeze(-1), places)
    if not add:
        # The last of equal places wins, as on the CPU.
        turns = hits * (whole.counting(picks, 3, 1) + 1)
        last = turns.transpose(1, 2).amax(-1).unsqueeze(1)
        hits = hits * whole.zero(turns - last)
    spread = values.to(dtype) @ hits.to(dtype)
    if add:
        return (x.to(dtype) + spread).to(x.dtype)
    return torch.where(last > 0.5, spread, x.to(dtype)).to(x.dtype)


def _scatter(x: Tensor, dim: int, index: Tensor, values: Any, add: bool = False) -> Any:
    if not x.dim() or not is_fixed(*x.shape, *index.shape):
        return NotImplemented
    if not isinstance(values, Tensor):
        if not math.isfinite(values):
            # A product would make NaN of it, so only the places are scattered.
            hit = _scatter(torch.zeros(x.shape), dim, index, 1.0)
            return hit if hit is NotImplemented else x.masked_fill(hit > 0.5, values)
        values = torch.full(index.shape, values, dtype=x.dtype)
    if values.shape != index.shape:
        values = values[tuple(map(slice, index.shape))]
    last = dim % x.dim() == x.dim() - 1
    x, index, values = (each if last else each.transpose(dim, -1) for each in (x, index, values))
    if x.shape[:-1] != index.shape[:-1]:
        return NotImplemented
    batch = math.prod(x.shape[:-1])
    rows, given = x.reshape(batch, 1, -1), values.reshape(batch, 1, -1)
    if (result := _put(rows, index.reshape(batch, -1), given, add)) is NotImplemented:
        return NotImplemented
    return result.reshape(x.shape) if last else result.reshape(x.shape).transpose(dim, -1)


def _index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    (first, index), last = next(iter(given.items())), max(given)
    if index.dtype == torch.bool and len(given) == 1 and values.numel() == 1:
        mask = index[(None,) * first + (...,) + (None,) * (x.dim() - first - index.dim())]
        value = values.reshape(()).to(x.dtype)
        return torch.where(mask, x + value if accumulate else value, x)
    masked = any(each.dtype in (torch.bool, torch.uint8) for each in given.values())
    if masked or last - first >= len(given) or not is_fixed(*x.shape, *index.shape):
        return NotImplemented
    picked = torch.broadcast_shapes(*(each.shape for each in given.values()))
    wrapped = {axis: from_the_front(each, x.shape[axis]) for axis, each in given.items()}
    places = flat_index(x, wrapped, len(picked)).reshape(1, -1)
    before, after = x.shape[:first], x.shape[last + 1 :]
    sizes = math.prod(before), -1, math.prod(after)
    table, rows = x.reshape(sizes), _filling(values, x, [*before, *picked, *after]).reshape(sizes)
    if is_constant(places) and not accumulate:
        return _put_rows(table, 1, places[0], rows).reshape(x.shape)
    table, rows = (each.transpose(1, 2).reshape(1, -1, each.shape[1]) for each in (table, rows))
    if (result := _put(table, places, rows, accumulate)) is NotImplemented:
        return NotImplemented
    return result.reshape(sizes[0], sizes[2], -1).transpose(1, 2).reshape(x.shape)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Any:
    """The n-th place of the mask takes the n-th element, or with a mask of rows the n-th row."""
    if not is_fixed(*x.shape, *source.shape) or not 0 < source.numel() < WHOLE_FLOATS:
        return NotImplemented
    width = x.shape[-1] if mask.shape == (*x.shape[:-1], 1) else 1
    if source.numel() % width or mask.numel() * width != x.numel():
        mask, width = mask.expand(x.shape), 1
    chosen = mask.reshape(1, -1).float()
    places = ((chosen.cumsum(1) - 1.0) * chosen).int()
    rows = functional.embedding(places, source.reshape(-1, width))
    return torch.where(mask, rows.reshape(x.shape), x)


_FORMS: dict[Any, Any] = {
    aten.masked_scatter.default: _masked_scatter,
    aten.copy.default: lambda x, value, *_: _filling(value, x, x.shape),
    aten.slice_scatter.default: _slice_scatter,
    aten.select_scatter.default: _select_scatter,
    aten.scatter.src: _scatter,
    aten.scatter.value: _scatter,
    aten.scatter_add.default: partial(_scatter, add=True),
    aten.index_put.default: _index_put,
}


def _write_out(graph: Graph) -> int:
    for node in graph.calls(aten.masked_scatter.default):
        # The op broadcasts its mask, and a mask of whole rows is far cheaper.
        mask: Any = node.args[1]
        if mask.target is aten.expand.default and mask.meta["val"].shape == node.meta["val"].shape:
            node.update_arg(1, mask.args[0])
    return by_op(_FORMS)(graph)


def _is_no_plain_copy(node: fx.Node) -> bool:
    """Converters drop a ``copy`` that changes neither type nor shape."""
    if node.target is not aten.copy.default:
        return True
    source, result = (each.meta["val"] for each in (node.all_input_nodes[-1], node))
    return (source.dtype, source.shape) != (result.dtype, result.shape)


def _unfit_for_litert(node: fx.Node) -> bool:
    if node.target is aten.slice_scatter.default:
        return node.meta["val"].shape != node.all_input_nodes[-1].meta["val"].shape  # type: ignore[no-any-return]
    return _is_no_plain_copy(node)


def _unfit_for_onnx(graph: Graph) -> bool:
    """The exporter works on computed indices in int64."""

    def unfit(node: fx.Node) -> bool:
        operands = (each for each in node.all_input_nodes if not graph.is_constant(each))
        indexed = packet_of(node) in (aten.index_put, aten.masked_scatter) and any(
            dtype_of(each) != torch.float32 for each in operands
        )
        # The GPU's kernel needs as many values as indices.
        scatters = node.target in (aten.scatter.src, aten.scatter_add.default)
        uneven = scatters and len({str(each.meta["val"].shape) for each in node.args[2:4]}) > 1  # type: ignore[union-attr]
        return indexed or uneven or dtype_of(node) not in (torch.float32, torch.int32)

    return any_call(unfit, *_FORMS)(graph)


explicit_scatters = GraphRewrite(
    "explicit_scatters",
    "GPU runtimes have few ops that assign to part of a tensor",
    _write_out,
    needs=[
        Need(WEBGPU, "the runtime has no scatter", LACKING, any_call(_is_no_plain_copy, *_FORMS)),
        Need(LITERT_GPU, "the GPU has no scatter", LACKING, any_call(_unfit_for_litert, *_FORMS)),
        Need(
            ONNX_GPU, "the exporter scatters with ops that the GPU lacks", LACKING, _unfit_for_onnx
        ),
    ],
    phase=Phase.EXPAND,
    limit="values that go to computed places must be finite",
)
