"""Writes ``scaled_dot_product_attention`` as two matrix products and a softmax."""

import math
from typing import Any

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.attention import attention_scores, hiding, repeat_heads
from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase, by_op
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.operands import (
    LITERT_GPU,
    ONNX_GPU,
    WEBGPU,
    any_call,
    dtype_of,
    is_fixed,
)
from pytest_edgeconform.rewrites.graph.recorder import is_constant

_ATTENTION = aten.scaled_dot_product_attention.default


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p or (is_causal and attn_mask is not None) or not is_fixed(query.shape[-1]):
        return NotImplemented
    if enable_gqa:
        key, value = (repeat_heads(each, query.shape[-3]) for each in (key, value))
    scores = attention_scores(query, key, scale)
    if is_causal:
        rows, columns = (torch.arange(size) for size in scores.shape[-2:])
        attn_mask = rows[:, None] >= columns
    if attn_mask is None:
        return scores.softmax(-1) @ value
    # GPU runtimes broadcast wrongly across ranks.
    mask = attn_mask[(None,) * (scores.dim() - attn_mask.dim())]
    if mask.dtype == torch.bool:
        visible = mask.to(scores.dtype)
        bias, sees = hiding(visible), visible.amax(-1, keepdim=True)
    else:
        some = mask.amax(-1, keepdim=True) > -math.inf
        bias, sees = torch.where(some, mask, 0.0), some.to(scores.dtype)
    if is_constant(bias) and not bias.any():
        attended = scores.softmax(-1) @ value
    else:
        attended = (scores + bias).softmax(-1) @ value
    # Torch gives zeros for a query that sees no key.
    return attended if is_causal or (is_constant(sees) and sees.all()) else attended * sees


def _mask(node: fx.Node) -> Any:
    return node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")


def _shares_heads(node: fx.Node) -> bool:
    query, key = (operand.meta["val"] for operand in node.args[:2])  # type: ignore[union-attr]
    return bool(query.shape[:-2] != key.shape[:-2])


def _may_hide_a_row(graph: Graph) -> bool:
    """Whether padding meets a causal or sliding mask, and so may leave a query with no key."""
    masks = (_mask(node) for node in graph.calls(_ATTENTION) if not graph.is_constant(node))
    pending, seen = [mask for mask in masks if dtype_of(mask) == torch.bool], set()
    for mask in filter(graph.is_constant, pending):
        if not graph.value(mask).any(-1).all():
            return True
    pending = [mask for mask in pending if not graph.is_constant(mask)]
    while pending:
        if (node := pending.pop()) in seen or dtype_of(node) != torch.bool:
            continue
        seen.add(node)
        if not graph.is_constant(node):
            pending += node.all_input_nodes
        elif not graph.value(node).all():
            return True
    return False


attention_as_products = GraphRewrite(
    "attention_as_products",
    "torch's SDPA is lowered with tests for infinity and NaN, which GPU runtimes leave to the CPU",
    by_op({_ATTENTION: _attend}),
    needs=[
        Need(WEBGPU, "attention is lowered with ops that the runtime lacks"),
        Need(
            ONNX_GPU,
            "the exporter adds an IsNaN to masked attention, which the GPU lacks",
            when=any_call(lambda node: dtype_of(_mask(node)) == torch.bool, _ATTENTION),
        ),
        Need(ONNX_GPU, "the exporter cannot write its attention", ["onnx.export"], None),
        Need(
            LITERT_GPU,
            "shared heads are lowered to a broadcast at rank 5, which the GPU lacks",
            when=any_call(_shares_heads, _ATTENTION),
        ),
        Need(
            (*LITERT_GPU, "litert-cpu"),
            "the converter gives NaN for a query whose keys are all hidden, and torch gives zeros",
            when=_may_hide_a_row,
        ),
    ],
    phase=Phase.EXPAND,
)
