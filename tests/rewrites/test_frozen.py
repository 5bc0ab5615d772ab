import io

import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform.rewrites import RewriteError, freeze
from tests.rewrites.helpers import assert_exact, exported_calls, noise, op_names, rewritten, seeded


class Embedded(nn.Module):
    def __init__(self, leak=lambda x: 0):
        super().__init__()
        self.table, self.leak = nn.Parameter(torch.ones(1, 2, 3, 3)), leak

    def position(self, x, size):
        return functional.interpolate(self.table, size, mode="bicubic") + self.leak(x)

    def forward(self, x):
        return self.position(x, size=x.shape[2:]).add_(1) * x


X = noise(1, 2, 4, 5)


@seeded
@given(batch=st.integers(1, 3), height=st.integers(1, 9), width=st.integers(1, 9))
def test_it_is_exact_at_its_shape_and_refuses_another(batch, height, width):
    model = nn.Sequential(Embedded(), Embedded())
    ours = assert_exact(model, noise(batch, 2, height, width), freeze("*.position"))
    with pytest.raises(RewriteError, match="was frozen for"):
        ours(noise(batch, 2, height + 1, width))


def test_export_holds_the_constant_and_no_resize():
    ours = assert_exact(Embedded(), X, freeze("position"))
    assert "upsample_bicubic2d" not in op_names(exported_calls(ours, X))
    with pytest.raises(RewriteError, match="was frozen for"):
        torch.export.export(ours, (noise(1, 2, 5, 4),), strict=False)


@pytest.mark.filterwarnings("ignore")
def test_the_legacy_onnx_tracer_holds_the_constant_and_no_resize():
    file = io.BytesIO()
    torch.onnx.export(rewritten(Embedded(), X, freeze("position")), (X,), file, dynamo=False)
    assert "Resize" not in {n.op_type for n in onnx.load_from_string(file.getvalue()).graph.node}


@pytest.mark.parametrize(
    "leak",
    [lambda x: 1e-4 * x.mean(), lambda x: x.abs().max() > 20, lambda x: torch.rand(())],
    ids=["slightly", "only for large values", "random"],
)
def test_a_result_that_depends_on_the_data_is_refused(leak):
    with pytest.raises(RewriteError, match="depends on the data"):
        rewritten(Embedded(leak), X, freeze("position"))


def test_weights_that_change_later_do_not_leave_it_stale():
    ours = rewritten(Embedded(), X, freeze("position"))
    ours.table.data += 1
    with pytest.raises(RewriteError, match="the result of position"):
        ours(X)


def test_export_before_any_eager_run_is_refused():
    model = Embedded()
    freeze("position").apply(model)
    with pytest.raises(RewriteError, match="run the model eagerly once"):
        torch.export.export(model, (X,), strict=False)


@pytest.mark.parametrize("path", ["absent", "absent.position", "table", "extra_repr"])
def test_a_method_that_is_missing_or_never_called_has_not_matched(path):
    with pytest.raises(RewriteError, match="matched nothing"):
        rewritten(Embedded(), X, freeze(path))
