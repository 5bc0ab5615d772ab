"""The rewrites of booleans and integers, and which of their ops each GPU runtime lacks."""

from collections.abc import Callable, Collection
from functools import partial

import torch
from torch import fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LACKING, LITERT_GPU, ONNX_GPU, WEBGPU
from pytest_edgeconform.rewrites.graph.nodes import dtype_of, dtypes_at, packet_of
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.values.as_floats import (
    Form,
    integer_form,
    mask_form,
    movable,
    to_floats,
)
from pytest_edgeconform.rewrites.graph.values.float_forms import COMPARISONS, MOVES, RESHAPES, TESTS
from pytest_edgeconform.rewrites.integers import INTEGERS

type Test = Callable[[fx.Node], bool]

_AND = {aten.logical_and, aten.bitwise_and}
_OR = {aten.logical_or, aten.bitwise_or}
_NOT = {aten.logical_not, aten.bitwise_not}
_SUMS = {aten.add, aten.sub, aten.mul, aten.sum, aten.amax, aten.amin, aten.maximum, aten.minimum}


def _shapes(node: fx.Node) -> list[list[int]]:
    return [list(x.meta["val"].shape) for x in node.all_input_nodes if dtype_of(x)]


def _webgpu_takes_mask(node: fx.Node) -> bool:
    op, size = packet_of(node), node.meta["val"].numel() if dtype_of(node) else 1
    if op is aten._to_copy:
        return dtype_of(node) == torch.float32
    if dtypes_at(node) != {torch.bool}:
        return False
    alike = len(set(map(str, _shapes(node)))) == 1
    whole_words = isinstance(size, int) and size % 4 == 0
    packed = op in (RESHAPES - {aten.expand}) | _AND | _OR | _NOT
    return op is aten.logical_not or (packed and alike and whole_words)


def _one_rank(node: fx.Node) -> bool:
    """LiteRT lines a constant of integers or booleans up with the wrong axes of another rank."""
    return len({len(shape) for shape in _shapes(node) if shape}) < 2


def _litert_takes_mask(node: fx.Node) -> bool:
    op = packet_of(node)
    if op in _AND | _OR | COMPARISONS.keys():
        return _one_rank(node) and [] not in _shapes(node) and len(node.all_input_nodes) == 2
    grows = op is aten.expand and _shapes(node) != [list(node.meta["val"].shape)]
    lacking = {aten.repeat, aten.constant_pad_nd, aten.where, aten.cumsum, aten.flip, aten.unfold}
    lacking |= {aten.logical_xor, aten.bitwise_xor, *TESTS}
    return not grows and op not in lacking


def _onnx_takes_mask(also: set[object], node: fx.Node) -> bool:
    op = packet_of(node)
    if op in COMPARISONS:
        return torch.bool not in map(dtype_of, node.all_input_nodes)
    if op in (aten.add, aten.sub, aten.mul, aten.div):
        return dtype_of(node) == torch.float32
    return op in {aten._to_copy, aten.where, *_NOT, *(RESHAPES - {aten.squeeze}), *also}


def _need(
    dtypes: Collection[torch.dtype],
    form_of: Callable[[fx.Node], Form],
    backends: tuple[str, ...],
    why: str,
    takes: Test,
    *rules: str,
) -> Need:
    def when(graph: Graph) -> bool:
        calls = (node for node in graph.calls() if movable(graph, node, dtypes))
        return any(form_of(node) and not takes(node) for node in calls)

    return Need(backends, why, (*rules, *LACKING), when)


_mask_need = partial(_need, [torch.bool], mask_form)
_integer_need = partial(_need, INTEGERS, integer_form)


masks_as_floats = GraphRewrite(
    "masks_as_floats",
    "GPU runtimes have few ops on booleans",
    partial(to_floats, [torch.bool], mask_form),
    needs=[
        _mask_need(
            WEBGPU,
            "the runtime cannot cast to booleans, broadcast them or move them",
            _webgpu_takes_mask,
            *("webgpu.cast", "webgpu.broadcast", "webgpu.packed-bytes", "webgpu.dtype"),
        ),
        _mask_need(LITERT_GPU, "the GPU lacks one of its ops on booleans", _litert_takes_mask),
        _mask_need(
            ("onnx-webgpu",),
            "the GPU lacks one of its ops on booleans",
            partial(_onnx_takes_mask, {*_AND}),
        ),
        _mask_need(
            ("onnx-web",),
            "the GPU lacks one of its ops on booleans",
            partial(_onnx_takes_mask, set()),
        ),
    ],
    phase=Phase.TYPES,
)


def _webgpu_takes_integers(node: fx.Node) -> bool:
    op = packet_of(node)
    if op is aten.constant_pad_nd:
        return not any(node.args[2:])
    if op in (aten.argmax, aten.argmin):
        return dtype_of(node.args[0]) not in INTEGERS
    if op in (aten.add, aten.sub, aten.mul, aten.div) and len(node.all_input_nodes) == 2:
        # The converter casts the integers where the other operand is a float.
        return torch.float32 in map(dtype_of, node.all_input_nodes)
    return op is aten._to_copy or (op in MOVES and dtypes_at(node) <= INTEGERS)


def _litert_takes_integers(node: fx.Node) -> bool:
    op = packet_of(node)
    if op in (aten.add, aten.sub, aten.mul, aten.maximum, aten.minimum, *COMPARISONS):
        return dtype_of(node) == torch.float32 or _one_rank(node)
    usual = _SUMS | MOVES | {aten._to_copy, aten.argmax, aten.max, aten.neg, aten.abs, aten.where}
    return dtype_of(node) == torch.float32 or op in usual - {aten.constant_pad_nd}


def _onnx_takes_integers(node: fx.Node) -> bool:
    op = packet_of(node)
    if op is aten._to_copy:
        return dtype_of(node.args[0]) != torch.int64
    if op in (aten.argmax, aten.argmin):
        return all(user.op == "output" or packet_of(user) is aten.embedding for user in node.users)
    usual = {aten.add, aten.sub, aten.mul, aten.where, aten.cumsum, aten.clamp, *COMPARISONS}
    usual |= {aten.permute, aten.cat, aten.select, aten.repeat, *RESHAPES}
    return torch.int64 not in dtypes_at(node) and (op in usual or dtype_of(node) == torch.float32)


integer_math_as_floats = GraphRewrite(
    "integer_math_as_floats",
    "GPU runtimes lack ops on integers, or read their bits as floats",
    partial(to_floats, INTEGERS, integer_form),
    needs=[
        _integer_need(
            WEBGPU,
            "the runtime computes on integers as if their bits were floats",
            _webgpu_takes_integers,
            *("webgpu.integer-arithmetic", "webgpu.mixed-dtypes"),
        ),
        _integer_need(
            LITERT_GPU,
            "the GPU lacks one of its ops on integers",
            _litert_takes_integers,
            *("litert.dtype", "litert.integer-constant-first", "litert.pad-type"),
        ),
        _integer_need(ONNX_GPU, "the GPU lacks one of its ops on integers", _onnx_takes_integers),
    ],
    phase=Phase.TYPES,
    limit="each integer that is computed with must be below 2**24 in size, or 2,048 in fp16",
)
