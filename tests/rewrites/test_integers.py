import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from pytest_edgeconform.rewrites import RewriteError, integers_as_floats, wrap_negative_indices
from tests.rewrites.helpers import Net, noise, rewritten, seeded

FORMS = [
    lambda x: x + x.flip(0),
    lambda x: 3 - x,
    lambda x: x * x,
    lambda x: x / 3,
    lambda x: x.clone().sub_(x.flip(0), alpha=2),
    lambda x: x * noise(4),
    lambda x: x.sum(0),
    lambda x: x == 5,
    lambda x: x >= x.flip(0),
    lambda x: torch.cat([x, noise(2)]),
    lambda x: torch.where(noise(4) > 0, x, noise(4)),
    lambda x: x.where(noise(4) > 0, 7),
    lambda x: functional.pad(x, (1, 2), value=9),
]
integers = st.integers(-50, 50) | st.integers(-(2**31), 2**31 - 1) | st.just(2**24 + 1)


@settings(seeded, max_examples=300)
@given(
    st.sampled_from(FORMS),
    st.lists(integers, min_size=4, max_size=4),
    st.sampled_from([torch.int32, torch.int64]),
)
def test_integer_arithmetic_is_exact_or_refused(form, values, dtype):
    x = torch.tensor(values, dtype=dtype)
    try:
        obtained = rewritten(Net(lambda net, x: form(x)), x, integers_as_floats)(x)
    except RewriteError:
        assert max(map(abs, values)) >= 2**12
    else:
        torch.testing.assert_close(obtained, form(x), rtol=0, atol=0)


def test_a_sum_that_cancels_past_the_limit_is_exact_or_refused():
    x = torch.tensor([2**24 - 1] * 501 + [1 - 2**24] * 500)
    with pytest.raises(RewriteError, match="partial result"):
        rewritten(Net(lambda net, x: x.sum()), x, integers_as_floats)


@seeded
@given(st.data(), st.integers(1, 9))
def test_any_index_of_a_vector(data, length):
    index = torch.tensor(data.draw(st.lists(st.integers(-length, length - 1), min_size=1)))
    model = Net(lambda net, index: noise(length)[index])
    assert torch.equal(rewritten(model, index, wrap_negative_indices)(index), model(index))


def test_an_index_out_of_range_is_still_an_error():
    model = Net(lambda net, index: noise(3)[index])
    with pytest.raises(IndexError):
        rewritten(model, torch.tensor([-4]), wrap_negative_indices)
