from functools import partial

import pytest
import torch
from torch import nn

from pytest_edgeconform import rewrites
from tests.rewrites.graph.layers.helpers import assert_replaced
from tests.rewrites.helpers import noise

# Export copies each layer's list of weights, and torch warns of that and of projections.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    "kind", [nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu"), partial(nn.LSTM, proj_size=3)]
)
@pytest.mark.parametrize(
    "options", [{"bias": False}, {"num_layers": 2, "bidirectional": True, "batch_first": True}]
)
def test_unroll_recurrence(kind, options):
    torch.manual_seed(0)
    ops = "gru lstm rnn_relu rnn_tanh"
    assert_replaced(rewrites.unroll_recurrence, ops, kind(4, 5, **options).eval(), noise(2, 3, 4))
