"""Graphs that ExecuTorch's lowering for WebGPU writes in a form that its runtime misreads."""

import operator
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx

from pytest_edgeconform import versions
from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import WEBGPU
from pytest_edgeconform.rewrites.graph.nodes import arguments, is_call, shape_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.runtimes.wheels import version_in


def _lowers_as_1_5() -> bool:
    """ExecuTorch 1.6 mended these faults. What counts is the version that writes the file."""
    return versions.order(version_in(sys.path, "executorch") or "0") < versions.order("1.6")


def _ops(names: str) -> list[Any]:
    return [operator.attrgetter(name)(aten) for name in names.split()]


#: The ops whose handlers take a number as an int or a float alike.
_FILLS = _ops("arange full full_like scalar_tensor")
_EITHER = _FILLS + _ops(
    "clamp.default constant_pad_nd elu hardtanh leaky_relu mul.Scalar pow.Tensor_Scalar "
    "eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar"
)
#: The ops whose handlers need their dimension as an int, and the others that need an int.
_WITH_DIM = _ops("_log_softmax _softmax any.dim argmax argmin cat gather index_select")
_INTS_ONLY = _WITH_DIM + _ops(
    "convolution grid_sampler_2d native_group_norm pixel_shuffle split_with_sizes"
)
#: No dimension or number of groups is larger.
_LARGEST = 1 << 16


def _is_whole_float(value: object) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) <= _LARGEST


def _convolution_before(node: fx.Node) -> Any:
    """The convolution that lowering fuses an activation with, which it does past a batch norm."""
    source: Any = node.args[0]
    if source.target is operator.getitem:
        norm = source.args[0]
        source = norm.args[0] if is_call(norm, aten._native_batch_norm_legit_no_training) else None
    return source if is_call(source, aten.convolution) else None


def _scalars(node: fx.Node) -> Iterator[tuple[Any, type | None]]:
    """The numbers that the file stores for a call, each with the type that its handler needs."""
    if is_call(node, aten.scaled_dot_product_attention):
        yield arguments(node)["scale"], float
    elif is_call(node, aten.relu) and _convolution_before(node):
        yield 0.0, None
    elif is_call(node, aten.add.Tensor, aten.sub.Tensor):
        yield arguments(node)["alpha"], None
    elif is_call(node, *_EITHER, *_INTS_ONLY, aten.select, aten.slice, aten.unsqueeze):
        needed = int if is_call(node, *_INTS_ONLY) else None
        yield from ((v, needed if type(v) is int else None) for v in arguments(node).values())


def _merges_scalars(graph: Graph) -> bool:
    """Lowering stores each number once, with the type of its first use."""
    stored: dict[float, type] = {}
    return _lowers_as_1_5() and any(
        stored.setdefault(value, type(value)) is not needed and needed
        for node in graph.calls()
        for value, needed in _scalars(node)
        if type(value) in (int, float)
    )


def _set(node: fx.Node, name: str, value: Any) -> None:
    position = list(arguments(node)).index(name)
    if position < len(node.args):
        node.update_arg(position, value)
    else:
        node.update_kwarg(name, value)


def _half_scale(query: Tensor, *args: Any, scale: float, **options: Any) -> Any:
    return aten.scaled_dot_product_attention(query * (2 * scale), *args, scale=0.5, **options)


def _separate_scalars(graph: Graph) -> int:
    """Leave no whole number a float. The 0.0 of a fused ReLU stays, so no dimension is 0."""
    count = 0
    for node in graph.calls(*_EITHER):
        whole = {name: v for name, v in arguments(node).items() if _is_whole_float(v)}
        typed = node if is_call(node, *_FILLS) else node.all_input_nodes[0]
        if whole and typed.meta["val"].is_floating_point():
            for name, value in whole.items():
                _set(node, name, int(value))
            if typed is node:
                _set(node, "dtype", node.meta["val"].dtype)
            count += 1
    for node in graph.calls(*_WITH_DIM):
        if arguments(node)["dim"] == 0 and (rank := len(shape_of(node.all_input_nodes[0]))):
            _set(node, "dim", -rank)
            count += 1
    for node in graph.calls(aten.scaled_dot_product_attention):
        if _is_whole_float(arguments(node)["scale"]):
            count += graph.replace(node, _half_scale)
    return count


