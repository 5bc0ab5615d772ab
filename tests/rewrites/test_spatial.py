import contextlib

import pytest
import torch
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform.rewrites import RewriteError, resize_by_matmul, zero_stuff_conv_transpose
from tests.rewrites.helpers import (
    Net,
    assert_exact,
    exported_calls,
    max_rank,
    noise,
    op_names,
    rewritten,
    seeded,
)

thorough = settings(seeded, max_examples=250)


def per_axis(data, axes, values):
    return data.draw(st.tuples(*[values] * axes))


@thorough
@given(st.data(), st.integers(1, 2), st.integers(1, 3), st.booleans(), st.sampled_from([0, 1, 2]))
def test_conv_transpose_with_any_settings(data, axes, groups, bias, batch):
    size, kernel, stride, dilation = (per_axis(data, axes, st.integers(1, 4)) for _ in range(4))
    padding = per_axis(data, axes, st.integers(0, 3))
    extra = [
        data.draw(st.integers(0, max(pair) - 1)) for pair in zip(stride, dilation, strict=True)
    ]
    lengths = zip(size, stride, padding, dilation, kernel, extra, strict=True)
    assume(all((n - 1) * s - 2 * p + d * (k - 1) + e >= 0 for n, s, p, d, k, e in lengths))
    kind = nn.ConvTranspose1d if axes == 1 else nn.ConvTranspose2d
    model = kind(2 * groups, 3 * groups, kernel, stride, padding, extra, groups, bias, dilation)
    x = noise(*[batch][:batch], 2 * groups, *size)
    assert_exact(model, x, zero_stuff_conv_transpose)


def test_conv_transpose_becomes_a_convolution_of_rank_4():
    x = noise(1, 4, 3, 5)
    model = nn.ConvTranspose2d(4, 6, (4, 3), (4, 2), (0, 1), groups=2)
    calls = exported_calls(assert_exact(model, x, zero_stuff_conv_transpose), x)
    assert set(op_names(calls)) == {"reshape", "pad", "conv2d"}
    assert max_rank(calls) == 4


def test_a_3d_conv_transpose_is_refused():
    with pytest.raises(RewriteError, match="3-D"):
        rewritten(nn.ConvTranspose3d(1, 1, 2), noise(1, 1, 2, 2, 2), zero_stuff_conv_transpose)


def resize(**options):
    return Net(lambda net, x: functional.interpolate(x, **options))


SMOOTH = [("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)]
factors = st.sampled_from([0.5, 0.7, 1.0, 1.1, 1.5, 1.7, 2.0, 2.1, 3.3])


@thorough
@given(st.data(), st.sampled_from(SMOOTH), st.booleans(), st.booleans())
def test_resize_with_align_corners(data, kind, by_size, antialias):
    mode, axes = kind
    x = noise(2, 3, *per_axis(data, axes, st.integers(1 if by_size else 2, 9)))
    target = per_axis(data, axes, st.integers(1, 12) if by_size else factors)
    options = {"size" if by_size else "scale_factor": target, "antialias": antialias and axes == 2}
    with contextlib.suppress(RewriteError) if options["antialias"] else contextlib.nullcontext():
        assert_exact(resize(mode=mode, align_corners=True, **options), x, resize_by_matmul)


@thorough
@given(st.data(), st.sampled_from([*SMOOTH, ("nearest", 2), ("nearest-exact", 2), ("area", 2)]))
def test_resize_by_a_scale_factor(data, kind):
    mode, axes = kind
    size, scale = per_axis(data, axes, st.integers(2, 9)), per_axis(data, axes, factors)
    model, x = resize(mode=mode, scale_factor=scale), noise(1, 2, *size)
    if any(length * factor % 1 for length, factor in zip(size, scale, strict=True)):
        assert_exact(model, x, resize_by_matmul)
    else:
        with pytest.raises(RewriteError, match="matched nothing"):
            rewritten(model, x, resize_by_matmul)


def test_the_constant_is_on_the_right_of_both_matmuls():
    x = noise(1, 2, 3, 4)
    ours = assert_exact(nn.UpsamplingBilinear2d(size=(5, 9)), x, resize_by_matmul)
    matmuls = [node for node in exported_calls(ours, x) if "matmul" in node.name]
    assert [node.args[1].meta["val"].shape for node in matmuls] == [(4, 9), (3, 5)]


def test_a_resize_of_integers_is_refused():
    image = torch.ones(1, 1, 3, 3, dtype=torch.uint8)
    with pytest.raises(RewriteError, match="uint8"):
        rewritten(nn.UpsamplingBilinear2d(size=5), image, resize_by_matmul)


@thorough
@given(st.integers(1, 50), st.integers(1, 100))
@example(2, 82)
def test_a_nearest_resize_is_rewritten_just_where_torch_rounds_down(before, after):
    model, x = resize(size=(1, after)), torch.arange(float(before)).reshape(1, 1, 1, -1)
    divides_exactly = model(x).flatten().tolist() == [n * before // after for n in range(after)]
    with pytest.raises(RewriteError) if divides_exactly else contextlib.nullcontext():
        assert_exact(model, x, resize_by_matmul)
