"""Rewrites on valid inputs that a sample seldom has: hidden rows, infinities and large integers."""

import pytest
import torch

from pytest_edgeconform import backends, rewrites
from pytest_edgeconform.rewrites.graph import library
from tests.rewrites.graph.helpers import assert_exact, assert_same, exported

INF = torch.inf
ROWS = torch.tensor([[1.0, 3.0, 2.0], [2.0, 1.0, 0.0]])


def test_an_infinite_maximum_keeps_its_place():
    def model(x):
        return x.argmax(-1) + 1

    program = assert_exact([rewrites.integer_math_as_floats], model, ROWS)
    assert_same(program, model, torch.tensor([[-INF, -INF, -INF], [0, INF, INF]]))


def test_an_infinity_can_be_scattered():
    def model(x, places):
        return x.scatter(1, places, -INF)

    assert_exact([rewrites.explicit_scatters], model, ROWS, torch.tensor([[0, 2], [1, 1]]))


def test_a_cast_to_a_small_integer_still_wraps():
    def model(ids):
        return (ids + 1).to(torch.uint8).float()

    program = assert_exact([rewrites.integer_math_as_floats], model, torch.tensor([1, 2]))
    assert_same(program, model, torch.tensor([300, -5]))


attend = torch.nn.functional.scaled_dot_product_attention
LOWEST, CAUSAL = torch.finfo(torch.float32).min, torch.ones(8, 8).tril().bool()
ATTENTION, FLOOR = "attention_as_products", "floor_softmax_scores"


def padded(x, mask):
    return (x @ x.mT).masked_fill(mask == 0, -INF).softmax(-1)


def twice_masked(x, mask):
    return (torch.where(CAUSAL, x @ x.mT, LOWEST) + (1 - mask) * LOWEST).softmax(-1)


@pytest.mark.parametrize(
    ("model", "dtype", "expected"),
    [
        (padded, torch.int32, {FLOOR}),
        (twice_masked, torch.int32, {FLOOR}),
        (lambda x, mask: (x @ x.mT + (1 - mask) * LOWEST).softmax(-1), torch.int32, set()),
        (lambda x, mask: padded(x, CAUSAL), torch.int32, set()),
        (lambda x, mask: attend(x, x, x, mask), torch.bool, {ATTENTION}),
        (lambda x, mask: attend(x, x, x, mask), torch.float32, {ATTENTION, FLOOR}),
        (lambda x, mask: attend(x, x, x, CAUSAL), torch.bool, set()),
        (lambda x, mask: attend(x, x, x, CAUSAL.triu(-1)), torch.bool, {ATTENTION}),
    ],
)
def test_litert_is_ready_for_any_keys_to_be_hidden(model, dtype, expected):
    inputs = torch.ones(1, 2, 8, 4), torch.ones(1, 1, 1, 8, dtype=dtype)
    graph, backend = rewrites.Graph(exported(model, *inputs)), backends.get("litert-gpu")
    planned = {cure.rewrite.name for cure in library.plan(graph, backend, backend.settings())}
    assert planned & {ATTENTION, FLOOR} == expected


@pytest.mark.parametrize("model", [padded, twice_masked])
def test_a_floor_changes_no_softmax(model):
    x, mask = torch.arange(32.0).reshape(8, 4).sin(), (torch.arange(8) >= 5).int()
    assert_exact([rewrites.floor_softmax_scores], model, x, mask)
