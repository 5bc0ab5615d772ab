"""The cure for a softmax over a line that starts with -inf."""

from typing import Any

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import once
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU
from pytest_edgeconform.rewrites.graph.nodes import dtype_of, is_call
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.values.hidden import FIRST, is_given_mask, lowest, makings

#: This far below a line's maximum, a score has a weight of exactly 0. It fits fp16.
_FLOOR = -1e4


def _may_start_hidden(graph: Graph, softmax: fx.Node) -> bool:
    """Whether an input decides what is masked, with -inf or with two numbers that add up to it."""
    nodes = list(makings(graph, softmax.all_input_nodes[0]))
    if any(is_call(node, aten.matmul, aten.bmm) for node in nodes) and any(
        is_given_mask(graph, node) for node in nodes
    ):
        return True
    computed = [node for node in nodes if not graph.is_constant(node)]
    masked = any(dtype_of(node) not in (torch.float32, None) for node in computed)
    # One constant may serve two masks, so each call that reads it counts.
    constants = [one for node in computed for one in node.all_input_nodes if graph.is_constant(one)]
    total = sum(min(lowest(graph, node), 0) for node in (*constants, *computed))
    return masked and total < 1.5 * torch.finfo(torch.float32).min


def _floored(x: Tensor, dim: int, half_to_float: bool) -> Any:
    if not x.dim() or (isinstance(x.shape[dim], int) and x.shape[dim] <= FIRST):
        return NotImplemented
    # LiteRT.js takes -inf for the maximum of a line that starts with it.
    highest = x.clamp(min=torch.finfo(x.dtype).min).amax(dim, keepdim=True)
    return aten._softmax((x - highest).clamp(min=_FLOOR), dim, half_to_float)


def _any_may_start_hidden(graph: Graph) -> bool:
    return any(_may_start_hidden(graph, node) for node in graph.calls(aten._softmax.default))


_WHY = "the GPU gives NaN for a softmax whose first four entries are -inf, as with left padding"

floor_softmax_scores = GraphRewrite(
    "floor_softmax_scores",
    "LiteRT's GPU accelerator gives NaN for a softmax whose first four entries are -inf",
    once("floor_softmax_scores", {aten._softmax.default: _floored}),
    needs=[
        Need(LITERT_GPU, _WHY, when=_any_may_start_hidden),
        Need(LITERT_GPU, _WHY, ["litert.softmax-masked-start", "compare.nonfinite"], when=None),
    ],
    phase=Phase.LAST,
)
