"""Pools, resizes, sampling, and the ops that only move elements."""

from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform import rewrites
from tests.rewrites.graph.helpers import assert_exact, calls, few
from tests.rewrites.graph.layers.helpers import assert_replaced, planned, top_rank
from tests.rewrites.helpers import noise

IMAGE, VOLUME = noise(2, 3, 6, 10), noise(1, 2, 12, 5, 6)


@few
@given(st.lists(st.integers(1, 7), min_size=3, max_size=3))
def test_fix_adaptive_pools(sizes):
    def model(image, volume):
        return (
            functional.adaptive_avg_pool2d(image, sizes[1:]),
            functional.adaptive_max_pool2d(image, sizes[1:]),
            functional.adaptive_avg_pool2d(image, (3, 2)),
            functional.adaptive_avg_pool3d(volume, sizes),
            functional.adaptive_max_pool3d(volume, sizes),
        )

    ops = "adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d"
    assert_replaced(rewrites.fix_adaptive_pools, ops, model, IMAGE, VOLUME)


def test_a_global_pool_needs_it_only_of_a_channels_last_tensor():
    pool = nn.AdaptiveAvgPool2d(1)
    assert planned("webgpu", pool, IMAGE) == []
    assert planned("webgpu", lambda x: pool(x.permute(0, 3, 1, 2)), IMAGE) == ["fix_adaptive_pools"]


@settings(few, max_examples=8)
@given(st.sampled_from([3, 2, 9]), st.integers(1, 3), st.integers(0, 1), *[st.booleans()] * 2)
def test_write_out_pools(size, stride, pad, ceil, counted):
    def model(image, volume):
        return (
            functional.avg_pool2d(image[0], (2, size), stride, pad, ceil, counted),
            functional.max_pool2d(image, (3, 2), stride, pad, 2, ceil),
            functional.avg_pool3d(volume, (size, 2, 3), stride, pad, ceil, counted),
            functional.max_pool3d(volume, (size, 2, 3), stride, pad, ceil_mode=ceil),
        )

    ops = "avg_pool2d avg_pool3d max_pool2d max_pool3d_with_indices"
    assert_replaced(rewrites.write_out_pools, ops, model, IMAGE, VOLUME)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (IMAGE, {"size": (9, 13)}),
        (IMAGE, {"size": (9, 4), "mode": "nearest-exact"}),
        (IMAGE, {"scale_factor": 1.7, "mode": "bilinear"}),
        (IMAGE, {"size": (9, 13), "mode": "bicubic"}),
        (IMAGE, {"scale_factor": 1.5, "mode": "bicubic", "align_corners": True}),
        (IMAGE, {"size": (3, 4), "mode": "bilinear", "antialias": True}),
        (IMAGE, {"size": (6, 4), "mode": "bicubic", "antialias": True}),
        (IMAGE[0], {"scale_factor": 1.25, "mode": "linear"}),
        (VOLUME, {"size": (5, 7, 9), "mode": "trilinear"}),
    ],
)
def test_resize_by_axis(x, options):
    program = assert_exact([rewrites.resize_by_axis], partial(functional.interpolate, **options), x)
    assert not any("upsample" in node.name for node in calls(program))


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_grid_sample(padding, corners):
    def model(x, grid, mode="bilinear"):
        return functional.grid_sample(x, grid, mode, padding, corners)

    grid = noise(2, 4, 5, 2)
    for each in (model, partial(model, mode="nearest")):
        assert_replaced(rewrites.sample_by_products, "grid_sampler_2d", each, IMAGE, grid)
    if padding == "border" and corners:
        assert planned("webgpu", model, IMAGE, grid) == []
    else:
        *_, sampler = calls(assert_exact([rewrites.sample_with_border], model, IMAGE, grid))
        assert sampler.args[2:] == (0, 1, True)


@few
@given(st.integers(-3, 3), st.integers(1, 4), st.integers(1, 4))
def test_rolls_windows_and_diagonals(shift, size, step):
    def model(x):
        moved = x.roll((shift, 2), (2, -1)), x.roll(7), x.diagonal(shift, 3, 2)
        return moved, x[0].unfold(1, size, step), x.flatten().split(20)

    ops = "roll diagonal unfold split_with_sizes"
    assert top_rank(assert_replaced(rewrites.move_by_slices, ops, model, IMAGE)) <= 4


@few
@given(st.lists(st.tuples(st.integers(2, 4), st.integers(0, 20)), min_size=1, max_size=4))
def test_as_strided(axes):
    def model(x):
        return x.transpose(1, 2).tanh().as_strided(*zip(*axes, strict=True), 3)

    assert_replaced(rewrites.move_by_slices, "as_strided", model, IMAGE)


@few
@given(st.integers(1, 3), st.integers(1, 2), st.integers(0, 2), st.integers(1, 3))
def test_unfold_and_fold(size, gap, pad, step):
    options = (size, 2), gap, (pad, 1), (step, 2)
    model = nn.Sequential(nn.Unfold(*options), nn.Tanh(), nn.Fold((6, 10), *options))
    assert top_rank(assert_replaced(rewrites.move_by_slices, "im2col col2im", model, IMAGE)) <= 4
