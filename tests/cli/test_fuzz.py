"""Damaged files through the whole command: a verdict or a message, and no fault of ours."""

import random
import shutil
from pathlib import Path

import pytest

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats import goldens
from tests.gate.samples import DOWNSTREAM

ROUNDS = 150


def damaged(path):
    """Changes a few bytes of the file in each round, starting from the original."""
    original, chance = path.read_bytes(), random.Random(0)
    for _ in range(ROUNDS):
        raw = bytearray(original)
        for place in chance.sample(range(len(raw)), chance.choice((1, 2, 8))):
            raw[place] = chance.choice((0, 1, 255, chance.randrange(256), chance.choice(original)))
        path.write_bytes(raw)
        yield


@pytest.mark.parametrize(
    ("format", "backend"), [("pte", "webgpu"), ("tflite", "litert-gpu"), ("onnx", "onnx-webgpu")]
)
def test_a_model(edgeconform, format, backend):
    path = Path(f"models/net.{format}")
    options = ("--backend", backend, "--static", "--max-rank=4", "--json")
    assert 2 in {edgeconform("check", path, *options) for _ in damaged(path)}


def test_a_gate_file(edgeconform):
    shutil.copytree(DOWNSTREAM, ".", dirs_exist_ok=True)
    statuses = {edgeconform("check", "--static") for _ in damaged(Path("edgeconform.toml"))}
    assert {0, 2} <= statuses


def test_the_index_of_a_raw_golden(repo):
    whole = goldens.read("relu.npz")
    goldens.write_raw(Path("raw"), whole.inputs, whole.outputs)
    refused = 0
    for _ in damaged(Path("raw/index.json")):
        try:
            goldens.read("raw")
        except FormatError:
            refused += 1
    assert refused