separate_scalar_types = GraphRewrite(
    "separate_scalar_types",
    "lowering stores 1 and 1.0 as one value, and the WebGPU runtime misreads the other type",
    _separate_scalars,
    needs=[
        Need(
            WEBGPU,
            "lowering stores an int and an equal float as one value",
            ["webgpu.scalar-type", "webgpu.scalar-ignored"],
            _merges_scalars,
        )
    ],
    phase=Phase.LAST,
)


def _store_views(graph: Graph) -> int:
    weights = filter(graph.is_constant, graph.fx.find_nodes(op="placeholder"))
    views = [node for node in weights if node.users and _is_offset(graph.value(node))]
    for node in views:
        graph.substitute(node, graph.store(graph.value(node)))
    return len(views)


def _is_offset(weight: Tensor) -> bool:
    return weight.is_contiguous() and bool(weight.storage_offset())


store_weight_views = GraphRewrite(
    "store_weight_views",
    "lowering for WebGPU reads a weight from the start of the storage that it is a view of",
    _store_views,
    needs=[
        Need(
            WEBGPU,
            "lowering would store the wrong part of a weight that is a view of a larger tensor",
            when=lambda graph: _lowers_as_1_5(),
        )
    ],
    phase=Phase.LAST,
)


def _unfuse(graph: Graph) -> int:
    count = 0
    for node in graph.calls(aten.relu, aten.hardtanh):
        if convolution := _convolution_before(node):
            given = arguments(convolution)
            pairs = all(len(given[name]) == 2 for name in ("stride", "padding", "dilation"))
            if given["transposed"] or not pairs:
                bounds = [*arguments(node).values()][1:] or [0]
                graph.substitute(node, graph.emit(node, torch.clamp, node.args[0], *bounds))
                count += 1
    return count


unfuse_activations = GraphRewrite(
    "unfuse_activations",
    "the WebGPU runtime refuses a ReLU that is fused with a 1-D or transposed convolution",
    _unfuse,
    needs=[
        Need(
            WEBGPU,
            "lowering fuses an activation with a convolution whose shader has none",
            ["webgpu.fused-clamp"],
        )
    ],
    phase=Phase.LAST,
)


def _is_strided(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, Tensor) and not value.is_contiguous()


def _row_major(graph: Graph) -> int:
    inputs = list(filter(_is_strided, graph.inputs))
    for node in inputs:
        node.meta = node.meta | {"val": node.meta["val"].contiguous()}
        node.meta.pop("tensor_meta", None)
    outputs = list(filter(_is_strided, graph.output.all_input_nodes))
    for node in outputs:
        options: dict[str, Any] = {"memory_format": torch.contiguous_format}
        with graph.fx.inserting_before(graph.output):
            copy = graph.fx.call_function(aten.clone.default, (node,), options)
        copy.meta = node.meta | {"val": node.meta["val"].contiguous()}
        copy.meta.pop("tensor_meta", None)
        graph.output.replace_input_with(node, copy)
    return len(inputs) + len(outputs)


def _declares_a_layout(graph: Graph) -> bool:
    """Lowering copies at each permute, so only inputs, weights and copies bring in a layout."""
    images = [node for node in graph.fx.find_nodes(op="placeholder") if len(shape_of(node)) > 3]
    sources = (*images, *graph.calls(aten.clone, aten._to_copy))
    returned = any(map(_is_strided, graph.output.all_input_nodes))
    return any(map(_is_strided, graph.inputs)) or (returned and any(map(_is_strided, sources)))


row_major_boundary = GraphRewrite(
    "row_major_boundary",
    "the WebGPU runtime reads and writes in row-major order, whatever the file declares",
    _row_major,
    needs=[
        Need(
            WEBGPU,
            "the runtime ignores a channels-last layout of an input or an output",
            ["webgpu.input-layout", "webgpu.output-layout"],
            _declares_a_layout,
        )
    ],
    phase=Phase.LAST,
)
