"""Neighbouring ops that LiteRT's GPU accelerator merges wrongly, and outputs that it loses."""

import math
import operator
from collections.abc import Iterator
from typing import Any

from torch import Tensor, fx
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU
from pytest_edgeconform.rewrites.graph.nodes import (
    arguments,
    computed,
    is_call,
    is_reshape,
    shape_of,
    unreshaped,
)
from pytest_edgeconform.rewrites.graph.normal import COPIES, aten
from pytest_edgeconform.rewrites.graph.tensors import anew

_NORMS = (aten.native_layer_norm, aten._native_batch_norm_legit_no_training)
_MAX_POOLS = (aten.max_pool2d, aten.max_pool2d_with_indices)
_EXTREMES = (aten.amax, aten.amin, aten.max, aten.min)
_PAD = aten.constant_pad_nd
#: A maximum is the same with a padding this low as with none.
_LOW = -1e4


def _copied(x: Tensor) -> Tensor:
    return anew(x, x.dtype)


def _copy_for(graph: Graph, reader: fx.Node, source: fx.Node) -> None:
    reader.replace_input_with(source, graph.emit(reader, _copied, source))


def _is_dense(graph: Graph, node: fx.Node) -> bool:
    """Whether it becomes a FULLY_CONNECTED with stored weights."""
    if not is_call(node, aten.linear, aten.matmul, aten.mm):
        return False
    return len(shape_of(node.args[1])) == 2 and node.args[1] not in computed(graph, node)


def _is_layer(graph: Graph, node: fx.Node) -> bool:
    return _is_dense(graph, node) or is_call(node, aten.convolution)


def _is_affine(graph: Graph, node: fx.Node) -> bool:
    """Whether it ends by scaling or shifting each channel by a constant."""
    if node.target is operator.getitem:
        return is_call(node.args[0], *_NORMS)
    arithmetic = is_call(node, aten.add, aten.mul, aten.div) or (
        is_call(node, aten.sub) and node.args[0] in computed(graph, node)
    )
    if not arithmetic or len(operands := computed(graph, node)) != 1:
        return False
    constants = [one for one in node.args[:2] if one is not operands[0]]
    return any(math.prod(shape := shape_of(one)) == max(shape, default=1) for one in constants)


def _is_sum(graph: Graph, node: fx.Node) -> bool:
    """Whether it adds two computed tensors of one shape."""
    shapes = list(map(shape_of, computed(graph, node))) if is_call(node, aten.add) else []
    return len(shapes) == 2 and shapes[0] == shapes[1]


def _widens(graph: Graph, node: fx.Node) -> bool:
    affine = _is_affine(graph, node) and node.target is not operator.getitem
    return affine and shape_of(computed(graph, node)[0]) != shape_of(node)


def _merged_wrongly(graph: Graph, first: fx.Node, second: fx.Node) -> bool:
    if _is_sum(graph, first):
        return is_call(second, *_EXTREMES)
    if is_call(first, aten.constant_pad_nd):
        return bool(arguments(first)["value"] and _is_sum(graph, second))
    # The converter's own transpose stands between, unless the pad is of a channels-last image.
    if is_call(first, aten.permute) and is_call(pad := first.all_input_nodes[0], _PAD):
        value = arguments(pad)["value"]
        if is_call(second, *_MAX_POOLS):
            return bool(value > _LOW and (value > 0 or not is_call(pad.args[0], aten.relu)))
        return is_call(second, aten.avg_pool2d) or bool(value and is_call(second, aten.convolution))
    if _is_layer(graph, first) and _widens(graph, second):
        return True
    if not (_is_layer(graph, second) and _is_affine(graph, first)):
        return False
    if not is_call(second, aten.convolution) or is_call(first, aten.add, aten.sub):
        return _widens(graph, first)
    groups, (outputs, inputs, *_) = arguments(second)["groups"], shape_of(second.args[1])
    scales = is_call(first, aten.mul, aten.div) and all(map(shape_of, first.args[:2]))
    return _widens(graph, first) or (scales and groups > 1 and (inputs, outputs) != (1, groups))


def _bias_is_dropped(graph: Graph, node: fx.Node) -> bool:
    """Whether it adds a constant to a FULLY_CONNECTED whose weights are computed."""
    if not (is_call(node, aten.add) and _is_affine(graph, node)):
        return False
    product = unreshaped(computed(graph, node)[0])
    dense = is_call(product, aten.linear, aten.mm, aten.matmul)
    return dense and len(shape_of(product.args[1])) == 2 and not _is_dense(graph, product)


