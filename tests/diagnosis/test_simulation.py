"""The simulation of fp16: its sums, its floor, and its ranking of the layers."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from pytest_edgeconform.diagnosis.fp16 import products
from pytest_edgeconform.diagnosis.fp16.ranking import LIMIT, Ranking
from tests.rewrites.graph.fp16.models import Cancelling, randn, seeded


def ranking_of(model, *inputs):
    return Ranking(torch.export.export(model, inputs), inputs)


def whole(*shape):
    """Numbers whose products and sums fp16 holds exactly."""
    return randn(*shape).round()


def test_a_running_sum_stops_growing():
    assert products.product(torch.ones(1, 1, 3000), torch.ones(1, 3000, 1)).item() == 2048


@pytest.mark.parametrize("shape", [(3, 5, 7, 2), (1, 400, 3, 500), (70, 40, 3, 50)])
def test_every_tile_of_a_product_is_computed(shape):
    batch, rows, terms, columns = shape
    left, right = whole(batch, rows, terms), whole(batch, terms, columns)
    assert torch.equal(products.product(left, right), left @ right)


@pytest.mark.parametrize(
    ("convolve", "sizes", "kernel", "options"),
    [
        (functional.conv1d, [9], [3], ([2], [1], [2], 1)),
        (functional.conv2d, [9, 8], [3, 2], ([1, 2], [2, 0], [2, 1], 2)),
        (functional.conv3d, [4, 5, 6], [2, 2, 2], ([1], [1], [1], 4)),
    ],
)
def test_a_convolution_has_the_right_terms(convolve, sizes, kernel, options):
    x, weight = whole(2, 4, *sizes), whole(8, 4 // options[-1], *kernel)
    expected = convolve(x, weight, None, *options).flatten(2)
    assert torch.equal(products.convolution(x, weight, *options), expected)


def test_a_long_sum_is_ranked_first_and_is_no_part_of_the_floor():
    ranking = ranking_of(seeded(Cancelling), randn(1, 64, 16))
    assert ranking.floor < LIMIT / 2 < LIMIT < ranking.error
    floor, layers = ranking.findings()
    assert "under the default limit" in floor.message
    assert "  wide: 100%, mostly by running sums of 1024 terms" in layers.message


def test_a_layer_counts_by_what_reaches_the_output():
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.faint, self.loud = nn.Linear(1024, 8), nn.Linear(64, 8)

        def forward(self, x):
            return self.faint(x) / 100 + self.loud(x[:, :64])

    assert ranking_of(seeded(Two), randn(32, 1024)).layers()[0][0] == "loud"


def test_a_difference_of_large_values_has_a_floor_above_the_limit():
    class Offset(nn.Module):
        def forward(self, x):
            return (x + 1000) * 2 - 2000

    floor, layers = ranking_of(Offset(), randn(4, 64)).findings()
    assert "above the default limit" in floor.message
    assert "the top module: 100%, mostly by stored values" in layers.message
    assert not layers.remedy


def test_an_overflow_is_noted_and_the_run_goes_on():
    ranking = ranking_of(nn.LayerNorm(32), randn(4, 32) * 300)
    assert ranking.error < LIMIT
    assert any(one.harmful and one.peak > 65504 for one in ranking.roundings)


def test_the_state_of_a_model_is_left_as_it_was():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(4))

        def forward(self, x):
            return self.total.add_(x) * 3, x.argmax()

    model = Counting()
    assert 0 < ranking_of(model, randn(4)).error < 1e-3
    assert not model.total.any()
