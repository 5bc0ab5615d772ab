import numpy as np
import pytest
from hypothesis import given, settings

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.fuzz import assert_padding_invariant, pad_tokens, prompts, token_sequences

TABLE = np.random.default_rng(0).standard_normal((10, 4), np.float32)
SEQUENCES = token_sequences(6, range(1, 10))


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    monkeypatch.setenv("CI", "true")


def unpadded(ids):
    return {"pooled": TABLE[ids].sum(0)}


def test_masked_padding_passes_on_a_hundred_prompts():
    seen = []

    def padded(ids):
        seen.append(ids)
        tokens, mask = pad_tokens(ids, 6)
        return {"pooled": TABLE[tokens[mask == 1]].sum(0)}

    assert_padding_invariant(SEQUENCES, padded, unpadded)
    assert len(seen) >= 100
    assert {len(ids) for ids in seen} == set(range(1, 7))


def test_unmasked_padding_shrinks_to_the_smallest_prompt():
    with pytest.raises(AssertionError, match=r"smallest failing prompt: \[1\]"):
        assert_padding_invariant(
            SEQUENCES, lambda ids: unpadded(pad_tokens(ids, 6)[0][0]), unpadded
        )


def test_outputs_that_never_vary_prove_nothing():
    def dead(_):
        return {"pooled": np.zeros(4, np.float32)}

    with pytest.raises(AssertionError, match="proves nothing"):
        assert_padding_invariant(SEQUENCES, dead, dead, examples=5)


@settings(derandomize=True, database=None, deadline=None)
@given(prompts(max_points=4))
def test_a_prompt_fits_and_lies_on_its_image(prompt):
    assert 1 <= len(prompt.points) + 2 * bool(prompt.box) <= 4
    assert all(0 <= x <= prompt.width and 0 <= y <= prompt.height for x, y, _ in prompt.points)


@pytest.mark.parametrize("ids", [[], [1, 2, 3]])
def test_an_empty_or_long_sequence_is_refused(ids):
    with pytest.raises(UsageError, match="1 to 2 tokens"):
        pad_tokens(ids, 2)
