"""Each fp16 rewrite computes what it replaces, and leaves alone what it would get wrong."""

import math
from functools import partial

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform import rewrites
from pytest_edgeconform.rewrites.base import Unmatched
from pytest_edgeconform.rewrites.graph.cost import cost_of
from tests.rewrites.graph.fp16.models import (
    ATTENDED,
    MASKED,
    RootMeanSquare,
    Stream,
    attend,
    masked,
    randn,
    seeded,
)
from tests.rewrites.graph.helpers import assert_exact, calls, exported, few, op_names

aten = torch.ops.aten
LOWEST = torch.finfo(torch.float32).min


def assert_unmatched(rewrite, model, *inputs):
    with pytest.raises(Unmatched):
        rewrites.rewrite_program(exported(model, *inputs), [rewrite])


@few
@given(terms=st.integers(17, 90), bias=st.booleans())
@example(terms=64, bias=True)
def test_a_split_linear_has_short_sums_and_no_more_products(terms, bias):
    model, x = seeded(lambda: nn.Linear(terms, 5, bias=bias)), randn(2, 3, terms)
    program = assert_exact([rewrites.split_sums_finely], model, x)
    products = aten.linear.default, aten.matmul.default
    pieces = [node for node in calls(program) if node.target in products]
    assert max(node.args[0].meta["val"].shape[-1] for node in pieces) <= 16
    assert cost_of(program.graph).multiply_adds == 2 * 3 * 5 * terms


@pytest.mark.parametrize(
    ("product", "shapes"),
    [
        (torch.matmul, [(2, 1, 3, 300), (4, 300, 5)]),
        (torch.matmul, [(300,), (300, 2)]),
        (torch.matmul, [(2, 300), (300,)]),
        (torch.addmm, [(5,), (3, 300), (300, 5)]),
    ],
)
def test_products_of_two_inputs_are_split(product, shapes):
    program = assert_exact([rewrites.split_long_sums], product, *(randn(*s) for s in shapes))
    assert op_names(program).count("matmul") == 3


@few
@given(
    rank=st.sampled_from([2, 1]),
    channels=st.sampled_from([3, 10]),
    stride=st.integers(1, 3),
    padding=st.integers(0, 3),
    dilation=st.integers(1, 2),
)
def test_a_convolution_is_split_by_channels_and_then_by_the_kernel(
    rank, channels, stride, padding, dilation
):
    kind = nn.Conv2d if rank == 2 else nn.Conv1d
    model = seeded(lambda: kind(channels, 4, 9, stride, padding, dilation))
    program = assert_exact([rewrites.split_sums_finely], model, randn(2, channels, *[19] * rank))
    assert op_names(program).count("convolution") > 1


@few
@given(
    kernel=st.tuples(st.integers(2, 7), st.integers(2, 7)),
    stride=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    padding=st.tuples(st.integers(0, 3), st.integers(0, 3)),
)
def test_a_convolution_of_differences_is_the_same_work(kernel, stride, padding):
    model, x = seeded(lambda: nn.Conv2d(3, 8, kernel, stride, padding)), randn(2, 3, 15, 18)
    program = assert_exact([rewrites.convolve_differences], model, x)
    assert cost_of(program.graph).multiply_adds == cost_of(exported(model, x).graph).multiply_adds


def test_many_pieces_are_made_by_one_product_of_rank_4():
    sides = randn(2, 3, 5, 96), randn(2, 3, 96, 7)
    program = assert_exact([rewrites.split_sums_finely], torch.matmul, *sides)
    assert op_names(program).count("matmul") == 1
    assert max(node.meta["val"].dim() for node in calls(program)) == 4


def test_only_a_convolution_of_an_image_takes_differences():
    assert_unmatched(rewrites.convolve_differences, nn.Conv2d(8, 4, 3), randn(1, 8, 5, 5))


def test_a_split_keeps_to_its_modules():
    model = seeded(lambda: nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 4)))
    program = assert_exact([rewrites.split_long_sums.within("function.1")], model, randn(1, 256))
    assert op_names(program).count("linear") == 3


def test_short_sums_and_grouped_convolutions_are_left():
    assert_unmatched(rewrites.split_long_sums, nn.Linear(128, 4), randn(1, 128))
    assert_unmatched(rewrites.split_sums_finely, nn.Conv2d(16, 4, 3, groups=2), randn(1, 16, 5, 5))


