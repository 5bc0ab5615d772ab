import os

import pytest

from pytest_edgeconform.backends.litert import RUNTIME
from pytest_edgeconform.formats import tflite
from tools.litert_probes.program import build


@pytest.fixture
def newer():
    """The number of a newer LiteRT than the environment's, which ``make setup`` installs."""
    if "2.5.1" not in RUNTIME.installed({}):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("LiteRT 2.5.1 is not installed; run `make setup`")
    return "2.5.1"


@pytest.fixture
def read(tmp_path):
    """Reads the bytes of a model, through a file of their own."""

    def through_file(content):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tflite"
        path.write_bytes(content)
        return tflite.read(path)

    return through_file


@pytest.fixture
def written(read):
    """Writes ops to a file, and returns the model as read, its inputs and the CPU's outputs."""

    def write(result):
        program = build(result)
        return read(program.content), list(program.inputs.values()), list(program.outputs.values())

    return write
