import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from transformers import BertConfig, BertModel

from pytest_edgeconform.rewrites import RewriteError, broadcast_padding_mask, explicit_attention
from tests.rewrites.helpers import (
    Net,
    assert_exact,
    error,
    exported_calls,
    max_rank,
    noise,
    op_names,
    rewritten,
    seeded,
)


def attention(keys=3, groups=1, **options):
    def forward(net, query):
        *batch, heads, _, size = query.shape
        key, value = noise(2, *batch, heads // groups, keys, size)
        return functional.scaled_dot_product_attention(
            query, key, value, enable_gqa=groups > 1, **options
        )

    return Net(forward)


@seeded
@given(
    st.data(),
    st.sampled_from(["none", "causal", "bool", "float"]),
    st.sampled_from([None, 0.3]),
    st.sampled_from([1, 2]),
)
def test_attention_with_any_mask(data, kind, scale, groups):
    batch, queries, keys = (data.draw(st.integers(1, 4)) for _ in range(3))
    shape = [data.draw(st.sampled_from([1, size])) for size in (batch, 4, queries, keys)]
    values = noise(*shape[data.draw(st.integers(0, 2)) :])
    mask = {"bool": values > 0, "float": values}.get(kind)
    model = attention(keys, groups, attn_mask=mask, is_causal=kind == "causal", scale=scale)
    assert_exact(model, noise(batch, 4, queries, 5), explicit_attention)


def test_a_query_that_sees_no_key_gives_zeros_with_no_test_for_nan():
    x, mask = noise(1, 4, 2, 5), torch.tensor([[True, False, True], [False] * 3])
    ours = assert_exact(attention(groups=2, attn_mask=mask), x, explicit_attention)
    assert not ours(x)[:, :, 1].any()
    assert not {"scaled_dot_product_attention", "where"} & set(op_names(exported_calls(ours, x)))


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"dropout_p": 0.1}, "dropout"),
        ({"attn_mask": torch.full((2, 3), -torch.inf)}, "hides every key"),
        ({"attn_mask": torch.ones(2, 3, dtype=torch.bool), "scale": 1e5}, "too large"),
    ],
)
def test_attention_that_cannot_be_written_out_is_refused(options, why):
    with pytest.raises(RewriteError, match=why):
        rewritten(attention(**options), noise(1, 2, 2, 5), explicit_attention)


def encoder(**options):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    bert = BertModel(BertConfig(vocab_size=9, num_hidden_layers=1, **sizes, **options))
    return Net(lambda net, mask: net.bert(torch.arange(6).expand(2, 6), mask)[0], bert=bert)


@pytest.fixture(scope="module")
def encoders():
    model, mask = encoder(), torch.ones(2, 6, dtype=torch.int64)
    return model, assert_exact(model, mask, broadcast_padding_mask, explicit_attention)


@seeded
@given(bits=st.lists(st.integers(-1, 2), min_size=12, max_size=12))
def test_any_padding_mask(encoders, bits):
    model, ours = encoders
    assert error(ours, model, torch.tensor(bits).reshape(2, 6)) < 2e-5


def test_the_mask_needs_no_gather_or_logic(encoders):
    calls = exported_calls(encoders[1], torch.tensor([[1] * 6, [1, 1, 0, 0, 0, 0]]))
    assert not {"index", "__and__"} & set(op_names(calls))
    assert max_rank([call for call in calls if "val" in call.meta]) == 4


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"is_decoder": True}, "causal"),
        ({"attn_implementation": "eager"}, "SDPA"),
        ({"sliding_window": 2}, "sliding window"),
    ],
)
def test_a_model_whose_mask_is_more_than_padding_is_refused(options, why):
    with pytest.raises(RewriteError, match=why):
        broadcast_padding_mask.apply(encoder(**options))
