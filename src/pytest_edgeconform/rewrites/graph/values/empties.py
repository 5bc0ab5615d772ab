"""Leaves tensors with no elements out of concatenations, such as a cache that starts empty."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import EXECUTORCH_CPU, WEBGPU
from pytest_edgeconform.rewrites.graph.normal import aten

_WHY = "ExecuTorch cannot load a file whose only constants outside a delegate are empty"


def _is_empty(value: Any) -> bool:
    return any(isinstance(size, int) and not size for size in getattr(value, "shape", ()))


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    kept = [x for x in tensors if not _is_empty(x)]
    if len(kept) in (0, len(tensors)) or len({x.dtype for x in tensors}) > 1:
        return NotImplemented
    return torch.cat(kept, dim) if len(kept) > 1 else kept[0]


def _drop(graph: Graph) -> int:
    return sum(graph.replace(node, _cat) for node in graph.calls(aten.cat.default))


def _holds_one(graph: Graph) -> bool:
    held: list[fx.Node] = list(graph.fx.find_nodes(op="placeholder"))
    return any(_is_empty(node.meta.get("val")) for node in held)


drop_empty_tensors = GraphRewrite(
    "drop_empty_tensors",
    _WHY,
    _drop,
    needs=[
        Need(WEBGPU, _WHY, ["webgpu.empty-tensor", "executorch.load"], _holds_one),
        Need(
            EXECUTORCH_CPU,
            _WHY,
            ["executorch.load"],
            # A table is a constant outside any delegate.
            lambda graph: _holds_one(graph) and not any(graph.calls(aten.embedding)),
        ),
    ],
    phase=Phase.EXPAND,
)
