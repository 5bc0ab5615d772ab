"""Stores what no input decides, so that the file holds it and not its making."""

import operator
import re
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import (
    EXECUTORCH_CPU,
    LACKING,
    LITERT_GPU,
    ONNX_GPU,
    WEBGPU,
    When,
)
from pytest_edgeconform.rewrites.graph.nodes import dtypes_at, packet_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.integers import INTEGERS

#: A constant of up to this many bytes is stored, however little it is made from.
_SMALL = 1 << 22

_MOVES = {aten.reshape, aten.permute, aten.squeeze, aten.unsqueeze, aten.slice, aten.select}
#: The WebGPU runtime takes these on any constants of float32.
_ON_WEBGPU = _MOVES | {
    *(aten.add, aten.sub, aten.mul, aten.div, aten.neg, aten.abs, aten.exp, aten.sin, aten.cos),
    *(aten.sqrt, aten.rsqrt, aten.tanh, aten.sigmoid, aten.relu, aten.gelu, aten.full, aten.cat),
    *(aten.linear, aten.mm, aten.bmm, aten.addmm, aten.split_with_sizes, operator.getitem),
}
_WITHOUT_KERNEL = {aten.polar, aten.complex, aten.bucketize, aten.searchsorted, aten.scatter_reduce}
#: The names of the ops on constants that LiteRT's converter does not compute.
_LEFT_BY_LITERT = re.compile(
    "upsample|convolution|grid_sampler|pool|_norm|softmax|attention|"
    "^(arg.*|any|gelu|repeat|topk|sort|gru|lstm|rnn_.*)$"
)


def _is_worth_storing(graph: Graph, node: fx.Node) -> bool:
    """Not so for a large copy of floats whose source the file holds anyway, or is far smaller."""
    value = node.meta.get("val")
    if not isinstance(value, Tensor):
        return False
    if value.dtype != torch.float32 or value.numel() * 4 <= _SMALL or not node.all_input_nodes:
        return True
    source = node.all_input_nodes[0]
    if packet_of(node) in (aten.expand, aten.repeat):
        return bool(source.meta["val"].numel() == value.numel())
    shared = source.op == "placeholder" and not all(map(graph.is_constant, source.users))
    return not (shared and packet_of(node) in (aten.permute, aten.reshape))


def _store(graph: Graph) -> int:
    count = 0
    computed = {node for node in graph.fx.nodes if not graph.is_constant(node)}
    for node in reversed([node for node in graph.calls() if node not in computed]):
        if computed.isdisjoint(node.users):
            continue
        if _is_worth_storing(graph, node):
            graph.substitute(node, graph.store(graph.value(node)))
            count += 1
        else:
            computed.add(node)
    return count


def _constant_calls(graph: Graph) -> Iterator[fx.Node]:
    return (node for node in graph.calls() if graph.is_constant(node))


def _unfit_for_webgpu(node: fx.Node) -> bool:
    op, dtypes = packet_of(node), dtypes_at(node)
    if op is aten.expand:
        source, sizes = node.all_input_nodes[0].meta["val"], node.args[1]
        same = source.shape == node.meta["val"].shape
        return not same and (-1 in sizes or source.dtype == torch.bool)  # type: ignore[operator]
    if op is aten.embedding:
        return False
    return not (
        op in _MOVES if dtypes <= INTEGERS else op in _ON_WEBGPU and dtypes == {torch.float32}
    )


def _unfit_for_litert(node: fx.Node) -> bool:
    """The converter computes the others itself."""
    op = packet_of(node)
    if op in (aten.bmm, aten.matmul):
        return bool(node.meta["val"].dim() > 2)
    if op is aten.expand:
        # It folds one into arithmetic, but not into the reshape of a ``repeat_interleave``.
        grows = 1 < node.all_input_nodes[0].meta["val"].numel() < node.meta["val"].numel()
        return grows and any(packet_of(user) is aten.reshape for user in node.users)
    if op is aten.abs:
        return dtypes_at(node) <= INTEGERS
    return bool(_LEFT_BY_LITERT.search(getattr(op, "__name__", "")))


def _any_constant(test: Callable[[fx.Node], bool]) -> When:
    return lambda graph: any(map(test, _constant_calls(graph)))


store_constants = GraphRewrite(
    "store_constants",
    "the graph computes constants with ops that the runtime lacks or gets wrong",
    _store,
    needs=[
        Need(
            WEBGPU,
            "the converter keeps the ops that make constants, and the runtime lacks some",
            LACKING,
            _any_constant(_unfit_for_webgpu),
        ),
        Need(
            LITERT_GPU,
            "the GPU takes no op on constants alone, and the converter leaves some",
            ["litert.constant-operand", *LACKING],
            _any_constant(_unfit_for_litert),
        ),
        Need(
            EXECUTORCH_CPU,
            "an op that makes a constant has no kernel",
            LACKING,
            _any_constant(lambda node: packet_of(node) in _WITHOUT_KERNEL),
        ),
        Need((*ONNX_GPU, "onnx"), "the exporter cannot write a constant", ["onnx.export"], None),
    ],
    phase=Phase.LAST,
)
