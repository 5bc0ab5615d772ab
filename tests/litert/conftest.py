import pytest

from pytest_edgeconform.formats import tflite
from tools.litert_probes.program import build


@pytest.fixture
def written(tmp_path):
    """Writes ops to a file, and returns the model as read, its inputs and the CPU's outputs."""

    def write(*results):
        program = build(*results)
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tflite"
        path.write_bytes(program.content)
        return tflite.read(path), list(program.inputs.values()), list(program.outputs.values())

    return write
