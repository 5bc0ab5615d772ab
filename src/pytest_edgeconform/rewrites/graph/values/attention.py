"""Writes ``scaled_dot_product_attention`` as two matrix products and a softmax."""

import math
from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.attention import attention_scores, hiding, repeat_heads
from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU, ONNX_GPU, WEBGPU, When, any_call
from pytest_edgeconform.rewrites.graph.nodes import arguments, dtype_of, is_fixed, varying
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.graph.values.hidden import FIRST, is_given_mask, lowest, makings
from pytest_edgeconform.rewrites.integers import INTEGERS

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
    return arguments(node)["attn_mask"]


def _narrowest(graph: Graph, mask: fx.Node) -> fx.Node:
    """The mask before the ops that only broadcast it, which the sum with the scores does too."""
    if mask.target is aten.expand.default:
        return _narrowest(graph, mask.all_input_nodes[0])
    if mask.target is aten.bitwise_and.Tensor and len(mask.all_input_nodes) == 2:
        for ones, other in permutations(mask.all_input_nodes):
            if graph.is_constant(ones) and graph.value(ones).all():
                return _narrowest(graph, other)
    return mask


def _write_out(graph: Graph) -> int:
    for node in graph.calls(_ATTENTION):
        if len(node.args) > 3 and (mask := _mask(node)):
            node.update_arg(3, _narrowest(graph, mask))
    return by_op({_ATTENTION: _attend})(graph)


def _shares_heads(node: fx.Node) -> bool:
    query, key = (operand.meta["val"] for operand in node.args[:2])  # type: ignore[union-attr]
    return bool(query.shape[:-2] != key.shape[:-2])


def _has_constant_queries(graph: Graph) -> bool:
    return any(graph.is_constant(node.all_input_nodes[0]) for node in varying(graph, _ATTENTION))


def _hides_wholly(graph: Graph, mask: fx.Node) -> bool:
    """Whether an input decides a mask that stands for -inf, so that any keys may be hidden."""
    if graph.is_constant(mask):
        return False
    nodes = makings(graph, mask)
    infinite = (is_given_mask(graph, node) or lowest(graph, node) == -math.inf for node in nodes)
    return dtype_of(mask) == torch.bool or any(infinite)


def _may_hide(keys: int | None, graph: Graph, mask: fx.Node) -> bool:
    """Whether a query may see none of its first ``keys`` keys, or with ``None`` none at all."""
    if not graph.is_constant(mask):
        return _hides_wholly(graph, mask)
    value = graph.value(mask)
    return bool(
        (~value if value.dtype == torch.bool else value.isneginf())[..., :keys].all(-1).any()
    )


def _is_learned(graph: Graph, mask: fx.Node) -> bool:
    """Whether it needs a gradient, for which torch traces attention with other strides."""
    pending, seen = [mask], {mask}
    while pending:
        if (node := pending.pop()).op == "placeholder" and node.meta["val"].requires_grad:
            return True
        if dtype_of(node) not in (torch.bool, *INTEGERS):
            pending += [each for each in node.all_input_nodes if each not in seen]
            seen.update(node.all_input_nodes)
    return False


def _any_mask(test: Callable[[Graph, fx.Node], bool]) -> When:
    def when(graph: Graph) -> bool:
        masks = map(_mask, varying(graph, _ATTENTION))
        return any(test(graph, mask) for mask in {*masks} - {None})

    return when


attention_as_products = GraphRewrite(
    "attention_as_products",
    "torch's SDPA is lowered with tests for infinity and NaN, which GPU runtimes leave to the CPU",
    _write_out,
    needs=[
        Need(WEBGPU, "attention is lowered with ops that the runtime lacks"),
        Need(
            ONNX_GPU,
            "the exporter adds an IsNaN to masked attention, which the GPU lacks",
            when=any_call(lambda node: dtype_of(_mask(node)) == torch.bool, _ATTENTION),
        ),
        Need(
            (*ONNX_GPU, "onnx"),
            "the exporter fails on attention whose mask comes from a weight",
            ["onnx.export"],
            _any_mask(_is_learned),
        ),
        Need(
            LITERT_GPU,
            "shared heads are lowered to a broadcast at rank 5, which the GPU lacks",
            when=any_call(_shares_heads, _ATTENTION),
        ),
        Need(
            LITERT_GPU,
            "learned queries are lowered to a product with a constant first, which the GPU lacks",
            ["litert.constant-operand"],
            _has_constant_queries,
        ),
        Need(
            (*LITERT_GPU, "litert-cpu"),
            "the converter gives NaN for a query whose keys are all hidden, and torch gives zeros",
            when=_any_mask(partial(_may_hide, None)),
        ),
        Need(
            LITERT_GPU,
            "the GPU gives wrong weights to a query whose first four keys are hidden",
            when=_any_mask(partial(_may_hide, FIRST)),
        ),
    ],
    phase=Phase.EXPAND,
    limit="scores under a boolean mask must be within 7,500 of zero",
)
