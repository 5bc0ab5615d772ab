"""Writes the routing of a mixture of experts with shapes that no input decides."""

from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import CPUS, GPUS
from pytest_edgeconform.rewrites.graph.nodes import is_fixed
from pytest_edgeconform.rewrites.graph.values import whole


def _histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    if min == max:
        return NotImplemented
    # The edges are scaled, since a GPU's division may put a value in the bin below.
    places = (x.reshape(1, -1, 1).float() - float(min)) * float(bins)
    past = places - whole.counting(bins, 3) * (max - min)
    within = (past >= 0.0).float() * (places <= float(bins * (max - min))).float()
    from_here = within.transpose(1, 2).sum(-1)
    from_next = torch.cat([from_here[:, 1:], torch.zeros(1, 1)], 1)
    return (from_here - from_next).reshape(bins).to(x.dtype)


def _grouped_product(
    x: Tensor, weights: Tensor, offs: Tensor | None = None, *others: Any, **options: Any
) -> Any:
    """Rows up to ``offs[0]`` go to the first expert, the next up to ``offs[1]``, and so on."""
    plain = all(other is None for other in (*others, *options.values()))
    if not plain or offs is None or (x.dim(), weights.dim()) != (2, 3) or not is_fixed(*x.shape):
        return NotImplemented
    (rows, width), experts = x.shape, len(weights)
    ended = whole.positive(offs.float().reshape(1, experts, 1) - whole.counting(rows, 3))
    chosen = (ended - torch.cat([torch.zeros(1, 1, rows), ended[:, :-1]], 1)).transpose(1, 2)
    spread = x.reshape(1, rows, 1, width) * chosen.unsqueeze(-1).to(x.dtype)
    product = spread.reshape(1, rows, experts * width) @ weights.reshape(experts * width, -1)
    return product.reshape(rows, -1)


#: By name, since the last is there only once transformers has registered it.
_FORMS: dict[str, Any] = {
    "aten.histc.default": _histogram,
    "aten._grouped_mm.default": _grouped_product,
    "transformers.grouped_mm_fallback.default": _grouped_product,
}


def _densify(graph: Graph) -> int:
    calls = (node for node in graph.calls() if str(node.target) in _FORMS)
    return sum(graph.replace(node, _FORMS[str(node.target)]) for node in calls)


dense_experts = GraphRewrite(
    "dense_experts",
    "no edge runtime has the grouped product of a mixture of experts",
    _densify,
    needs=[Need((*GPUS, *CPUS), "the runtime has no grouped product, so every expert runs")],
    phase=Phase.EXPAND,
)
