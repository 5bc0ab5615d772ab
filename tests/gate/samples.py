"""Small models and goldens for the tests of the gate and the command."""

from pathlib import Path

import numpy as np

from pytest_edgeconform.cli.main import main
from tests.onnx_backend.models import proto

DOWNSTREAM = Path(__file__).parents[2] / "examples" / "downstream"
X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)


def write_onnx(path, body="y = Relu(x)", ends="(float[3, 4] x) => (float[3, 4] y)", **weights):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(proto(f"g {ends} {{ {body} }}", **weights).SerializeToString())
    return path


def write_golden(path, x=X, error=0.0):
    """A golden of the default model, wrong by ``error``."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, input_x=x, output_y=np.maximum(x, 0) + np.float32(error))
    return path


class Command:
    """Runs ``edgeconform`` in this process. A call returns the exit status."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        self.out, self.err = self._capsys.readouterr()
        assert "internal error" not in self.err
        return status

    def refusal(self, *arguments):
        """The message of a run that must end with status 2, one line, and no verdict."""
        assert self(*arguments) == 2
        assert not self.out
        (line,) = self.err.splitlines()
        return line
