import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform import rewrites
from tests.rewrites.helpers import Net, assert_exact, noise, randomised, seeded
from tests.rewrites.lowered import faults

WITH_DIM = [
    lambda x, dim: torch.cat([x, x * 2], dim),
    lambda x, dim: torch.concat([x, x * 2], dim=dim),
    lambda x, dim: x.softmax(dim),
    lambda x, dim: torch.softmax(x, dim, torch.float64),
    lambda x, dim: functional.log_softmax(x, dim),
    lambda x, dim: x.split([1, 2], dim)[1],
    lambda x, dim: x.split(split_size=2, dim=dim)[1],
    lambda x, dim: torch.split(x, 2)[1],
    lambda x, dim: x.chunk(2, dim)[0],
]


@seeded
@given(st.sampled_from(WITH_DIM), st.integers(0, 2))
def test_any_dimension(form, dim):
    model = Net(lambda net, x: form(x, dim))
    assert_exact(model, noise(3, 3, 3), rewrites.count_dims_from_the_end)


@seeded
@given(st.sampled_from([nn.ReLU(), nn.ReLU(inplace=True), torch.relu_]), st.booleans())
def test_any_relu(relu, transposed):
    def forward(net, x):
        convolved = net.conv(x)
        return relu(convolved) + convolved

    model = Net(forward, conv=(nn.ConvTranspose2d if transposed else nn.Conv1d)(2, 3, 2))
    assert_exact(model, noise(2, 2, 5), rewrites.unfuse_relu)


@seeded
@given(st.sampled_from([0, 1, -2.5]), st.sampled_from([0, 0.5, 3]))
def test_any_factors(beta, alpha):
    model = Net(lambda net, x: torch.addmm(x[0], x, x.T, beta=beta, alpha=alpha))
    assert_exact(model, noise(3, 3), rewrites.expand_addmm)


@seeded
@given(st.integers(1, 4), st.sampled_from([nn.Buffer, torch.detach]))
def test_any_view(start, kind):
    model = Net(lambda net, x: x * net.table, table=kind(noise(8, 4)[start : start + 2]))
    assert assert_exact(model, noise(2, 4), rewrites.copy_weight_views).table.storage_offset() == 0


CASES = {
    "count_dims_from_the_end": Net(lambda net, x: torch.cat([x.clamp(0.0, 1.0), x], 1)),
    "unfuse_relu": Net(lambda net, x: net.conv(x[None]).relu(), conv=nn.Conv1d(4, 4, 3)),
    "expand_addmm": Net(
        lambda net, x: torch.addmm(net.l.bias, x, net.l.weight.t(), beta=2.0, alpha=3.0),
        l=nn.Linear(4, 4),
    ),
    "copy_weight_views": Net(lambda net, x: x * net.table, table=nn.Buffer(noise(8, 4)[4:])),
}


@pytest.mark.parametrize("name", CASES)
def test_the_file_is_faulty_without_it_and_sound_with_it(name):
    model, x = randomised(CASES[name]), noise(4, 4)
    assert faults(model, x)
    assert faults(model, x, getattr(rewrites, name)) == []
