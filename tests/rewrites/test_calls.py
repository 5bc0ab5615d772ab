import copy
import inspect
import io

import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pytest_edgeconform.rewrites import (
    RewriteError,
    add_zero_bias,
    contiguous_outputs,
    fold_layer_scale,
    replace_calls,
    require_fired,
    resize_by_matmul,
)
from tests.rewrites.helpers import (
    Net,
    assert_exact,
    exported_calls,
    noise,
    op_names,
    rewritten,
    seeded,
)


def relu_as_tanh(**options):
    handlers = {"relu": lambda scope, x, inplace=False: torch.tanh(x)}
    return replace_calls("relu_as_tanh", "a change that shows", handlers, **options)


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Sequential(nn.ReLU()), nn.ReLU()

    def forward(self, pixels):
        return self.first(pixels) + self.second(pixels)

    def features(self, pixels):
        return pixels.relu()


X = noise(2, 3)


def test_it_holds_by_whichever_module_or_method_the_model_is_entered():
    ours = rewritten(Pair(), X, relu_as_tanh())
    assert torch.equal(ours(X), 2 * X.tanh())
    for entry in (ours.features, ours.first, ours.first[0].forward):
        assert torch.equal(entry(X), X.tanh())


def test_it_touches_no_other_instance_and_nothing_after_an_error():
    ours = rewritten(Pair(), X, relu_as_tanh())
    with pytest.raises(AttributeError):
        ours.features(None)
    assert torch.equal(Pair()(X), 2 * X.clamp(min=0))
    assert torch.equal(torch.relu(X), X.clamp(min=0))
    assert torch.equal(ours.features(X), X.tanh())


def test_within_limits_it_to_some_modules():
    ours = rewritten(Pair(), X, relu_as_tanh(within="fir*"))
    assert torch.equal(ours(X), X.tanh() + X.relu())
    with pytest.raises(RewriteError, match="matched nothing"):
        relu_as_tanh(within="third").apply(Pair())


def test_a_rewrite_that_never_fires_has_not_matched():
    with pytest.raises(RewriteError, match="add_zero_bias matched nothing while Pair ran"):
        rewritten(Pair(), X, relu_as_tanh(), add_zero_bias)


def test_export_keeps_signatures_and_module_paths():
    ours = rewritten(Pair(), X, relu_as_tanh())
    assert list(inspect.signature(ours.forward).parameters) == ["pixels"]
    calls = exported_calls(ours, X)
    assert op_names(calls) == ["tanh", "tanh", "add"]
    paths = [list(node.meta["nn_module_stack"].values())[-1][0] for node in calls]
    assert paths == ["first.0", "second", ""]


@pytest.mark.filterwarnings("ignore")
def test_the_legacy_onnx_tracer_sees_the_replacement():
    x, file = noise(1, 2, 3, 4), io.BytesIO()
    ours = assert_exact(nn.UpsamplingBilinear2d(scale_factor=2), x, resize_by_matmul)
    torch.onnx.export(ours, (x,), file, dynamo=False, opset_version=11)
    ops = [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node]
    assert ops.count("MatMul") == 2
    assert "Resize" not in ops


def test_a_deep_copy_uses_its_own_weights():
    ours = assert_exact(nn.LayerNorm(3, bias=False), X, add_zero_bias)
    twin = copy.deepcopy(ours)
    twin.weight.data *= 2
    torch.testing.assert_close(twin(X), 2 * ours(X))
    require_fired(twin)


def test_export_needs_an_eager_run_at_the_same_static_shape():
    x = noise(1, 2, 3, 4)
    ours = rewritten(nn.UpsamplingBilinear2d(size=5), x, resize_by_matmul)
    with pytest.raises(RewriteError, match="run the model eagerly once"):
        torch.export.export(ours, (noise(1, 2, 3, 6),), strict=False)
    with pytest.raises(RewriteError, match="is dynamic"):
        torch.export.export(ours, (x,), dynamic_shapes=({3: torch.export.Dim.AUTO},), strict=False)


def test_following_the_data_is_refused_in_inference_mode():
    model = nn.Linear(3, 3)
    fold_layer_scale.apply(model)
    with torch.inference_mode(), pytest.raises(RewriteError, match="no_grad"):
        model(X)


@settings(seeded, max_examples=5)
@given(st.tuples(*[st.integers(2, 5)] * 4))
def test_contiguous_outputs_changes_the_layout_alone(shape):
    x = noise(*shape)
    model = Net(lambda net, x: x.relu().to(memory_format=torch.channels_last))
    ours = assert_exact(model, x, contiguous_outputs)
    assert ours(x).is_contiguous()
    assert exported_calls(ours, x)[-1].meta["val"].is_contiguous()
    with pytest.raises(RewriteError, match="matched nothing"):
        rewritten(nn.ReLU(), x, contiguous_outputs)
