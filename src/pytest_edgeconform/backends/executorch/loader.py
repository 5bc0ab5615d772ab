"""Asks ExecuTorch's own loader about a file whose delegate the bindings do not have.

The loader verifies the program and parses every value before it looks for a delegate, so a healthy
file gets as far as "VulkanBackend is not registered".
"""

import importlib
import importlib.metadata
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_edgeconform import versions
from pytest_edgeconform.backends.executorch import bindings
from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.worker import Worker, WorkerDied, WorkerError

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Model

#: The runtime's codes for a delegate and for a kernel that it lacks. The profile judges those.
_ABSENT = re.compile(r"\b0x:?(20|14)\b")
_REMEDY = "if the file was damaged on its way here, fetch it again; otherwise export it again"

#: By site, a worker that is waiting for a file. Starting one takes far longer than an answer does.
_idle: dict[Path | None, Worker] = {}


@contextmanager
def asking(model: Model, version: str) -> Iterator[bool]:
    """Raise ``Refused`` after the block if the loader of that version does not take the file.

    The loader starts while the block runs. It gives whether that loader is installed.
    """
    here = (
        one for one in RUNTIME.installed({}) if versions.series(one) == versions.series(version)
    )
    found = version if version in RUNTIME.installed({}) else next(here, None)
    site = RUNTIME.site(found, "webgpu") if found else None
    if not site and not (found and bindings.installed() and _paired()):
        yield False
        return
    if site not in _idle:
        _idle[site] = _start(site)
    try:
        yield True
    except Refused:
        # The loader's refusal is the surer one.
        _ask(model, site)
        raise
    _ask(model, site)


def _paired() -> bool:
    if mismatch := RUNTIME.mismatch():
        message = f"ExecuTorch's loader is not asked, since {mismatch}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return not mismatch


def _start(site: Path | None) -> Worker:
    return Worker(f"{__name__}:Host", timeout=120, site=site)


def _ready(site: Path | None) -> Worker:
    """A worker that answers. The idle one does not if this process has forked since."""
    with suppress(KeyError, WorkerDied):
        (worker := _idle.pop(site)).call("version")
        return worker
    return _start(site).wait()


def _ask(model: Model, site: Path | None) -> None:
    try:
        worker = _ready(site)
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
    _idle[site] = worker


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
                    if not _ABSENT.search(str(error)):
                        raise
