import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform import rewrites
from tests.rewrites.graph.helpers import assert_exact, calls, exported, few, op_names
from tests.rewrites.graph.layers.helpers import assert_replaced, planned, top_rank
from tests.rewrites.helpers import noise

SHAPE = 2, 3, 2, 4, 5


def assert_lowered(function, *shapes):
    def model(*inputs):
        return function(*map(torch.reshape, inputs, shapes, strict=True)).flatten().tanh()

    inputs = [noise(math.prod(shape)) + index for index, shape in enumerate(shapes)]
    assert top_rank(assert_exact([rewrites.lower_rank], model, *inputs)) <= 4


@settings(few, max_examples=7)
@given(st.data(), st.lists(st.integers(1, 3), min_size=5, max_size=8))
def test_any_permutation(data, shape):
    order = data.draw(st.permutations(range(len(shape))))
    assert_lowered(lambda x: x.permute(order), shape)


@settings(few, max_examples=7)
@given(st.lists(st.sampled_from([(2, 2), (1, 3), (2, 1), (1, 1)]), min_size=5, max_size=7))
def test_any_broadcast(sizes):
    assert_lowered(torch.sub, *zip(*sizes, strict=True))


def test_a_broadcast_that_alternates_on_every_axis():
    assert_lowered(lambda x, y: torch.where(x > 0, x, y), (2, 1, 3, 1, 2, 1), (1, 2, 1, 3, 1, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, 1] + x[:, -1] * x[:, :, 1:, ::2].sum(),
        lambda x: torch.cat(x.split([1, 3], 3)[::-1], 3).flip(0, 4),
        lambda x: torch.stack(x.unbind(2), -1).softmax(1).cumsum(2),
        lambda x: x.mean((0, 3)) + x.amax((0, 3)) * x.argmax(2).sum(),
        lambda x: x.repeat(1, 2, 1, 1, 3).max(1)[0] - x.min(),
        lambda x: x[:, :, :1, None].expand(-1, -1, 3, 2, -1, -1).sigmoid(),
        lambda x: functional.pad(x, (1, -1, 0, 0, 2, 0), value=3.0),
        lambda x: x @ x[:1, :, :1].mT,
        lambda x: functional.scaled_dot_product_attention(x, x + 1, x * 2, x[0, :, :1, :, :4]),
        nn.Sequential(nn.LayerNorm(5), nn.Linear(5, 3), nn.Hardswish()).requires_grad_(False),
    ],
)
def test_each_kind_of_op(function):
    assert_lowered(function, SHAPE)


def test_webgpu_needs_it_only_for_ops_that_its_partitioner_limits():
    def windows(x):
        return x.reshape(SHAPE).transpose(1, 2).flatten()

    assert planned("litert-gpu", windows, noise(240)) == ["lower_rank"]
    assert planned("webgpu", windows, noise(240)) == []
    assert planned("webgpu", lambda x: x.reshape(SHAPE).tanh(), noise(240)) == ["lower_rank"]


def test_litert_folds_the_rank_5_of_multihead_attention_itself():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    assert "lower_rank" not in planned("litert-gpu", layer, noise(1, 3, 8))


@few
@given(st.lists(st.integers(1, 20), min_size=3, max_size=3))
def test_expand_by_cat(counts):
    def model(x):
        return x.expand(counts[0] + 1, -1, counts[1]).repeat(2, 1, counts[2], 1)

    assert_replaced(rewrites.expand_by_cat, "expand repeat", model, noise(3, 1))


def test_an_expand_that_arithmetic_absorbs_is_left():
    assert planned("litert-gpu", lambda x: x + x[:1].expand(3, 4), noise(3, 4)) == []


def test_spell_out_expand():
    def model(x):
        return x.expand(2, -1, 4)

    (node,) = calls(assert_exact([rewrites.spell_out_expand], model, noise(3, 1)))
    assert node.args[1] == [2, 3, 4]
    assert planned("webgpu", model, noise(3, 1), version="1.5") == ["spell_out_expand"]
    assert planned("webgpu", model, noise(3, 1), version="1.7") == []


def test_raise_rank():
    weight = noise(3, 4)
    program = assert_exact(
        [rewrites.raise_rank], lambda x: functional.linear(x - x.mean(), weight), noise(4)
    )
    for node in calls(program):
        if node.target.__name__.startswith(("sub", "linear")):
            assert all(one.meta["val"].dim() for one in node.all_input_nodes)
    assert "unsqueeze" in op_names(program)


@settings(few, max_examples=7)
@given(st.lists(st.sampled_from([(2, 2), (1, 3), (2, 1)]), max_size=3), st.booleans())
def test_regroup_matmul(batches, constant):
    left = noise(2, *(pair[0] for pair in batches), 3, 4)
    right = noise(1, *(pair[1] for pair in batches), 4, 5)
    model, inputs = (left.matmul, [right]) if constant else (torch.matmul, [left, right])
    assert_replaced(rewrites.regroup_matmul, "matmul expand", model, *inputs)


@pytest.mark.parametrize(
    "function",
    [
        lambda w, x: w[0] @ x,
        lambda w, x: torch.addmm(x, w, x, beta=2, alpha=3),
        lambda w, x: functional.linear(w, x, x[0]),
    ],
)
def test_a_constant_goes_to_the_right(function):
    weight = noise(4, 4) * 2
    program = assert_exact([rewrites.regroup_matmul], lambda x: function(weight, x), noise(4, 4))
    (product,) = (node for node in calls(program) if "linear" in node.name)
    assert product.args[0].op == "call_function"


def test_a_product_with_one_computed_matrix_is_not_folded_back_into_a_batch():
    def model(x, y):
        return torch.einsum("bhwc,bcq->bhwq", x, y), x @ y[0]

    inputs = noise(1, 4, 6, 5), noise(1, 5, 3)
    assert op_names(assert_exact([rewrites.regroup_matmul], model, *inputs)).count("neg") == 2
    assert planned("litert-gpu", lambda x, y: x[:, 0] @ y, *inputs) == []


def test_a_dynamic_size_is_left_dynamic():
    table = noise(9, 4)
    shapes = (({0: torch.export.Dim("n", max=9)},),)
    program = exported(lambda x: x + table[: x.shape[0]], noise(3, 4), dynamic_shapes=shapes)
    graph = rewrites.Graph(program)
    assert not rewrites.split_large_moves.edit(graph)
    assert graph.inputs[0].meta["val"].shape[0].node.expr.is_Symbol
