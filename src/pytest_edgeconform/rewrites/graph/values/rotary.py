"""Writes the complex product of a rotary embedding in real numbers."""

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import EXECUTORCH_CPU, LITERT_GPU, WEBGPU
from pytest_edgeconform.rewrites.graph.normal import aten


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """``x`` is a complex constant, or has pairs of real numbers along its last axis."""
    return (x.real, x.imag) if x.is_complex() else (x[..., 0], x[..., 1])


def _product(left: Tensor, right: Tensor) -> Tensor:
    (a, b), (c, d) = _parts(left), _parts(right)
    return torch.stack([a * c - b * d, a * d + b * c], -1)


def _in_reals(graph: Graph) -> int:
    def factor(node: object) -> object:
        if not isinstance(node, fx.Node) or not node.meta["val"].is_complex():
            return None
        if node.target is aten.view_as_complex.default:
            return node.args[0]
        return node if graph.is_constant(node) else None

    count = 0
    for node in graph.calls(aten.view_as_real.default):
        product = node.all_input_nodes[0]
        varies = product.target is aten.mul.Tensor and not graph.is_constant(node)
        if varies and all(factors := [factor(each) for each in product.args]):
            graph.substitute(node, graph.emit(node, _product, *factors))
            count += 1
    return count


rotate_in_reals = GraphRewrite(
    "rotate_in_reals",
    "edge runtimes do not multiply complex numbers",
    _in_reals,
    needs=[Need((*WEBGPU, *LITERT_GPU, *EXECUTORCH_CPU), "the runtime has no complex numbers")],
    phase=Phase.EXPAND,
)
