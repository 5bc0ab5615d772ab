import shutil

import pytest

from tests.gate.samples import DOWNSTREAM, Command, write_golden, write_onnx


@pytest.fixture
def repo(pytester):
    """The working folder: the example's models and goldens, ``relu.onnx`` and ``relu.npz``."""
    for folder in ("models", "goldens"):
        shutil.copytree(DOWNSTREAM / folder, pytester.path / folder)
    write_onnx("relu.onnx")
    write_golden("relu.npz")
    return pytester.path


@pytest.fixture
def edgeconform(repo, capsys):
    return Command(capsys)
