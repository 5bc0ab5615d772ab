"""The normal form of an exported graph, so that a rewrite has few spellings of an op to know.

It is functional, and holds core ATen ops and those in ``KEPT``. Strides mean nothing in it: each
``view`` is a ``reshape``, and copies that only change a layout are gone.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

aten = torch.ops.aten

#: Ops that some converter has a kernel or a fusion for, which their parts would lose.
KEPT = frozenset(
    getattr(packet, overload)
    for packet in (
        aten._upsample_bicubic2d_aa,
        aten._upsample_bilinear2d_aa,
        aten._upsample_nearest_exact1d,
        aten._upsample_nearest_exact2d,
        aten.adaptive_avg_pool2d,
        aten.col2im,
        aten.gru,
        aten.hardsigmoid,
        aten.hardswish,
        aten.im2col,
        aten.instance_norm,
        aten.linalg_vector_norm,
        aten.linear,
        aten.log_sigmoid,
        aten.logsumexp,
        aten.lstm,
        aten.matmul,
        aten.max_pool2d,
        aten.mish,
        aten.pixel_shuffle,
        aten.pixel_unshuffle,
        aten.prelu,
        aten.reflection_pad1d,
        aten.reflection_pad2d,
        aten.reflection_pad3d,
        aten.replication_pad1d,
        aten.replication_pad2d,
        aten.replication_pad3d,
        aten.reshape,
        aten.rnn_relu,
        aten.rnn_tanh,
        aten.roll,
        aten.scaled_dot_product_attention,
        aten.select_scatter,
        aten.silu,
        aten.softplus,
        aten.unfold,
        aten.upsample_bicubic2d,
        aten.upsample_bilinear2d,
        aten.upsample_linear1d,
        aten.upsample_nearest1d,
        aten.upsample_nearest2d,
        aten.upsample_nearest3d,
        aten.upsample_trilinear3d,
    )
    for overload in packet.overloads()
)
#: No runtime checks these.
_ASSERTIONS = frozenset({aten._assert_tensor_metadata.default, aten._assert_async.msg})
#: A converter may need these to reason about a dynamic size.
_SIZE_ASSERTIONS = frozenset(
    {aten._assert_scalar.default, aten.sym_constrain_range_for_size.default}
)
_FILLS = frozenset({aten.full_like.default, aten.empty.memory_format})
VIEWS = frozenset({aten.view.default, aten._unsafe_view.default})
COPIES = frozenset(
    {aten.alias.default, aten.clone.default, aten.contiguous.default, aten.detach.default}
)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Torch's own way to write each op that the normal form does not have."""
    table = torch.export.default_decompositions().materialize()
    return {op: function for op, function in table.items() if op not in KEPT}


def normalised(exported: ExportedProgram) -> ExportedProgram:
    """A new program in the normal form. It shares the weights of ``exported``."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program: ExportedProgram = exported.run_decompositions(dict(decompositions()))
    graph = program.graph
    strided = graph.find_nodes(op="call_function", target=aten.as_strided.default)
    layouts = {node: node.all_input_nodes[0].meta["val"] for node in strided}
    fixed = not any(_has_dynamic_size(node.meta.get("val")) for node in graph.nodes)
    for node in list(graph.nodes):
        if node.target in _ASSERTIONS or (fixed and node.target in _SIZE_ASSERTIONS):
            graph.erase_node(node)
        elif node.target in _FILLS:
            _as_full(node)
        elif node.target in VIEWS:
            node.target = aten.reshape.default
        elif node.target is aten.copy.default:
            _broadcast_source(node)
        elif _only_copies(node) and all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    for node, layout in layouts.items():
        _pin_layout(node, layout)
    graph.eliminate_dead_code()
    return program


def _has_dynamic_size(value: object) -> bool:
    return not all(isinstance(size, int) for size in getattr(value, "shape", ()))


def _as_full(node: fx.Node) -> None:
    """``full_like`` reads only a shape, so at a fixed one it is a constant. ``empty`` is zeros."""
    value = node.meta["val"]
    if not _has_dynamic_size(value):
        filling = node.args[1] if node.target is aten.full_like.default else 0
        node.target, node.args = aten.full.default, (list(value.shape), filling)
        node.kwargs = {"dtype": value.dtype}


def _only_copies(node: fx.Node) -> bool:
    if node.target is aten._to_copy.default:
        return bool(node.meta["val"].dtype == node.all_input_nodes[0].meta["val"].dtype)
    return node.target in COPIES


def _broadcast_source(node: fx.Node) -> None:
    """The ONNX exporter takes the source of a ``copy`` as it is, whatever its shape."""
    source, result = node.all_input_nodes[-1], node.meta["val"]
    if not _has_dynamic_size(result) and source.meta["val"].shape != result.shape:
        with node.graph.inserting_before(node):
            wide = node.graph.call_function(aten.expand.default, (source, list(result.shape)))
        wide.meta = node.meta | {"val": source.meta["val"].expand(result.shape)}
        node.update_arg(1, wide)


def _pin_layout(node: fx.Node, value: torch.Tensor) -> None:
    """``as_strided`` reads memory, so its source is copied in the order that it was traced in."""
    source, order = node.all_input_nodes[0], list(value.dim_order())
    stored = value.permute(order)
    if not stored.is_contiguous():
        return
    with node.graph.inserting_before(node):
        permuted = node.graph.call_function(aten.permute.default, (source, order))
        options: dict[str, Any] = {"memory_format": torch.contiguous_format}
        copied = node.graph.call_function(aten.clone.default, (permuted,), options)
    permuted.meta, copied.meta = node.meta | {"val": stored}, node.meta | {"val": stored}
    offset = node.meta["val"].storage_offset() - value.storage_offset()
    node.args, node.kwargs = (copied, *node.args[1:3], offset), {}
