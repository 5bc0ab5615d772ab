"""The program that ``doctor`` runs, ``x * x + x``.

This folder has it in each format, and for some backends that need a file of their own. For any
other backend that does, such as one whose files are tied to a chip, it is lowered on the spot.
"""

import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from pytest_edgeconform import backends, progress
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.base import Backend, Settings
from pytest_edgeconform.checks.coverage import coverage_findings
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.errors import EdgeError, Unavailable
from pytest_edgeconform.formats import reader
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.worker import Worker, WorkerError

_X = np.arange(-4, 4, dtype=np.float32).reshape(2, 4)


class Probe:
    """Finds out whether ``backend`` can run a file with these ``settings``."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._backend, self.settings = backend, settings
        #: Whether the backend has had to lower the program, and could.
        self.lowered = False

    def run(self) -> str:
        """The level and the adapter that a check would get. Raises ``EdgeError`` if none would."""
        backend = self._backend
        own = Path(__file__).with_name(f"{backend.name}.{backend.format}")
        stored = reader.read(own if own.exists() else own.with_stem("any"))
        if own.exists():
            return self._answer(stored)
        # A refusal of a file that was made for another backend says nothing about this machine,
        # and neither does a run that stays off the accelerator.
        with suppress(Refused):
            answer = self._answer(stored)
            if not coverage_findings(stored, backend.policy):
                return answer
        with tempfile.TemporaryDirectory() as folder:
            return self._answer(self._lower(Path(folder, f"probe.{backend.format}")))

    def _answer(self, model: Model) -> str:
        backend = self._backend
        with closing(Artifact(model, backend, self.settings, backend.policy)) as artifact:
            (y,), runner = artifact.run([_X]), artifact.runner
        # The answers are whole numbers, which even a quantized program gets to the nearest one.
        if not np.array_equal(np.round(y), _X * _X + _X):
            raise EdgeError(f"{runner.adapter} gets a program with a known answer wrong")
        return f"at level {runner.level}; {runner.adapter}"

    def _lower(self, path: Path) -> Model:
        name = self._backend.name
        try:
            with (
                progress.step(f"lowering a probe for {name}"),
                Worker(f"{__name__}:write", name, self.settings, path) as worker,
            ):
                worker.wait()
        except WorkerError as error:
            raise Unavailable(f"it needs a probe of its own, and lowering fails: {error}") from None
        self.lowered = True
        return reader.read(path)


def write(backend: str, settings: Settings, path: str) -> None:
    """The worker's side."""
    chosen = backends.get(backend)
    chosen.load_lowerer()  # Says what to install, if anything is missing.
    import torch

    from pytest_edgeconform.backends import small_program

    class Square(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> tuple[torch.Tensor]:
            return (x * x + x,)

    small_program.lower(chosen, settings, Square(), _X, Path(path))
