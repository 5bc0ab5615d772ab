import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform.rewrites import RewriteError, centre_group_norm, shift_softmax, signed_pow
from tests.rewrites.helpers import Net, assert_exact, noise, rewritten, seeded

numbers = st.integers(-5, 5).map(float) | st.integers(-40, 40).map(lambda n: n / 8)


@settings(seeded, max_examples=150)
@given(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=8))
def test_any_power(pairs):
    x, model = torch.tensor(pairs).T, Net(lambda net, x: x[0] ** x[1])
    torch.testing.assert_close(rewritten(model, x, signed_pow)(x), model(x), equal_nan=True)


def test_a_power_of_infinity_is_refused():
    with pytest.raises(RewriteError, match="infinite"):
        rewritten(Net(lambda net, x: x.pow(x)), torch.tensor([torch.inf]), signed_pow)


@seeded
@given(
    st.sampled_from([torch.softmax, functional.softmax, functional.log_softmax]),
    st.integers(-3, 2),
    st.sampled_from([0, -1e4, torch.finfo().min]),
)
def test_softmax_over_any_dimension(function, dim, mask):
    assert_exact(Net(lambda net, x: function(x, dim)), noise(2, 3, 4) + mask, shift_softmax)


@seeded
@given(st.integers(1, 3), st.lists(st.integers(2, 4), min_size=1, max_size=3), st.booleans())
def test_group_norm_of_any_shape(groups, sides, affine):
    model = nn.GroupNorm(groups, 2 * groups, affine=affine)
    assert_exact(model, noise(2, 2 * groups, *sides) + 3, centre_group_norm)
