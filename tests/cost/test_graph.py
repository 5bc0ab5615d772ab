"""The cost of an exported torch graph."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from pytest_edgeconform.formats.cost import Cost
from pytest_edgeconform.rewrites.graph.cost import cost_of
from tests.cost.layers import HEADS, IMAGE, KEYS, TOKENS, counted_by_torch, layers
from tests.executorch_backend.programs import Fn, Table, export, randn


def _einsum(equation, *shapes):
    return lambda *operands: torch.einsum(equation, *operands), *(randn(*s) for s in shapes)


def _grouped_queries(q, k):
    return functional.scaled_dot_product_attention(q, k, k, enable_gqa=True)


def _under_autocast(x):
    with torch.autocast("cpu", enabled=False):
        return x @ x.mT


CASES = layers() | {
    "broadcast matmul": (torch.matmul, randn(3, 1, 4, 5), randn(2, 5, 6)),
    "keywords": (lambda x, w: functional.linear(input=x, weight=w), TOKENS, randn(3, 12)),
    "same padding": (nn.Conv1d(5, 10, 3, padding="same", groups=5), TOKENS),
    "grouped transposed": (nn.ConvTranspose2d(8, 6, 2, stride=2, groups=2), IMAGE),
    "einsum": _einsum("bhqd,bhkd->bhqk", HEADS.shape, KEYS.shape),
    "implicit einsum": _einsum("...ij, ...jk", (3, 2, 4, 5), (2, 5, 6)),
    "outer einsum": _einsum("i,j->ij", (4,), (5,)),
    "summed einsum": _einsum("abc,cd->ad", (2, 3, 4), (4, 5)),
    "chained einsum": _einsum("ab,bc,cd->ad", (20, 3), (3, 9), (9, 2)),
    "tensordot": (lambda a, b: torch.tensordot(a, b, 2), TOKENS, randn(5, 12, 3)),
    "grouped queries": (_grouped_queries, randn(1, 4, 5, 4), KEYS),
    "multi-head": (Fn(lambda mha, x: mha(x, x, x)[0], nn.MultiheadAttention(12, 3)), TOKENS),
    "deep gru": (Fn(lambda gru, x: gru(x)[0], nn.GRU(12, 4, 2, bidirectional=True)), TOKENS),
    "cell": (nn.LSTMCell(12, 4), TOKENS[0]),
    "constants": (Fn(lambda fc, x: x + fc(fc.weight).sum(), nn.Linear(6, 6)), TOKENS),
    "wrapped": (_under_autocast, TOKENS),
    "resize": (nn.Upsample(scale_factor=2, mode="bilinear"), IMAGE),
}


@pytest.mark.parametrize("name", CASES)
def test_a_graph_has_the_multiply_adds_that_torch_counts(name):
    module = Table({name: CASES[name]})
    cost = cost_of(export(module, module.inputs).graph)
    assert cost.unknown == {}
    assert cost.multiply_adds == counted_by_torch(module, module.inputs)


def test_decomposing_a_graph_changes_no_multiply_add():
    module = Table(layers())
    program = export(module, module.inputs).run_decompositions()
    assert cost_of(program.graph).multiply_adds == counted_by_torch(module, module.inputs)


def test_weights_and_views_take_no_memory():
    module = Fn(lambda fc, x: fc(x.view(10, 100)).t().relu(), nn.Linear(100, 30))
    program = export(module, [randn(1000)])
    expected = Cost(multiply_adds=30_000, peak_bytes=4 * (1000 + 300), ops=4)
    assert cost_of(program.graph) == expected
    assert cost_of(program.module().graph) == expected


def test_a_dynamic_size_needs_an_upper_bound():
    def cost(**bound):
        rows = ({0: torch.export.Dim("rows", **bound)},)
        return cost_of(export(nn.Linear(8, 4), [randn(3, 8)], rows).graph)

    assert cost(max=50) == Cost(50 * 32, 4 * 50 * 12, 1)
    assert cost().unknown.keys() == {"multiply_adds", "peak_bytes"}


def test_a_branch_counts_as_its_dearer_side():
    module = Fn(lambda x: torch.cond(x.sum() > 0, lambda x: x @ x, lambda x: x @ x @ x, (x,)))
    assert cost_of(export(module, [randn(4, 4)]).graph).multiply_adds == 2 * 64


def test_a_product_with_no_formula_is_unknown():
    cost = cost_of(export(Fn(torch.linalg.matrix_exp), [randn(4, 4)]).graph)
    assert cost.multiply_adds is None
    assert "linalg_matrix_exp" in cost.unknown["multiply_adds"]
