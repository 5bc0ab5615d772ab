import shlex
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from pytest_edgeconform import backends
from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.onnx import taps
from pytest_edgeconform.backends.onnx.runner import OnnxRunner
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.cli.main import main
from pytest_edgeconform.diagnosis.explain import explain
from pytest_edgeconform.diagnosis.reproducer import save
from pytest_edgeconform.diagnosis.shapes import shape_causes
from pytest_edgeconform.formats.graph import Graph, Tensor
from pytest_edgeconform.formats.reader import read
from pytest_edgeconform.profiles.rule import VersionedProfile
from tests.diagnosis.vit import PIXELS, causes_of, lowered, vit
from tests.onnx_backend import models

X = np.arange(8, dtype=np.float32)


@pytest.fixture
def negation(tmp_path):
    model = models.proto("g (float[8] x) => (float[8] y) { y = Sub(w, x) }", w=0 * X)
    options = {"save_as_external_data": True, "size_threshold": 0, "location": "w.bin"}
    with closing(models.artifact(models.save(tmp_path, model, **options))) as artifact:
        yield artifact


def replay(command, capsys):
    """The exit status of a reproducer's command, its output, and the model that it names."""
    words = shlex.split(command)
    return main(words[1:]), capsys.readouterr().out, read(words[2])


def test_a_file_that_is_wrong_on_the_cpu_is_a_fault_of_conversion(negation, tmp_path, capsys):
    causes, obtained = causes_of(negation, [X], {"y": X})
    assert list(causes) == ["cause.conversion"]
    command = save(negation, [X], obtained, {"y": X}, "main", tmp_path / "bug report")
    status, output, model = replay(command, capsys)
    assert (status, "does not match" in output) == (1, True)
    assert model.data_files[0].parent == model.path.parent != tmp_path
    np.testing.assert_array_equal(np.load(model.path.with_name("obtained.npz"))["output_0"], -X)


def test_no_stage_is_blamed_for_a_nan_that_both_sides_have(negation):
    spoiled = np.where(X > 3, np.nan, X)
    assert not explain(negation, [spoiled], {"y": -spoiled}, {"y": -spoiled}, "main")


def test_a_failure_of_diagnosis_is_only_a_note(negation, monkeypatch):
    monkeypatch.setattr(plain, "open_cpu", lambda *_: 1 / 0)
    causes, _ = causes_of(negation, [X], {"y": X})
    assert "division by zero" in causes["cause.unknown"].message


GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("expected", "words"),
    [
        (GRID.transpose(0, 2, 1), "axes are put in the order (0, 2, 1)"),
        (GRID.reshape(6, 4), "right, and in order"),
        (GRID[:, :2], "the entries that both have are right"),
        (np.ones((2, 3, 5), np.float32), "does not follow the input's dynamic size of 5"),
        (-GRID[0], "other values too"),
    ],
)
def test_an_output_of_another_shape_is_related_to_its_reference(expected, words):
    graph = Graph("main", (Tensor("x", "float32", ("n",)),), (), ())
    (cause,) = shape_causes(graph, [X[:5]], {"y": GRID}, {"y": expected})
    assert words in cause.message


def test_a_file_that_its_cpu_backend_passes_is_not_called_wrong_there(negation):
    near, spoiled = -X * np.float32(1.001), X
    case = (negation, [X], {"y": spoiled}, {"y": near}, "main")
    assert "cause.conversion" in [cause.rule for cause in explain(*case)]
    declared = [Tolerance("error", 1e-2, "the reference is coarse")]
    assert explain(*case, tolerances=declared)[0].rule == "cause.runtime"