@pytest.mark.parametrize(
    ("between", "centred"),
    [
        (lambda scores: scores / 4 + randn(32, 32), 2),
        (lambda scores: (scores / 8).masked_fill(randn(32, 32) > 1, LOWEST), 2),
        # After each of these, a shift of a row changes the weights. The values are centred alone.
        (lambda scores: (scores / 50).tanh(), 1),
        (lambda scores: scores * randn(32) / 8, 1),
        (lambda scores: (scores / 8).masked_fill(randn(32, 32) > 1, 0), 1),
        (lambda scores: scores.mT / 8, 1),
    ],
)
def test_keys_are_centred_only_where_softmax_ignores_it(between, centred):
    def model(queries, keys, values):
        return between(queries @ keys.mT).softmax(-1) @ values

    inputs = (randn(1, 2, 32, 64, seed=seed) + 0.5 for seed in range(3))
    assert (
        op_names(assert_exact([rewrites.centre_attention], model, *inputs)).count("sum") == centred
    )


def test_scores_that_are_returned_and_weights_that_do_not_add_up_are_left():
    def model(queries, keys, values):
        scores = queries @ keys.mT
        return scores.softmax(-2) @ values, scores.softmax(-1), scores

    assert_unmatched(rewrites.centre_attention, model, *ATTENDED)


def test_attention_is_centred_once_though_its_sums_are_split():
    inputs = (randn(1, 2, 32, 32, seed=seed) for seed in range(3))
    program = assert_exact([rewrites.split_sums_finely, rewrites.centre_attention], attend, *inputs)
    assert op_names(program).count("sum") <= 2


@pytest.mark.parametrize(
    "model",
    [
        masked,
        lambda scores, mask: scores.masked_fill(mask == 0, LOWEST).softmax(-1),
        lambda scores, mask: (scores - (1 - mask) * 1e9).softmax(-1),
        lambda scores, mask: (scores + torch.where(mask > 0, 0, LOWEST) + randn(8, 8)).softmax(-1),
    ],
)
def test_a_small_mask_is_exact_even_in_a_row_that_is_all_masked(model):
    program = assert_exact([rewrites.shrink_masks], model, *MASKED)
    numbers = [x for node in calls(program) for x in node.args if isinstance(x, float)]
    numbers += [float(x.abs().max()) for x in program.state_dict.values() if x.is_floating_point()]
    assert max(map(abs, numbers)) == 30_000


@pytest.mark.parametrize("before", [[], [rewrites.attention_as_products]])
def test_the_mask_of_fused_attention_is_shrunk_unless_it_is_infinite(before):
    def model(x, mask, hidden=LOWEST):
        bias = torch.where(mask > 0, 0, hidden)
        return functional.scaled_dot_product_attention(x, x, x, bias, scale=0.2)

    assert_exact([*before, rewrites.shrink_masks], model, *MASKED)
    with pytest.raises(Unmatched, match="shrink_masks"):
        assert_exact([*before, rewrites.shrink_masks], partial(model, hidden=-math.inf), *MASKED)


def test_a_huge_constant_that_is_no_mask_of_a_softmax_is_left():
    def returned(scores, mask):
        hidden = scores + (1 - mask) * LOWEST
        return hidden.softmax(-1), hidden

    assert_unmatched(rewrites.shrink_masks, returned, *MASKED)
    assert_unmatched(rewrites.shrink_masks, lambda x: (x * 1e-5 * 1e5).softmax(-1), MASKED[0])


def channels_first(x):
    centred = x - x.mean(1, keepdim=True)
    return centred / torch.sqrt((centred * centred).mean(1, keepdim=True) + 1e-6)


@pytest.mark.parametrize(
    "norm",
    [
        lambda x: functional.layer_norm(x, (4, 6), randn(4, 6), randn(4, 6)),
        lambda x: functional.rms_norm(x, (6,), randn(6), 1e-6),
        lambda x: functional.group_norm(x, 2, randn(8), randn(8)),
        RootMeanSquare(),
        channels_first,
    ],
)
def test_a_shrunk_norm_is_exact_for_small_and_large_rows(norm):
    x = randn(3, 8, 4, 6) * torch.tensor([1e-3, 1, 1e4]).reshape(3, 1, 1, 1)
    assert "amax" in op_names(assert_exact([rewrites.shrink_norms], norm, x))


@few
@given(gain=st.sampled_from([1e-3, 1, 1e5]), fused=st.booleans(), returned=st.booleans())
def test_a_shrunk_stream_is_exact_for_all_its_readers(gain, fused, returned):
    model = seeded(lambda: Stream(gain, (lambda: nn.LayerNorm(32)) if fused else RootMeanSquare))

    def run(x):
        stream = x + model.blocks[0](x)
        return model(stream), stream if returned else x * 2

    assert_exact([rewrites.shrink_residual_stream], run, randn(1, 4, 32) * 0.01)


def test_a_norm_that_reads_no_sum_has_no_stream():
    assert_unmatched(rewrites.shrink_residual_stream, nn.LayerNorm(8), randn(2, 8))
