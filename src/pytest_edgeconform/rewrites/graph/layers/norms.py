"""Rewrites of layer, group, instance and batch norms, and of L2 normalisation."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.changes import by_first_result
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.layers.axes import MAX_RANK
from pytest_edgeconform.rewrites.graph.layers.textures import fits_texture
from pytest_edgeconform.rewrites.graph.needs import calling, either, on_litert_gpu, on_webgpu
from pytest_edgeconform.rewrites.graph.nodes import is_call, shape_of, varying
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.tensors import reshaped
from pytest_edgeconform.rewrites.norms import affine

type Maybe = Tensor | None


def _standardised(x: Tensor, width: int, eps: float) -> Tensor:
    """Each run of ``width`` elements with a mean of 0 and a variance of 1, at rank 4."""
    rows = x.reshape(1, 1, -1, width)
    centred = rows - rows.mean(-1, keepdim=True)
    # With rsqrt, lowering for WebGPU would take it for an RMSNorm and misread the weight.
    return centred / ((centred * centred).mean(-1, keepdim=True) + eps).sqrt()


def _by_channel(x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe) -> Tensor:
    image = shape if len(shape) == MAX_RANK else (*shape[:2], 1, math.prod(shape[2:]))
    return reshaped(affine(reshaped(x, *image), weight, bias, 1, -1, 1, 1), *shape)


def _odd_width(x: Tensor, *_: Any) -> bool:
    return x.shape[-1] % 4 != 0


def _layer(x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float) -> Any:
    if not _odd_width(x) and len(shape) < 3:
        return NotImplemented
    rows = _standardised(x, math.prod(shape), eps)
    return reshaped(affine(rows, weight, bias, 1, 1, 1, -1), *x.shape)


def _group(x: Tensor, weight: Maybe, bias: Maybe, *sizes: Any) -> Tensor:
    batch, _, _, groups, eps = sizes
    return _by_channel(_standardised(x, x.numel() // (batch * groups), eps), x.shape, weight, bias)


def _batch(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, variance: Tensor, _: float, eps: float
) -> Tensor:
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return _by_channel(x, x.shape, scale, (0 if bias is None else bias) - mean * scale)


def _unusual(x: Tensor, weight: Maybe, bias: Maybe, *_: Any) -> bool:
    """Whether WebGPU's own kernel for a group or batch norm does not take it."""
    return x.dim() != 4 or not fits_texture(x.shape) or weight is None or bias is None


def _unusual_batch(*args: Any) -> Any:
    return _batch(*args) if _unusual(*args) else NotImplemented


def _instance(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, variance: Tensor, own: bool, *rest: Any
) -> Tensor:
    momentum, eps, _ = rest
    if not own:
        return _batch(x, weight, bias, mean, variance, momentum, eps)
    return _by_channel(_standardised(x, math.prod(x.shape[2:]), eps), x.shape, weight, bias)


def _broadcasts_statistics(x: Tensor, weight: Maybe, bias: Maybe, *sizes: Any) -> bool:
    _, channels, _, groups, _ = sizes
    return groups != channels and (weight is not None or bias is not None)


_BATCH = aten._native_batch_norm_legit_no_training

write_out_norms = GraphRewrite(
    "write_out_norms",
    "GPU runtimes take a norm only at some ranks and widths",
    by_first_result(
        {
            _BATCH: _unusual_batch,
            aten.instance_norm: _instance,
            aten.native_group_norm: _group,
            aten.native_layer_norm: _layer,
        }
    ),
    needs=[
        on_webgpu(
            "the delegate has no norm of this kind, rank or width",
            either(
                calling(aten.instance_norm),
                calling(aten.native_layer_norm, such_that=_odd_width),
                calling(aten.native_group_norm, _BATCH, such_that=_unusual),
            ),
            [
                "coverage.cpu-kernel",
                "webgpu.group-norm-affine",
                "webgpu.layer-norm-width",
                "webgpu.rank",
            ],
        ),
        on_litert_gpu(
            "the converter writes this norm with a BROADCAST_TO, or above rank 4",
            either(
                calling(aten.native_group_norm, such_that=_broadcasts_statistics),
                calling(
                    *(aten.instance_norm, aten.native_group_norm, _BATCH),
                    such_that=lambda x, *_: x.dim() > MAX_RANK,
                ),
            ),
        ),
    ],
)


def _squared(node: Any) -> Any:
    """What ``node`` is the square of, if anything."""
    product = is_call(node, aten.mul) and node.args[0] is node.args[1]
    return node.args[0] if product or (is_call(node, aten.pow) and node.args[1] == 2) else None


def _length_of(x: Any, node: Any) -> fx.Node | None:
    """The sum of squares along the rows of ``x`` that ``node`` comes from, or its root."""
    while is_call(node, *_BETWEEN) and len(node.all_input_nodes) == 1:
        node = node.args[0]
    if is_call(node, aten.linalg_vector_norm):
        of_x = node.args[0] is x and (*node.args, 2)[1] == 2
    else:
        of_x = is_call(node, aten.sum) and _squared(node.args[0]) is x
    return node if of_x and shape_of(node) == (*shape_of(x)[:-1], 1) else None


#: What may stand between a sum of squares and the division, in the forms that the converter fuses.
_BETWEEN = aten.add, aten.clamp, aten.expand, aten.pow, aten.rsqrt, aten.sqrt


def _unfuse(graph: Graph) -> int:
    def by_mean(x: Tensor, root: bool) -> Tensor:
        total = (x * x).mean(-1, keepdim=True) * x.shape[-1]
        return total.sqrt() if root else total

    count = 0
    for node in varying(graph, aten.div.Tensor, aten.mul.Tensor):
        for x, scale in (node.args, node.args[::-1]):
            if isinstance(x, fx.Node) and (length := _length_of(x, scale)):
                root = is_call(length, aten.linalg_vector_norm)
                graph.substitute(length, graph.emit(length, by_mean, x, root))
                count += 1
    return count


unfuse_l2_norm = GraphRewrite(
    "unfuse_l2_norm",
    "LiteRT's converter fuses a division by a row's length into an op that the GPU lacks",
    _unfuse,
    needs=[on_litert_gpu("the GPU has no L2_NORMALIZATION")],
)
