from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from pytest_edgeconform import rewrites
from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.backends.onnx import CPU
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.checks.policy import Policy
from tests.onnx_backend.models import artifact


class Gate(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Linear(4, 6), Gate())

    def forward(self, x):
        y = self.blocks(x)
        return y, y.reshape(-1, 2).sum(0)


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.linalg.svdvals(x), x + 1


def lower(module, path, opset):
    dynamic = ({0: torch.export.Dim("batch", max=64)},) if isinstance(module, Net) else None
    program = torch.export.export(module.eval(), (torch.ones(3, 4),), dynamic_shapes=dynamic)
    settings = CPU.settings({"opset": opset})
    axes = ({0: "batch"} if dynamic else {},)
    job = Job(program, module, ("rows",), ("y", "sums"), axes, {}, settings, (), path)
    CPU.load_lowerer().preload(settings)
    return CPU.load_lowerer().lower(job)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("opset", [11, 18, 21])
def test_a_lowered_file(tmp_path, opset):
    net, first, second = Net(), tmp_path / "a.onnx", tmp_path / "b.onnx"
    origins = lower(net, first, opset)
    lower(net, second, opset)
    assert first.read_bytes() == second.read_bytes()
    assert Path(__file__).name.encode() not in first.read_bytes()
    assert b"site-packages" not in first.read_bytes()

    with closing(artifact(first, policy=Policy(opset=opset))) as subject:
        graph = subject.graph()
        assert subject.check_coverage().passed
        assert [(t.name, str(t)) for t in graph.inputs + graph.outputs] == [
            ("rows", "float32[batch,4]"),
            ("y", "float32[batch,6]"),
            ("sums", "float32[2]"),
        ]
        x = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
        for ours, theirs in zip(subject.run([x.numpy()]), net(x), strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)
    sigmoid = next(node for node in graph.nodes if node.op == "Sigmoid")
    line = Gate.forward.__code__.co_firstlineno + 1
    assert str(origins[sigmoid.id]) == f"blocks.1 (test_lowering.py:{line})"
    assert sigmoid.origin.module == "blocks.1"
    wrong = artifact(first, policy=Policy(opset=12)).check_coverage()
    assert [finding.rule for finding in wrong.findings] == ["coverage.opset"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("opset", [11, None])
def test_an_op_that_the_exporter_lacks_is_a_refusal_in_its_words(tmp_path, opset):
    with pytest.raises(Refused, match=r"cannot export it: .*svd"):
        lower(Spectrum(), tmp_path / "a.onnx", opset)


MASK = torch.ones(3, 3, dtype=torch.bool).tril()


class Attention(nn.Module):
    def forward(self, x):
        heads = x[None, None]
        return nn.functional.scaled_dot_product_attention(heads, heads, heads, MASK), x + 1


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_following_the_advice_on_attention_keeps_it_on_the_gpu(tmp_path):
    def findings():
        lower(net, tmp_path / "a.onnx", 18)
        with closing(artifact(tmp_path / "a.onnx", "onnx-webgpu")) as subject:
            return subject.check_load().findings

    net = Attention()
    (finding,) = findings()
    getattr(rewrites, finding.rewrite).apply(net)
    assert findings() == []
