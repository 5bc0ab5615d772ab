"""Asks ExecuTorch's own loader about a file whose delegate the bindings do not have.

The loader verifies the program and parses every value before it looks for a delegate, so a healthy
file gets as far as "VulkanBackend is not registered".
"""

import importlib
import importlib.metadata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from pytest_edgeconform.backends.executorch import bindings
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.worker import Worker, WorkerDied, WorkerError

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Model

#: The runtime's codes for a delegate and for a kernel that it lacks. The profile judges those.
_ABSENT = ("0x:20", "0x:14")
_REMEDY = "if the file was damaged on its way here, fetch it again; otherwise export it again"

#: A worker that is waiting for a file. Starting one takes far longer than an answer does.
_idle: list[Worker] = []


@contextmanager
def asking(model: Model) -> Iterator[None]:
    """Raise ``Refused`` after the block if the loader does not take the file.

    The loader starts while the block runs. Where it is not installed, nothing is asked.
    """
    if not bindings.installed():
        yield
        return
    if not _idle:
        _idle.append(_start())
    try:
        yield
    except Refused:
        # The loader's refusal is the surer one.
        _ask(model)
        raise
    _ask(model)


def _start() -> Worker:
    return Worker(f"{__name__}:Host", timeout=120)


def _ready() -> Worker:
    """A worker that answers. The idle one does not if this process has forked since."""
    with suppress(IndexError, WorkerDied):
        (worker := _idle.pop()).call("version")
        return worker
    return _start().wait()


def _ask(model: Model) -> None:
    try:
        worker = _ready()
    except WorkerError as error:
        message = f"ExecuTorch's loader is not asked, since its bindings do not import: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return
    # The bindings take one data file, and no method loads without its weights.
    whole = len(model.data_files) < 2 and not model.details.get("missing_data")
    delegates = {
        name: [node.delegate.id for node in graph.nodes if node.delegate]
        for name, graph in model.methods.items()
        if whole
    }
    title, start = f"the loader of ExecuTorch {worker.call('version')}", len(worker.log)
    files = [file.absolute() for file in (model.path, *model.data_files[:1])]
    try:
        worker.call("load", delegates, *files)
    except WorkerError as error:
        worker.close()
        reasons = bindings.logged_reasons(worker.log[start:])
        message = "\n".join([f"{title} does not take it: {error}", *reasons])
        raise Refused([Finding(Kind.REFUSED, "executorch.load", message, _REMEDY)]) from None
    # Only a worker that has seen nothing but healthy files is used again.
    _idle.append(worker)


class Host:
    """The worker's side. It loads torch's libraries, and not its slow Python package."""

    def __init__(self) -> None:
        self._bindings = importlib.import_module("executorch.extension.pybindings._C")
        self._version = importlib.metadata.version("executorch")

    def version(self) -> str:
        return self._version

    def load(
        self, delegates: Mapping[str, Sequence[str]], path: str, data_file: str | None = None
    ) -> None:
        """``delegates`` has the methods to load, each with the delegates that it calls."""
        verification = self._bindings.Verification.InternalConsistency
        program = self._bindings._load_program(
            path, program_verification=verification, data_path=data_file
        )
        registered = set(self._bindings._get_registered_backend_names())
        for method, called in delegates.items():
            # Bindings built with Vulkan have the delegate's id, but they are another runtime.
            if registered.isdisjoint(called):
                try:
                    program.load_method(method)
                except RuntimeError as error:
                    if not str(error).endswith(_ABSENT):
                        raise