def test_a_file_that_only_the_cpu_backends_optimizer_gets_wrong_is_the_runtimes_fault(
    negation, monkeypatch
):
    run = OnnxRunner.run

    def faulty(runner, *arguments):
        outputs = run(runner, *arguments)
        return outputs if "optimizers off" in runner.adapter else [2 * outputs[0]]

    monkeypatch.setattr(OnnxRunner, "run", faulty)
    causes, _ = causes_of(negation, [X], {"y": -X})
    assert "cause.conversion" not in causes
    assert "plain CPU kernels run the file right" in causes["cause.runtime"].message


@pytest.mark.parametrize(
    ("factor", "rules", "rounding"),
    [(1.05, [], True), (1.5, [], False), (1.05, [Finding(Kind.WRONG, "toy.neg", "bad")], False)],
    ids=["small", "large", "rule"],
)
def test_rounding_is_blamed_only_where_nothing_says_otherwise(
    tmp_path, monkeypatch, factor, rules, rounding
):
    monkeypatch.setattr(VersionedProfile, "findings", lambda *_: rules)
    path, x = (
        models.save(tmp_path, "g (float16[8] x) => (float16[8] y) { y = Neg(x) }"),
        X.astype(np.float16),
    )
    with closing(models.artifact(path, precision="fp16")) as file:
        causes = explain(file, [x], {"y": -x * factor}, {"y": -x}, "main")
    text = "\n".join(line for cause in causes for line in cause.lines())
    assert ("every value is in range" in text, "rounding" in text) == (True, rounding)


def test_a_wrong_node_inside_a_branch_is_named(tmp_path, monkeypatch):
    cut = taps.Cutter.cut

    def faulty(cutter, *arguments):
        piece = cut(cutter, *arguments)
        return piece if cutter._widen else piece.replace(b"Relu", b"Tanh")

    monkeypatch.setattr(taps.Cutter, "cut", faulty)
    model, inputs = read(models.save(tmp_path, models.NESTED)), [X[None, :4], np.array(True)]
    culprit = taps.bisect_cpu(model, backends.get("onnx").settings(), inputs, "main")
    assert str(culprit.node.origin) == "inner"


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((8,), 5.0))

    def forward(self, x):
        return self.total.add_(x) * 2


def test_a_buffer_that_lost_its_initial_value_is_named(tmp_path):
    with closing(lowered(Running(), tmp_path, "portable", torch.tensor(X))) as file:
        causes, _ = causes_of(file, [X], {"y": 2 * (X + 5)})
    assert "initial value" in causes["executorch.buffer-initial-value"].message


def check_reproducer(artifact, inputs, expected, causes, obtained, folder, capsys):
    method = artifact.graph().name
    command = save(artifact, inputs, obtained, expected, method, folder, list(causes.values()))
    status, output, piece = replay(command, capsys)
    assert (status, "does not match" in output) == (1, True), output
    assert "fails alone" in Path(piece.path.parent, "README.txt").read_text()
    return [node.op for node in piece.nodes()]


class WrittenNorm(nn.Module):
    def forward(self, x):
        x = x * 600
        return x / torch.sqrt((x * x).mean(-1, keepdim=True))


@pytest.mark.gpu
def test_onnx_webgpu_overflows_in_one_block(tmp_path, capsys):
    model, pixels = vit(), PIXELS.half()
    del model.blocks[3:]
    model.blocks[1].norm2 = WrittenNorm()
    inputs, expected = [pixels.numpy()], {"tokens": model(PIXELS).half().numpy()}
    artifact = lowered(model.half(), tmp_path, "onnx-webgpu", pixels, opset=17, precision="fp16")
    with closing(artifact):
        causes, obtained = causes_of(artifact, inputs, expected)
        assert set(causes) == {"cause.runtime", "cause.first-node", "fp16.overflow"}
        for rule in ("cause.first-node", "fp16.overflow"):
            assert causes[rule].where[0].startswith("blocks.1.norm2")
        assert "65504" in causes["fp16.overflow"].message
        ops = check_reproducer(artifact, inputs, expected, causes, obtained, tmp_path, capsys)
    assert ops[0] == "Mul"
    assert len(ops) <= 4
