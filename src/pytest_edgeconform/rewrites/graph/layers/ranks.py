"""Computes every op on a tensor above rank 4 at a lower rank.

Each op becomes a reshape, the op on merged axes, and a reshape back. Where two such ops meet, the
reshapes cancel, and the high rank is gone.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.layers import axes, matmuls, pads, reductions
from pytest_edgeconform.rewrites.graph.layers.axes import MAX_RANK, around
from pytest_edgeconform.rewrites.graph.layers.broadcasts import repeated
from pytest_edgeconform.rewrites.graph.needs import on_litert_gpu, on_webgpu
from pytest_edgeconform.rewrites.graph.nodes import (
    RESHAPING,
    fixed_and_filled,
    is_pointwise,
    is_reshape,
    packet_of,
    shape_of,
    varying,
)
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.tensors import reshaped
from pytest_edgeconform.rewrites.record import tensors_in

#: Ops that work element by element, and lack torch's tag for that.
_POINTWISE = {aten._to_copy, aten.copy, aten.full_like, aten.hardswish, aten.log_sigmoid}
#: Ops that work along the one axis that is their second argument.
_ALONG = aten._log_softmax, aten._softmax, aten.cumsum, aten.index_select, aten.slice
#: What the WebGPU partitioner takes at any rank. A reduction is for ``reduce_last_axis``.
_ANY_RANK_ON_WEBGPU = {
    *RESHAPING,
    *(aten.permute, aten.select, aten.slice, aten.split_with_sizes, aten.expand, aten.gather),
    *(aten.add, aten.sub, aten.mul, aten.div, aten.pow, aten.minimum, aten.matmul, aten.linear),
    *(aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge, aten._to_copy, aten.clone),
    *(aten.logical_and, aten.logical_or, aten.logical_not),
    *(aten.bitwise_and, aten.bitwise_or, aten.bitwise_not),
    *(aten.sum, aten.mean, aten.amax, aten.amin),
}


def _pointwise(op: Any, *args: Any, **kwargs: Any) -> Any:
    operands = tensors_in((args, kwargs))
    # A scalar stays one, since its rank decides the type of the result.
    low = {id(x): x for x in operands if x.dim()}
    shapes = dict(zip(low, axes.merged([x.shape for x in low.values()]), strict=True))
    while len(whole := list(map(max, zip(*shapes.values(), strict=True)))) > MAX_RANK:
        # Too many changes between axes that broadcast and axes that do not: write two out.
        for key, shape in shapes.items():
            full = [*whole[:2], *shape[2:]] if shape[:2] != [1, 1] else shape
            low[key] = axes.expanded(reshaped(low[key], *shape), full)
            shapes[key] = [full[0] * full[1], *full[2:]]

    def lowered(x: Tensor) -> Tensor:
        if id(x) not in low:
            return x
        return reshaped(low[id(x)], *(1, 1, 1, 1, *shapes[id(x)])[-MAX_RANK:])

    args, kwargs = tree_map_only(Tensor, lowered, (args, kwargs))
    return op(*args, **kwargs)


def _along(op: Any, x: Tensor, dim: int = 0, *args: Any, **kwargs: Any) -> Any:
    return op(*around(x, dim), *args, **kwargs)


def _select(op: Any, x: Tensor, dim: int, index: int) -> Tensor:
    return axes.part(*around(x, dim), index % x.shape[dim], 1)


def _split(op: Any, x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    return [axes.part(*around(x, dim), sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _cat(op: Any, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    flat = [around(x, dim) for x in tensors]
    return axes.joined([x for x, _ in flat], flat[0][1])


def _expand(op: Any, x: Tensor, sizes: Sequence[int], implicit: bool = False) -> Tensor:
    return axes.expanded(x, torch.empty(x.shape, device="meta").expand(sizes).shape)


def _flip(op: Any, x: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in dims:
        x = axes.flipped(x, dim)
    return x


def _layer_norm(op: Any, x: Tensor, shape: Sequence[int], *args: Any) -> Any:
    return op(x.reshape(1, -1, *shape), shape, *args) if len(shape) < 3 else NotImplemented


def _linear(op: Any, x: Tensor, *args: Any) -> Tensor:
    return functional.linear(x.reshape(1, -1, x.shape[-1]), *args)


def _embedding(op: Any, table: Tensor, ids: Tensor, *args: Any) -> Any:
    return op(table, ids.reshape(1, -1), *args)


def _extreme(whole: Any, op: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return whole(x.reshape(1, -1), [-1]) if dim is None else op(*around(x, dim), True)


def _attention(op: Any, *args: Any, **kwargs: Any) -> Any:
    """The heads stay apart, and the axes before them become one batch."""
    tensors = tensors_in((args, kwargs))
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in tensors))

    def lowered(x: Tensor) -> Tensor:
        inner = (1, 1, *x.shape)[-3:]
        return axes.expanded(x, (*batch, *inner)).reshape(-1, *inner)

    args, kwargs = tree_map_only(Tensor, lowered, (args, kwargs))
    return op(*args, **kwargs)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, *args, **kwargs: function(*args, **kwargs)


#: Each takes the op and its arguments, and gives the elements of the result in any shape.
_LOWERED: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys(_ALONG, _along),
    **dict.fromkeys(reductions.REDUCTIONS, reductions.over_merged_axes),
    aten.cat: _cat,
    aten.constant_pad_nd: _plain(pads.axis_by_axis),
    aten.expand: _expand,
    aten.flip: _flip,
    aten.linear: _linear,
    aten.matmul: _plain(matmuls.without_broadcast),
    aten.native_layer_norm: _layer_norm,
    aten.permute: _plain(axes.permuted),
    aten.scaled_dot_product_attention: _attention,
    aten.repeat: _plain(repeated),
    aten.select: _select,
    aten.embedding: _embedding,
    aten.max: partial(_extreme, aten.amax),
    aten.min: partial(_extreme, aten.amin),
    aten.split_with_sizes: _split,
}


def _tensors(node: fx.Node) -> list[Tensor]:
    return tensors_in([one.meta.get("val") for one in (node, *node.all_input_nodes)])


def _high(graph: Graph) -> list[fx.Node]:
    calls = (node for node in varying(graph) if hasattr(node.target, "overloadpacket"))
    return [node for node in calls if any(x.dim() > MAX_RANK for x in _tensors(node))]


def _in_shape(node: fx.Node, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result, wanted = function(node.target, *args, **kwargs), node.meta["val"]
    if result is NotImplemented:
        return result
    if isinstance(wanted, Tensor):
        return reshaped(result, *wanted.shape)
    return [reshaped(x, *like.shape) for x, like in zip(result, wanted, strict=True)]


def _skip_reshapes(graph: Graph) -> int:
    """Reshape from the start of a chain of reshapes, and not from a high rank on the way."""
    count = 0
    for node in varying(graph, *RESHAPING):
        source = given = node.all_input_nodes[0]
        while is_reshape(source) and len(shape_of(source)) > MAX_RANK:
            source = source.all_input_nodes[0]
        if source is not given:
            graph.substitute(node, graph.emit(node, reshaped, source, *shape_of(node)))
            count += 1
    return count


def _lower(graph: Graph) -> int:
    count = 0
    for node in _high(graph):
        pointwise = is_pointwise(node) or packet_of(node) in _POINTWISE
        function = _pointwise if pointwise else _LOWERED.get(packet_of(node))
        if function and fixed_and_filled(_tensors(node)):
            count += graph.replace(node, partial(_in_shape, node, function))
    return count + _skip_reshapes(graph)


def _is_folded_by_litert(node: fx.Node) -> bool:
    """Its converter cancels reshapes, and the permute with which MultiheadAttention splits."""
    if packet_of(node) is not aten.permute:
        return is_reshape(node)
    source = node.all_input_nodes[0]
    if [*map(packet_of, (source, *node.users))] != [aten.unsqueeze, aten.squeeze]:
        return False
    return len(source.users) == 1 and len(shape_of(node)) == MAX_RANK + 1


lower_rank = GraphRewrite(
    "lower_rank",
    "GPU runtimes take few ops, or none, on a tensor above rank 4",
    _lower,
    needs=[
        on_litert_gpu(
            "the GPU takes no tensor above rank 4",
            lambda graph: not all(map(_is_folded_by_litert, _high(graph))),
            ["litert.rank"],
        ),
        on_webgpu(
            "the partitioner leaves most ops above rank 4 to the CPU",
            lambda graph: any(packet_of(node) not in _ANY_RANK_ON_WEBGPU for node in _high(graph)),
        ),
    ],
    phase=Phase.SHAPES,
)
