import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.layers import LayerScale, LayerScale2d
from torch import nn
from transformers import Dinov2Config, Dinov2Model

from pytest_edgeconform.rewrites import RewriteError, fold_layer_scale, split_qkv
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

sizes = st.integers(1, 5)


def timm_model(name, **options):
    return timm.create_model(name, num_classes=3, **options)


VIT = {"img_size": 32, "embed_dim": 8, "depth": 2, "num_heads": 2, "init_values": 0.1}
MODELS = {
    "timm ViT": lambda: timm_model("vit_tiny_patch16_224", **VIT),
    "timm BEiT": lambda: timm.models.Beit(num_classes=3, **VIT),
    "timm ConvNeXt": lambda: timm_model("convnext_atto", depths=(1,) * 4, dims=(8,) * 4),
    "transformers DINOv2": lambda: Net(
        lambda net, x: net.dino(x).last_hidden_state,
        dino=Dinov2Model(
            Dinov2Config(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, image_size=28)
        ),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_layer_scale_is_folded_in_each_spelling(name):
    x = noise(1, 3, 32, 32)
    calls = exported_calls(assert_exact(MODELS[name](), x, fold_layer_scale), x)
    used = {argument.name for node in calls for argument in node.all_input_nodes}
    assert not [name for name in used if "gamma" in name or "lambda" in name]


@seeded
@given(lead=st.lists(sizes, max_size=3), width=sizes, bias=st.booleans(), inplace=st.booleans())
def test_layer_scale_after_a_linear(lead, width, bias, inplace):
    model = nn.Sequential(nn.Linear(3, width, bias), nn.Dropout(), LayerScale(width, 1, inplace))
    assert_exact(model, noise(*lead, 3), fold_layer_scale)


@seeded
@given(groups=st.integers(1, 3), kernel=st.integers(1, 3), stride=sizes, bias=st.booleans())
def test_layer_scale_after_a_convolution(groups, kernel, stride, bias):
    conv = nn.Conv2d(6, 6, kernel, stride, 1, groups=groups, bias=bias)
    assert_exact(nn.Sequential(conv, LayerScale2d(6)), noise(2, 6, 6, 6), fold_layer_scale)


def test_a_linear_with_other_users_keeps_its_weights():
    def shared(net, x):
        y = net.linear(x)
        return net.one(y) + net.other(net.linear(y)) + y

    model = Net(shared, linear=nn.Linear(4, 4), one=LayerScale(4), other=LayerScale(4))
    ours = assert_exact(model, noise(2, 4), fold_layer_scale)
    assert "mul" not in op_names(exported_calls(ours, noise(2, 4)))


@pytest.mark.parametrize(
    "between",
    [
        lambda y, x: y.relu(),
        lambda y, x: y.relu_(),
        lambda y, x: y.T,
        lambda y, x: (x.add_(1), y)[1],
        lambda y, x: nn.functional.dropout(y, 0.5, training=True),
    ],
    ids=["activation", "in place", "transposed", "input overwritten", "live dropout"],
)
def test_a_layer_scale_that_cannot_be_folded_is_refused(between):
    parts = {"linear": nn.Linear(4, 4), "scale": LayerScale(4)}
    model = Net(lambda net, x: net.scale(between(net.linear(x), x)), **parts)
    with pytest.raises(RewriteError, match=r"scale\.gamma does not scale the output"):
        rewritten(model, noise(4, 4), fold_layer_scale)


def test_a_factor_for_each_token_is_not_a_layer_scale():
    parts = {"linear": nn.Linear(4, 4), "gain": nn.Parameter(torch.ones(4, 1))}
    model = Net(lambda net, x: net.linear(x) * net.gain, **parts)
    with pytest.raises(RewriteError, match="matched nothing"):
        rewritten(model, noise(4, 4), fold_layer_scale)


PICKS = {
    "unbind": lambda qkv, axis: qkv.unbind(axis),
    "select": lambda qkv, axis: [qkv.select(axis, index) for index in (0, -2, 2)],
    "index": lambda qkv, axis: [qkv[(*[slice(None)] * axis, index)] for index in range(3)],
}


@seeded
@given(
    shape=st.tuples(sizes, sizes, st.just(3), sizes, sizes),
    order=st.permutations(range(5)),
    pick=st.sampled_from(list(PICKS)),
    bias=st.booleans(),
)
def test_qkv_is_split_in_any_order_of_axes(shape, order, pick, bias):
    def attend(net, x):
        q, k, v = PICKS[pick](net.qkv(x).view(shape).permute(order), order.index(2))
        return q * k - v

    model = Net(attend, qkv=nn.Linear(4, 3 * shape[3] * shape[4], bias))
    assert_exact(model, noise(*shape[:2], 4), split_qkv)


@pytest.mark.parametrize("name", ["timm ViT", "timm BEiT"])
def test_split_qkv_leaves_no_tensor_of_rank_5(name):
    x, model = noise(1, 3, 32, 32), MODELS[name]().eval()
    assert max_rank(exported_calls(model, x)) == 5
    assert max_rank(exported_calls(assert_exact(model, x, split_qkv, fold_layer_scale), x)) == 4


@pytest.mark.parametrize(
    "pick",
    [lambda qkv: qkv.unbind(3)[0], lambda qkv: qkv.mul_(2).unbind(2)[0], lambda qkv: qkv[:, 1:, 0]],
    ids=["by head", "overwritten", "sliced too"],
)
def test_what_is_not_a_plain_split_is_left_alone(pick):
    model = Net(lambda net, x: pick(net.qkv(x).view(1, 2, 3, 3, 2)), qkv=nn.Linear(4, 18))
    with pytest.raises(RewriteError, match="matched nothing"):
        rewritten(model, noise(1, 2, 4), split_qkv)
