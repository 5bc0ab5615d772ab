"""Rewrites of ``index``, ``index_select``, ``gather``, and ``embedding`` in a computed table."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import (
    LACKING,
    LITERT_GPU,
    ONNX_GPU,
    WEBGPU,
    When,
    any_call,
)
from pytest_edgeconform.rewrites.graph.nodes import dtype_of, is_fixed, varying
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.graph.tensors import reshaped
from pytest_edgeconform.rewrites.graph.values import whole
from pytest_edgeconform.rewrites.graph.values.picking import (
    NoForm,
    Pick,
    along,
    arranged,
    index_coordinates,
    select,
    take,
)
from pytest_edgeconform.rewrites.integers import WHOLE_FLOATS

_GATHERS = (
    aten.index.Tensor,
    aten.index_select.default,
    aten.gather.default,
    aten.diagonal.default,
)
#: A one-hot matrix of more elements than this would not fit a GPU's buffer.
LARGEST_ONE_HOT = 2**25


def _in_floats(x: Tensor) -> Tensor:
    if x.is_floating_point():
        return x
    if x.is_complex() or (is_constant(x) and whole.too_large(x)):
        raise NoForm
    return x.float()


def _by_lookup(x: Tensor, sizes: Sequence[int], index: Tensor) -> Tensor:
    batch, before, choices, after = sizes
    table = _in_floats(x)
    if before > 1:
        table = arranged(reshaped(table, *sizes), (0, 2, 1, 3))
    if batch > 1:
        if not is_constant(index) and batch * choices > WHOLE_FLOATS:
            raise NoForm
        starts = along(batch, 2, 0) * choices
        index = index + starts if is_constant(index) else index.float() + starts.float()
    rows = functional.embedding(index.int(), reshaped(table, batch * choices, before * after))
    return _in_order(rows, sizes)


def _in_order(rows: Tensor, sizes: Sequence[int]) -> Tensor:
    """Rows of (before, after) for each pick, with the picks between those two again."""
    batch, before, _, after = sizes
    return arranged(rows.reshape(batch, -1, before, after), (0, 2, 1, 3)) if before > 1 else rows


def _by_product(x: Tensor, sizes: Sequence[int], index: Tensor) -> Tensor:
    if is_constant(x):
        return _by_lookup(x, sizes, index)
    (batch, before, choices, after), picks = sizes, index.shape[1]
    if batch * choices * picks > LARGEST_ONE_HOT:
        raise NoForm
    table = _in_floats(x)
    if not is_constant(index):
        rows = arranged(reshaped(table, *sizes), (0, 2, 1, 3)) if before > 1 else table
        hits = whole.one_hot(index.float().reshape(batch, picks, 1), choices).to(table.dtype)
        return _in_order(hits @ reshaped(rows, batch, choices, before * after), sizes)
    # The accelerator takes a constant only on the right.
    if after > 1:
        table = arranged(reshaped(table, *sizes), (0, 1, 3, 2))
    hits = whole.one_hot(index.float().reshape(batch, 1, picks), choices, 1).to(table.dtype)
    picked = reshaped(table, batch, before * after, choices) @ hits
    if after > 1:
        picked = arranged(picked.reshape(batch, before, after, picks), (0, 1, 3, 2))
    return picked


def _diagonal_coordinates(
    x: Tensor, shape: Sequence[int], offset: int = 0, dim1: int = 0, dim2: int = 1
) -> list[Tensor]:
    starts = {dim1 % x.dim(): max(-offset, 0), dim2 % x.dim(): max(offset, 0)}
    *others, last = (along(size, len(shape), axis) for axis, size in enumerate(shape))
    return [last + starts[axis] if axis in starts else others.pop(0) for axis in range(x.dim())]


def _gathered(node: fx.Node, pick: Pick | None, x: Tensor, *args: Any, **_: Any) -> Any:
    """The call by slices where those will do, or else by ``pick``. It declines the other kind."""
    shape, picked = node.meta["val"].shape, []

    def noting(*arguments: Any) -> Tensor:
        if pick is None:
            raise NoForm
        picked.append(True)
        return pick(*arguments)

    if not is_fixed(*x.shape, *shape) or not x.dim() or not math.prod(shape):
        return NotImplemented
    try:
        if node.target is aten.index.Tensor:
            result = take(x, index_coordinates(x, args[0]), shape, noting)
        elif node.target is aten.gather.default:
            coordinates = [along(size, x.dim(), axis) for axis, size in enumerate(shape)]
            coordinates[args[0]] = args[1][(None,) * (x.dim() - args[1].dim())]
            result = take(x, coordinates, shape, noting)
        elif node.target is aten.diagonal.default:
            result = take(x, _diagonal_coordinates(x, shape, *args), shape, noting)
        elif node.target is aten.embedding.default:
            result = select(x, 0, args[0], noting)
        else:
            result = reshaped(select(x, args[0], args[1], noting), *shape)
    except NoForm:
        return NotImplemented
    return result.to(x.dtype) if picked or pick is None else NotImplemented


def _rewrite(pick: Pick | None, graph: Graph) -> int:
    count = 0
    for node in graph.calls(*_GATHERS, aten.embedding.default):
        args: list[Any] = list(node.args)
        stays = pick is not _by_product or graph.is_constant(args[0])
        if graph.is_constant(node) or (node.target is aten.embedding.default and stays):
            continue
        # An index that is repeated along an axis picks whole rows.
        while node.target is aten.gather.default and args[2].target is aten.expand.default:
            args[2] = args[2].args[0]
        new = graph.emit(node, partial(_gathered, node, pick), *args)
        if new is not NotImplemented:
            graph.substitute(node, new)
            count += 1
    return count


def _unfit_for_webgpu(node: fx.Node) -> bool:
    """It has ``gather`` and ``index_select``, and its ``index`` is wrong for a negative one."""
    source = node.all_input_nodes[0].meta["val"]
    lacking = node.target in (aten.index.Tensor, aten.diagonal.default)
    return lacking or source.dtype == torch.bool or source.dim() > 4


def _unfit_for_onnx(node: fx.Node) -> bool:
    """The exporter works on an ``index`` in int64, and the GPU gathers elements of floats alone."""
    if node.target is aten.gather.default:
        return dtype_of(node) != torch.float32
    return node.target in (aten.index.Tensor, aten.diagonal.default)


def _needed(pick: Pick | None, unfit: Callable[[fx.Node], bool]) -> When:
    """A ``when``: the rewrite removes a call that the backend cannot take."""

    def when(graph: Graph) -> bool:
        def faults(graph: Graph) -> int:
            return sum(map(unfit, varying(graph, *_GATHERS)))

        if not any_call(unfit, *_GATHERS)(graph):
            return False
        _rewrite(pick, trial := graph.copy())
        return faults(trial) < faults(graph)

    return when


_INDEX_RULES = ("webgpu.index-form", "webgpu.negative-index", *LACKING)
_NO_GATHER = "indexing becomes GATHER_ND, which the GPU lacks"
_ONLY_VECTORS = "the runtime indexes only a vector of numbers, from its front"
_WIDE_INDICES = "the exporter indexes with ops on int64 or booleans, which the GPU lacks"

gathers_as_slices = GraphRewrite(
    "gathers_as_slices",
    "GPU runtimes lack most forms of indexing, and these constant indices only slice or reshape",
    partial(_rewrite, None),
    needs=[
        Need(WEBGPU, _ONLY_VECTORS, _INDEX_RULES, _needed(None, _unfit_for_webgpu)),
        Need(LITERT_GPU, _NO_GATHER, LACKING),
        Need(ONNX_GPU, _WIDE_INDICES, LACKING, _needed(None, _unfit_for_onnx)),
    ],
    phase=Phase.EXPAND,
)

gathers_as_lookups = GraphRewrite(
    "gathers_as_lookups",
    "GPU runtimes lack most forms of indexing, and have the lookup of rows in a table",
    partial(_rewrite, _by_lookup),
    needs=[
        Need(WEBGPU, _ONLY_VECTORS, _INDEX_RULES, _needed(_by_lookup, _unfit_for_webgpu)),
        Need(ONNX_GPU, _WIDE_INDICES, LACKING, _needed(_by_lookup, _unfit_for_onnx)),
    ],
    phase=Phase.EXPAND,
)

gathers_as_products = GraphRewrite(
    "gathers_as_products",
    "LiteRT's GPU accelerator can index only a constant table",
    partial(_rewrite, _by_product),
    needs=[Need(LITERT_GPU, _NO_GATHER, LACKING)],
    phase=Phase.EXPAND,
    limit="a computed tensor that is indexed must be finite, also where it is not read",
)
