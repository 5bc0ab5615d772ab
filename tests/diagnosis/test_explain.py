import shlex
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from pytest_edgeconform.backends import plain
from pytest_edgeconform.cli.main import main
from pytest_edgeconform.diagnosis.explain import explain
from pytest_edgeconform.diagnosis.reproducer import save
from pytest_edgeconform.formats.reader import read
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
