"""Runs a ``.pte`` with the user's own build of ExecuTorch's ``executor_runner``."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused
from pytest_edgeconform.errors import EdgeError, Unavailable
from pytest_edgeconform.profiles.executorch import data_findings

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array, Model, Tensor

_LOG_LINES = 6


class ExecutableRunner:
    """Each run is a process of its own, so nothing carries over from one run to the next."""

    level = Level.RUNTIME
    findings: Sequence[Finding] = ()

    def __init__(
        self,
        model: Model,
        executable: Path,
        *,
        adapter: str,
        env: Mapping[str, str],
        timeout: float = 600,
    ) -> None:
        if missing := list(data_findings(model)):
            raise Refused(missing)
        if len(model.data_files) > 1:
            raise Unavailable("executor_runner takes one data file, and this model has more")
        self.adapter = f"{executable.name}, {adapter}"
        #: What the runtime has printed so far.
        self.log = ""
        self._model, self._executable, self._env, self._timeout = model, executable, env, timeout
        for name, graph in model.methods.items():
            if graph.nodes:
                # It cannot load without running. Given no inputs, it feeds ones.
                self._execute(name, [], None, "executorch.load", f"{name} does not load and run")

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        graph = self._model.methods[method]
        files = [f"input-{position}.bin" for position in range(len(inputs))]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for tensor, array, file in zip(graph.inputs, inputs, files, strict=True):
                if tensor.bounds not in (None, array.shape):
                    raise Unavailable(
                        f"executor_runner takes a dynamic input only at its largest size, "
                        f"{list(tensor.bounds or ())}, and not at {list(array.shape)}; "
                        "use Python bindings built with the runtime, or name no runner"
                    )
                array.transpose(tensor.dim_order or range(array.ndim)).tofile(folder / file)
            # The names are relative, since a comma in the folder's name would split the list.
            flags = ["--inputs", ",".join(files), "--output_file", "output"]
            self._execute(method, flags, folder, "executorch.run", f"running {method} fails")
            return [
                _output(tensor, folder / f"output-{position}.bin")
                for position, tensor in enumerate(graph.outputs)
            ]

    def close(self) -> None:
        """No process outlives a run."""

    def _execute(
        self, method: str, flags: list[str], folder: Path | None, rule: str, failure: str
    ) -> None:
        command = [str(self._executable), "--model_path", str(self._model.path.absolute())]
        for file in self._model.data_files:
            command += ["--data_path", str(file.absolute())]
        try:
            done = subprocess.run(
                [*command, "--method_name", method, *flags],
                cwd=folder,
                env={**os.environ, **self._env},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                timeout=self._timeout,
            )
        except OSError as error:
            raise Unavailable(f"{self._executable} cannot be started: {error.strerror}") from error
        except subprocess.TimeoutExpired:
            raise EdgeError(f"{self._executable} was stopped after {self._timeout:g} s") from None
        log = done.stderr.decode(errors="replace")
        self.log += log
        if done.returncode == -signal.SIGKILL:
            raise EdgeError(f"{self._executable} was killed, perhaps for want of memory")
        if done.returncode:
            lines = [line for line in log.splitlines() if not line.startswith(("I ", "Warning"))]
            message = [f"{failure} (exit status {done.returncode})", *lines[-_LOG_LINES:]]
            raise Refused([Finding(Kind.REFUSED, rule, "\n".join(message))])


def _output(tensor: Tensor, file: Path) -> Array:
    """The runner writes a tensor's bytes in memory order, and nothing for any other value."""
    if tensor.details.get("scalar"):
        value = tensor.details["value"]
        return np.empty(0) if value is None else np.asarray(value)
    shape = tensor.bounds or tuple(map(int, tensor.shape or ()))
    order = tensor.dim_order or range(len(shape))
    try:
        stored = np.fromfile(file, tensor.dtype).reshape([shape[axis] for axis in order])
    except OSError, TypeError, ValueError:
        raise EdgeError(f"executor_runner did not write {file.name} as {tensor}") from None
    return stored.transpose(np.argsort(order).tolist())
