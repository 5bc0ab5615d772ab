"""Gives each output an op of its own, where it is a constant, an input or another output."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU, WEBGPU
from pytest_edgeconform.rewrites.graph.nodes import dtype_of, keeps_order
from pytest_edgeconform.rewrites.graph.normal import COPIES, aten
from pytest_edgeconform.rewrites.graph.tensors import anew, as_type
from pytest_edgeconform.rewrites.graph.values.stand_ins import source_of

#: A converter drops these where they keep the shape.
_IDLE = COPIES | {aten.reshape.default, aten.expand.default, aten.slice.Tensor}


def _origin(node: fx.Node) -> fx.Node:
    """The node that has the same value, once a converter has dropped the ops that do nothing."""
    found = node
    while node.target in _IDLE or keeps_order(node) or source_of(node) is not node:
        node = node.all_input_nodes[0]
        if node.meta["val"].numel() != found.meta["val"].numel():
            break
        if node.meta["val"].shape == found.meta["val"].shape:
            found = node
    return found


def _borrowed(graph: Graph) -> Iterator[tuple[int, fx.Node]]:
    """The position of each output that no op of its own makes, with its origin."""
    seen = set(graph.inputs)
    results: Any = graph.output.args[0]
    for position, node in enumerate(results):
        if dtype_of(node) and node.meta["val"].numel():
            if (origin := _origin(node)) in seen or graph.is_constant(node):
                yield position, origin
            seen.add(origin)


def _tied(constant: Tensor, dtype: torch.dtype, data: Tensor) -> Tensor:
    """The constant plus a zero that is computed from ``data``."""
    first = data.reshape(1, 1, 1, -1)[..., :1].float()
    total = constant.float().reshape(1, 1, 1, -1) + first.abs().neg().relu()
    return as_type(total.reshape(constant.shape), dtype)


def _separate(graph: Graph) -> int:
    results, latest = list(graph.output.args[0]), dict[fx.Node, fx.Node]()  # type: ignore[arg-type]
    borrowed = list(_borrowed(graph))
    data = min(graph.inputs, key=lambda node: dtype_of(node) == torch.int64, default=None)
    if data is None:
        return 0
    for position, origin in borrowed:
        dtype = dtype_of(results[position])
        if graph.is_constant(origin) and origin not in latest:
            new = graph.emit(graph.output, _tied, origin, dtype, data)
        else:
            # From the last copy, since a converter would merge equal ones.
            new = graph.emit(graph.output, anew, latest.get(origin, origin), dtype)
        results[position] = latest[origin] = new
    graph.output.args = (tuple(results),)
    return len(borrowed)


def _returns_a_constant(graph: Graph) -> bool:
    return any(graph.is_constant(origin) for _, origin in _borrowed(graph))


separate_outputs = GraphRewrite(
    "separate_outputs",
    "GPU runtimes do not fill an output that is a constant, an input or another output",
    _separate,
    needs=[
        Need(
            LITERT_GPU,
            "the GPU does not fill an output that is a constant, an input or another output",
            ["litert.lost-output"],
        ),
        Need(
            WEBGPU,
            "the runtime keeps no buffer for an output that is a constant",
            ["webgpu.constant-output", "webgpu.io-count"],
            _returns_a_constant,
        ),
    ],
    phase=Phase.FORMS,
)
