"""Dynamic shapes, which the WebGPU runtime follows through some ops and some joins only."""

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import WEBGPU
from pytest_edgeconform.rewrites.graph.nodes import is_call, is_fixed, is_pointwise, shape_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.silent.axes import by_two_relus
from pytest_edgeconform.rewrites.norms import affine


class _Depth(NamedTuple):
    """How many ops a new size passes on its way from the inputs to a tensor."""

    #: The calls on that way that lowering may turn into several ops, or into none.
    unknown: tuple[Any, ...] = ()
    ops: int = 0


def _side_by_side(*operands: Tensor) -> Any:
    """The same tensors as slices of one, so that all learn of a new size at the same time.

    A concatenation is the one op that may see an old size beside a new one.
    """
    # This brings in sympy, which takes several times as long to import as all the rewrites do.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    rank = max(one.dim() for one in operands)
    parts = [one if one.dim() == rank else one[(None,) * (rank - one.dim())] for one in operands]
    sizes = dict(enumerate(zip(*(one.shape for one in parts), strict=True), -rank))
    fixed = [axis for axis in sizes if is_fixed(*sizes[axis])]
    differ = [
        axis
        for axis, (first, *others) in sizes.items()
        if not all(statically_known_true(first == other) for other in others)
    ]
    if len(differ) > 1 or not fixed or not {*differ} <= {*fixed}:
        return NotImplemented
    axis, dtype = (differ or fixed)[-1], parts[-1].dtype
    whole = torch.cat([one.to(dtype) for one in parts], axis)
    bounds = pairwise(accumulate(sizes[axis], initial=0))
    slices = [aten.slice(whole, axis, start, end) for start, end in bounds]
    return [
        new > 0 if old.dtype == torch.bool != dtype else new
        for new, old in zip(slices, operands, strict=True)
    ]


def _level(graph: Graph) -> int:
    depths: dict[fx.Node, _Depth] = {}

    def depth(node: fx.Node) -> _Depth:
        if node not in depths:
            before = [depth(one) for one in node.all_input_nodes if one in depths or varies(one)]
            unknown, ops = min(before, key=lambda one: one.ops, default=_Depth(ops=-1))
            if is_call(node, aten.cat):
                unknown = (node,)
            elif before and not (is_pointwise(node) or is_call(node, aten.slice, aten._softmax)):
                unknown = (*unknown, (node.target, len(shape_of(node))))
            depths[node] = _Depth(unknown, ops + 1)
        return depths[node]

    def varies(node: fx.Node) -> bool:
        return not is_fixed(*shape_of(node)) or any(
            user.target is operator.getitem for user in node.users
        )

    count = 0
    for node in filter(varies, graph.calls()):
        operands = [one for one in node.all_input_nodes if not is_fixed(*shape_of(one))]
        unknown, ops = zip(*map(depth, operands), strict=True) if operands else ((), ())
        late = is_pointwise(node) and (len({*unknown}) > 1 or (ops and max(ops) - min(ops) > 1))
        if late and (level := graph.emit(node, _side_by_side, *operands)) is not NotImplemented:
            for old, new in zip(operands, level, strict=True):
                node.replace_input_with(old, new)
            count += 1
        depth(node)
    return count


level_dynamic_joins = GraphRewrite(
    "level_dynamic_joins",
    "the WebGPU runtime fails where a dynamic size reaches an op by a short and a long way",
    _level,
    needs=[
        Need(
            WEBGPU,
            "the runtime fails at a skip connection below the largest size",
            ["webgpu.dynamic-join"],
        )
    ],
    phase=Phase.LAST,
)


def _reduced(op: Any, x: Tensor, dims: Sequence[int], keepdim: bool = False, **options: Any) -> Any:
    if not (keepdim and dims):
        return NotImplemented
    result = op(x, dims, **options)
    for dim in sorted(dim % x.dim() for dim in dims):
        result = result.unsqueeze(dim)
    return result


def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Any:
    dims = range(-len(shape), 0)
    mean = _reduced(aten.mean.dim, x, [*dims], True)
    centred = x - mean
    scale = (_reduced(aten.mean.dim, centred * centred, [*dims], True) + eps).rsqrt()
    return affine(centred * scale, weight, bias), mean, scale


def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> Any:
    return [aten.slice(x, dim, *bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


def _addmm(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    return left @ right + bias if alpha == beta == 1 else NotImplemented


def _if_dynamic(function: Any) -> Any:
    def replacement(*args: Any, **options: Any) -> Any:
        sizes = (size for one in args if isinstance(one, Tensor) for size in one.shape)
        return NotImplemented if is_fixed(*sizes) else function(*args, **options)

    return replacement


_FOLLOWING = {
    aten.addmm: _addmm,
    aten.leaky_relu: by_two_relus,
    aten.mean.dim: lambda *args, **options: _reduced(aten.mean.dim, *args, **options),
    aten.native_layer_norm: _layer_norm,
    aten.split_with_sizes: _split,
    aten.sum.dim_IntList: lambda *args, **options: _reduced(aten.sum.dim_IntList, *args, **options),
}

follow_dynamic_sizes = GraphRewrite(
    "follow_dynamic_sizes",
    "the WebGPU runtime runs some ops at their largest size, whatever size they are given",
    by_op({op: _if_dynamic(function) for op, function in _FOLLOWING.items()}),
    needs=[
        Need(
            WEBGPU,
            "the runtime runs this op right only at the largest size",
            ["webgpu.dynamic-op", "webgpu.dynamic-unknown"],
            when=None,
        )
    ],
)
