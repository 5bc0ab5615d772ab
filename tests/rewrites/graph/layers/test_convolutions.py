import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pytest_edgeconform import rewrites
from pytest_edgeconform.rewrites.graph.cost import cost_of
from pytest_edgeconform.rewrites.graph.layers import sizes
from tests.rewrites.graph.helpers import assert_exact, calls, exported, few
from tests.rewrites.graph.layers.helpers import planned
from tests.rewrites.helpers import noise

PLAIN = nn.Conv1d, nn.Conv2d, nn.Conv3d
TRANSPOSED = nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d


@st.composite
def layers(draw, kinds, axes, groups=(1, 2)):
    def each(least, most):
        return [draw(st.integers(least, most)) for _ in range(axes)]

    options = {"stride": each(1, 3), "padding": each(0, 2), "dilation": each(1, 2)}
    if kinds is TRANSPOSED:
        options["output_padding"] = [draw(st.integers(0, step - 1)) for step in options["stride"]]
    torch.manual_seed(0)
    return kinds[axes - 1](4, 6, each(1, 4), groups=draw(st.sampled_from(groups)), **options)


def convolved(rewrite, layer, *shape):
    """The convolutions that are left after an exact rewrite."""
    program = assert_exact([rewrite], layer, noise(*shape))
    return [node for node in calls(program) if node.target is torch.ops.aten.convolution.default]


@few
@given(layers(PLAIN, 1, [2]) | layers(TRANSPOSED, 1))
def test_a_line_becomes_an_image(layer):
    (node,) = convolved(rewrites.convolve_in_2d, layer, 2, 4, 9)
    assert node.meta["val"].dim() == 4


@few
@given(layers(PLAIN, 3))
def test_a_volume_becomes_images(layer):
    (node,) = convolved(rewrites.convolve_in_2d, layer, 2, 4, 7, 8, 9)
    assert node.meta["val"].dim() == 4


@settings(few, max_examples=7)
@given(layers(PLAIN, 2), st.sampled_from([11, 3]))
def test_convolve_one_image(layer, batch):
    nodes = convolved(rewrites.convolve_one_image, layer, batch, 4, 8, 7)
    assert {len(node.meta["val"]) for node in nodes} == {1}


@settings(few, max_examples=7)
@given(st.integers(1, 3).flatmap(lambda axes: layers(TRANSPOSED, axes)))
def test_transposed_conv_by_phases(layer):
    shape = 2, 4, *(5, 6, 5)[: len(layer.stride)]
    nodes = convolved(rewrites.transposed_conv_by_phases, nn.Sequential(layer, nn.ReLU()), *shape)
    assert not any(node.args[6] for node in nodes)


def test_phases_cost_no_more_than_the_transposed_convolution():
    layer, x = nn.ConvTranspose2d(8, 8, 3, 2, 1, 1), noise(1, 8, 16, 16)
    rewritten = assert_exact([rewrites.transposed_conv_by_phases], layer, x)
    before, after = (cost_of(one.graph).multiply_adds for one in (exported(layer, x), rewritten))
    assert after == before


@pytest.mark.parametrize(
    ("layer", "needed"),
    [
        (nn.ConvTranspose1d(4, 4, 4, 2, 1), False),
        (nn.ConvTranspose1d(4, 4, 2, 2), False),
        (nn.ConvTranspose1d(4, 4, 16, 8, 4), True),
        (nn.ConvTranspose1d(4, 4, 3, 2, 1), True),
        (nn.Sequential(nn.ConvTranspose1d(4, 4, 2, 2), nn.BatchNorm1d(4), nn.ReLU()), True),
    ],
)
def test_litert_takes_some_transposed_convolutions(layer, needed):
    assert ("transposed_conv_by_phases" in planned("litert-gpu", layer, noise(1, 4, 6))) == needed


@few
@given(layers(PLAIN, 1) | layers(TRANSPOSED, 1))
def test_split_long_convolutions(layer):
    for node in convolved(rewrites.split_long_convolutions, layer, 1, 4, 20_000):
        assert max(node.meta["val"].shape[-1], node.args[0].meta["val"].shape[-1]) <= 16_384


def test_split_large_moves(monkeypatch):
    def model(x):
        return torch.cat([x, x[:, 1:]], 1), x[1], x[..., ::2], *x.split([1, 4], 1)

    monkeypatch.setattr(sizes, "MOST_MOVED", 25)
    for node in calls(assert_exact([rewrites.split_large_moves], model, noise(2, 5, 7))):
        if node.name.startswith(("slice", "select")):
            assert node.meta["val"].numel() <= 25
        elif node.name.startswith("cat"):
            assert max(one.meta["val"].numel() for one in node.args[0]) <= 25
