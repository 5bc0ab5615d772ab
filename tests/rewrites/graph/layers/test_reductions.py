import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform import rewrites
from tests.rewrites.graph.helpers import assert_exact, calls, few
from tests.rewrites.graph.layers.helpers import assert_replaced, planned
from tests.rewrites.helpers import noise, randomised

X = noise(2, 4, 3, 5)
dims = st.lists(st.integers(-4, -1), min_size=1, unique=True)


@few
@given(dims, st.booleans())
def test_reduce_last_axis(dim, keep):
    def model(x):
        values, places = x.max(dim[0], keep)
        return x.mean(dim, keep), x.sum(), x.amin(dim, keep), x.max(), values, places

    for node in calls(assert_exact([rewrites.reduce_last_axis], model, X)):
        if node.name.startswith(("sum", "amin", "amax", "argmax")):
            assert node.args[1] in (-1, 3, [-1], [3])


@pytest.mark.parametrize(
    ("model", "needed"),
    [
        (lambda x: x.mean(-1), False),
        (lambda x: x.mean((2, 3), keepdim=True), False),
        (lambda x: x.mean((2, 3)), True),
        (lambda x: x.sum((1, 3), keepdim=True), True),
        (lambda x: x.amax(1, keepdim=True), True),
    ],
)
def test_webgpu_needs_it_for_the_forms_that_it_lacks(model, needed):
    assert planned("webgpu", model, X) == ["reduce_last_axis"] * needed


@few
@given(dims, st.booleans(), st.sampled_from([1, 2, 3, math.inf]))
def test_write_out_statistics(dim, keep, order):
    def model(x):
        norm = torch.linalg.vector_norm(x, order, dim, keep)
        spread = *torch.var_mean(x + 20, dim, keepdim=keep), x.std(dim, correction=0)
        return norm, spread, (x * 99).logsumexp(dim), x.prod(dim[0]), torch.cdist(x, x + 1, order)

    ops = "linalg_vector_norm var var_mean logsumexp prod _cdist_forward"
    assert_replaced(rewrites.write_out_statistics, ops, model, X)


@few
@given(st.integers(-4, 3))
def test_write_out_log_softmax(dim):
    assert_replaced(
        rewrites.write_out_log_softmax, "_log_softmax", lambda x: x.log_softmax(dim), X * 200
    )


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (nn.LayerNorm(5), (2, 3, 5)),
        (nn.LayerNorm((3, 5), bias=False), (2, 3, 5)),
        (nn.GroupNorm(2, 4), (2, 4, 7)),
        (nn.GroupNorm(2, 4, affine=False), (2, 4, 3, 5)),
        (nn.InstanceNorm2d(4, affine=True), (2, 4, 3, 5)),
        (nn.InstanceNorm1d(4, track_running_stats=True), (2, 4, 3)),
        (nn.BatchNorm1d(4), (2, 4)),
        (nn.BatchNorm3d(4, affine=False), (2, 4, 3, 2, 2)),
    ],
)
def test_write_out_norms(norm, shape):
    for statistic in norm.buffers():
        statistic.copy_(noise(*statistic.shape).abs() + 0.5)
    ops = "native_layer_norm native_group_norm instance_norm _native_batch_norm_legit_no_training"
    assert_replaced(rewrites.write_out_norms, ops, randomised(norm), noise(*shape) + 10)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: functional.normalize(x, dim=-1),
        lambda x: x / x.pow(2).sum(-1, keepdim=True).pow(0.5),
        lambda x: ((x * x).sum(-1, keepdim=True) + 1e-6).rsqrt() * x,
    ],
)
def test_unfuse_l2_norm(model):
    assert_replaced(rewrites.unfuse_l2_norm, "sum linalg_vector_norm", model, X)


def test_a_norm_along_another_axis_is_not_fused():
    assert planned("litert-gpu", functional.normalize, X) == []


@few
@given(st.sampled_from(["reflect", "replicate"]), st.lists(st.integers(0, 6), min_size=3))
def test_pads_from_the_edges(mode, amounts):
    def model(x):
        return functional.pad(x, [*amounts[:3], 5], mode)

    ops = "reflection_pad2d replication_pad2d"
    assert_replaced(rewrites.write_out_pads, ops, model, noise(1, 2, 7, 8))


@few
@given(st.lists(st.integers(-1, 2), min_size=3, max_size=3), st.sampled_from([0, -2.5]))
def test_constant_pads_are_at_rank_4_and_only_grow(amounts, value):
    def model(x):
        return functional.pad(x, [*amounts, 1], value=value)

    for node in calls(assert_exact([rewrites.write_out_pads], model, noise(3, 4))):
        if "pad" in node.name:
            assert node.meta["val"].dim() == 4
            assert min(node.args[1]) >= 0


def test_fold_softmax_of_one():
    def model(x):
        one = x[:, :, :1]
        return x[..., :1].softmax(-1) + functional.scaled_dot_product_attention(x, one, one)

    assert_replaced(rewrites.fold_softmax_of_one, "_softmax scaled_dot_product_attention", model, X)
    assert planned("litert-gpu", lambda x: x.softmax(-1), X) == []
