import numpy as np
import pytest
import torch
from torch import nn

from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.backends.litert import CPU, lowering
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.formats import tflite
from pytest_edgeconform.recipes.forked import Forked


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(64, 64)

    def forward(self, x):
        return torch.tanh(self.fc(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, x, shift):
        for block in self.blocks:
            x = block(x)
        return x - shift, x.sum(-1)


class Bessel(nn.Module):
    def forward(self, x, shift):
        return torch.special.bessel_j0(x), shift * 2


class Counter(nn.Module):
    def forward(self, x, shift):
        return x + 1, shift * 2


def lower(module, inputs, path, weights="float32", dynamic=False):
    shapes = ({0: torch.export.Dim("rows", max=8)}, None) if dynamic else None
    job = Job(
        program=torch.export.export(module.eval(), inputs, dynamic_shapes=shapes),
        module=module,
        input_names=("pixels", "bias"),
        output_names=("scores", "mass"),
        dynamic_axes=({0: "rows"} if dynamic else {}, {}),
        dynamic_ranges={"rows": (1, 8)} if dynamic else {},
        settings=CPU.settings({"weights": weights}),
        calibration=(),
        path=path,
    )
    lowering.preload(job.settings)
    origins = lowering.lower(job)
    return tflite.read(path), origins


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.randn(2, 64), torch.randn(64)


@pytest.mark.parametrize(("weights", "error"), [("float32", 1e-5), ("float16", 5e-3)])
def test_names_origins_and_numbers(tmp_path, inputs, weights, error):
    net = Net()
    model, origins = lower(net, inputs, tmp_path / "net.tflite", weights)
    graph = model.methods["serving_default"]
    assert [tensor.name for tensor in graph.inputs] == ["pixels", "bias"]
    assert [tensor.name for tensor in graph.outputs] == ["scores", "mass"]
    stored = {t.dtype for node in graph.nodes for t in node.tensors() if t.numel == 64 * 64}
    assert min(stored) == weights
    places = {op: [origins[n.id] for n in graph.nodes if n.op == op] for op in ("TANH", "SUM")}
    assert [origin.module for origin in places["TANH"]] == ["blocks.0", "blocks.1"]
    line = Net.forward.__code__.co_firstlineno + 3
    assert [origin.source for origin in places["SUM"]] == [f"test_lowering.py:{line}"]
    linear = [node.origin.module for node in graph.nodes if node.op == "FULLY_CONNECTED"]
    assert linear == ["Block[0].fc", "Block[1].fc"]
    runner = CPU.open(model, CPU.settings(), CPU.policy)
    obtained = runner.run([tensor.numpy() for tensor in inputs], graph.name)
    runner.close()
    for ours, theirs in zip(obtained, net(*inputs), strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=error)


def test_64_bit_inputs_stay_wide(tmp_path, inputs):
    model, _ = lower(Counter(), (torch.arange(4), inputs[1]), tmp_path / "net.tflite")
    graph = model.methods["serving_default"]
    assert [graph.inputs[0].dtype, graph.outputs[0].dtype] == ["int64", "int64"]


def test_an_op_that_the_converter_lacks_is_named(tmp_path, inputs):
    with pytest.raises(Refused) as refusal:
        lower(Bessel(), inputs, tmp_path / "net.tflite")
    (finding,) = refusal.value.findings
    assert finding.op == "aten.special_bessel_j0.default"
    assert finding.where == (f"test_lowering.py:{Bessel.forward.__code__.co_firstlineno + 1}",)


def test_a_dynamic_dimension_is_refused_with_advice(tmp_path, inputs):
    with pytest.raises(Refused, match="fix the size of rows"):
        lower(Net(), inputs, tmp_path / "net.tflite", dynamic=True)


class Lookup(torch.nn.Module):
    """JAX lowers a lookup to several functions, which it verifies on a pool of threads."""

    def __init__(self, rows):
        super().__init__()
        self.table = torch.nn.Embedding(rows, 4)

    def forward(self, ids, bias):
        found = self.table(ids)
        return found + bias, found.sum()


def test_a_fork_converts_after_its_parent_has(tmp_path):
    inputs = torch.tensor([[1, 2]]), torch.ones(4)
    lower(Lookup(5), inputs, tmp_path / "parent.tflite")
    path = tmp_path / "fork.tflite"
    Forked("lowering", lambda: lower(Lookup(7), inputs, path), tmp_path / "fork", 120).wait()
    assert tflite.read(path).op_counts() == tflite.read(tmp_path / "parent.tflite").op_counts()
