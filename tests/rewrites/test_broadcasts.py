import operator

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform.rewrites import RewriteError, flatten_constant_operand, fold_constants
from tests.rewrites.helpers import Net, assert_exact, exported_calls, noise, rewritten, seeded


def net(combine, *shape):
    def forward(net, x):
        return combine(functional.dropout(net.linear(x), training=False), net.table.exp(), x)

    return Net(forward, linear=nn.Linear(4, 4), table=nn.Parameter(torch.zeros(shape)))


@seeded
@given(
    st.sampled_from([operator.add, operator.sub, operator.mul, operator.truediv]),
    st.sampled_from([(3, 4), (1, 3, 4), (3, 1), (2, 1, 4), (5, 2, 3, 4)]),
    st.integers(1, 2),
    st.booleans(),
)
def test_any_operator_and_broadcast(function, shape, batch, swapped):
    model = net(lambda y, table, x: function(table, y) if swapped else function(y, table), *shape)
    assert_exact(model, noise(batch, 3, 4), flatten_constant_operand)


def test_both_operands_are_one_row_in_the_graph():
    model, x = net(lambda y, table, x: table + y, 1, 3, 4), noise(1, 3, 4)
    ours = assert_exact(model, x, flatten_constant_operand, fold_constants)
    (add,) = (call for call in exported_calls(ours, x) if call.name == "add")
    assert [arg.meta["val"].shape for arg in add.args] == [(1, 12), (1, 12)]


def test_data_and_a_constant_for_each_channel_are_left_alone():
    model = net(lambda y, table, x: (y + x) + y * table, 4)
    with pytest.raises(RewriteError, match="matched nothing"):
        rewritten(model, noise(1, 3, 4), flatten_constant_operand)