def _pool_of_padded(
    x: Tensor,
    window: list[int],
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    """The converter pads for an average that counts its padding, and the accelerator undoes it."""
    if not (any(padding) and count_include_pad) or divisor:
        return NotImplemented
    padded = functional.pad(x, [padding[-1]] * 2 + [padding[0]] * 2)
    result = aten.avg_pool2d(_copied(padded), window, stride, [0, 0], ceil_mode)
    # With ceil_mode, torch has no window that starts in the padding at the end.
    for axis in (-2, -1):
        step = (stride or window)[axis + 2 if len(stride or window) > 1 else 0]
        starts = -(-(x.shape[axis] + padding[axis + 2 if len(padding) > 1 else 0]) // step)
        if ceil_mode and result.shape[axis] > starts:
            result = result.narrow(axis, 0, starts)
    return result


def _separate(graph: Graph) -> int:
    count = sum(graph.replace(node, _pool_of_padded) for node in graph.calls(aten.avg_pool2d))
    for node in graph.calls(aten.linear):
        weight, bias = node.args[1], arguments(node)["bias"]
        if computed(graph, node)[-1:] == [weight] and bias is not None:
            count += graph.replace(node, lambda x, w, b: _copied(functional.linear(x, w)) + b)
    for node in graph.calls():
        for source in computed(graph, node):
            alone = len(source.users) == 1
            if alone and (_merged_wrongly(graph, source, node) or _bias_is_dropped(graph, node)):
                _copy_for(graph, node, source)
                count += 1
    return count


keep_ops_apart = GraphRewrite(
    "keep_ops_apart",
    "LiteRT's GPU accelerator merges a pad, a sum, a scale or a bias into its neighbour wrongly",
    _separate,
    needs=[
        Need(
            LITERT_GPU,
            "the accelerator merges a pad, a sum, a scale or a bias into its neighbour wrongly",
            [f"litert.merged-{name}" for name in ("padding", "broadcast", "scale", "sum")]
            + ["litert.dropped-bias"],
        )
    ],
    phase=Phase.LAST,
)


def _readers(node: fx.Node) -> Iterator[fx.Node]:
    for user in node.users:
        if user.target in COPIES or is_reshape(user):
            yield from _readers(user)
        elif user.op != "output":
            yield user


def _only_scales(affine: fx.Node) -> bool:
    if affine.target is operator.getitem:
        return arguments(affine.all_input_nodes[0])["bias"] is None
    return is_call(affine, aten.mul, aten.div)


def _has_bias(graph: Graph, node: fx.Node) -> bool:
    return _is_dense(graph, node) and arguments(node).get("bias") is not None


def _is_merged_away(graph: Graph, node: fx.Node) -> bool:
    """Whether the accelerator makes one op of this one and its only reader."""
    readers = [*_readers(node)]
    if _is_affine(graph, node) and not _only_scales(node):
        # The converter moves a shift into its only reader, or else into each that has a bias.
        readers = [one for one in readers if len(readers) > 1 and not _has_bias(graph, one)]
    reader, *others = readers or [node]
    if others or reader is node:
        return False
    if _is_sum(graph, node):
        return is_call(reader, aten.sum, aten.mean, aten.prod, *_EXTREMES)
    if is_call(node, _PAD):
        return is_call(reader, aten.permute)
    if _is_dense(graph, node):
        return is_call(reader, *_NORMS[1:]) or _is_affine(graph, reader)
    return _is_affine(graph, node) and _is_dense(graph, reader)


def _copy_outputs(graph: Graph) -> int:
    count = 0
    for node in graph.output.all_input_nodes:
        origin = node
        while origin.target in COPIES or is_reshape(origin):
            origin = origin.all_input_nodes[0]
        same = shape_of(origin) == shape_of(node) and origin.op == "call_function"
        if same and not graph.is_constant(origin) and _is_merged_away(graph, origin):
            graph.output.replace_input_with(node, graph.emit(graph.output, _copied, origin))
            count += 1
    return count


copy_merged_outputs = GraphRewrite(
    "copy_merged_outputs",
    "LiteRT's GPU accelerator does not fill an output that it merges into the op which reads it",
    _copy_outputs,
    needs=[
        Need(
            LITERT_GPU,
            "the accelerator merges an output into the op that reads it, and leaves it unfilled",
            ["litert.lost-output/merged"],
        )
    ],
    phase=Phase.LAST,
)
