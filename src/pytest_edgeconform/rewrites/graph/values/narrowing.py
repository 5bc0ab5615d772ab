"""Replaces int64, which GPUs do not compute in, with int32."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU, ONNX_GPU
from pytest_edgeconform.rewrites.graph.nodes import dtype_of, dtypes_at, packet_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.graph.values.stand_ins import (
    cast_all,
    is_stand_in,
    move,
    source_of,
)
from pytest_edgeconform.rewrites.integers import INTEGERS

_SEEN = "edgeconform_narrowed"
_LIMIT = 2**31
#: These give int64 for any integers, unless they are told otherwise.
_SUMS = (aten.sum, aten.cumsum, aten.prod, aten.cumprod)


def _too_large(value: Any) -> bool:
    if is_constant(value) and value.dtype == torch.int64:
        return bool(((value >= _LIMIT) | (value < -_LIMIT)).any())
    return isinstance(value, int) and not -_LIMIT <= value < _LIMIT


def _in_int32(node: fx.Node, *args: Any, **kwargs: Any) -> Any:
    op: Any = node.target
    # The end of a slice is often the largest int64, and is no value.
    if op is not aten.slice.Tensor and any(map(_too_large, tree_leaves((args, kwargs)))):
        return NotImplemented
    args, kwargs = cast_all((args, kwargs), [torch.int64], torch.int32)
    if dtype_of(node) == torch.int64 and ("dtype" in kwargs or packet_of(node) in _SUMS):
        kwargs["dtype"] = torch.int32
    if op is aten._to_copy.default:
        return args[0].to(kwargs["dtype"])
    return op(*args, **kwargs)


def _is_wide(node: fx.Node) -> bool:
    """Whether the call has an int64 that it could do without."""
    if torch.int64 not in dtypes_at(node) or is_stand_in(node) or not hasattr(node.target, "tags"):
        return False
    if node.target is aten._to_copy.default and dtype_of(node) == torch.int32:
        return source_of(node.all_input_nodes[0]) is not node.args[0]
    chosen = "dtype" in node.kwargs or packet_of(node) in _SUMS
    sized = isinstance(tree_leaves(node.meta.get("val"))[0], Tensor)
    return sized and (chosen or torch.int64 in map(dtype_of, node.all_input_nodes))


def _narrow(graph: Graph) -> int:
    # A file's boundary changes even where no call does, as for an input that nothing reads.
    ends = [*graph.inputs, *graph.output.all_input_nodes]
    count = int(_SEEN not in graph.output.meta and any(_is_integer_end(end) for end in ends))
    graph.output.meta[_SEEN] = True
    for node in graph.calls():
        if not graph.is_constant(node) and _is_wide(node):
            count += move(graph, node, partial(_in_int32, node))
    return count


def _is_integer_end(node: fx.Node) -> bool:
    return dtype_of(node) in INTEGERS


def _has_wide_end(graph: Graph) -> bool:
    return torch.int64 in map(dtype_of, (*graph.inputs, *graph.output.all_input_nodes))


def _computes_on_wide_input(graph: Graph) -> bool:
    wide = (node for node in graph.inputs if dtype_of(node) == torch.int64)
    return any(user.target is not aten.embedding.default for node in wide for user in node.users)


narrow_to_int32 = GraphRewrite(
    "narrow_to_int32",
    "GPU runtimes leave work on int64 to the CPU",
    _narrow,
    needs=[
        Need(LITERT_GPU, "the GPU takes no int64 input or output", when=_has_wide_end),
        Need(ONNX_GPU, "the GPU can only index with an int64 input", when=_computes_on_wide_input),
    ],
    phase=Phase.EXPAND,
    narrows=True,
    limit="each integer must fit int32, also between the inputs and the outputs",
)
