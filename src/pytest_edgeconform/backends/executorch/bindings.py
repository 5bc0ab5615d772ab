"""Runs a ``.pte`` on the ExecuTorch runtime of the Python bindings, in a worker process."""

import importlib.util
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused
from pytest_edgeconform.errors import Unavailable, UsageError, install_hint
from pytest_edgeconform.profiles.executorch import data_findings, foreign_delegate, missing_kernel
from pytest_edgeconform.worker import Worker, WorkerError

if TYPE_CHECKING:
    from pytest_edgeconform.backends.base import Settings
    from pytest_edgeconform.checks.policy import Policy
    from pytest_edgeconform.formats.graph import Array, Model

_HOST = "pytest_edgeconform.backends.executorch.bindings_host:Host"
_LOG_LINE = re.compile(r"^(?:[EF] [\d:.]+ executorch:|\[)\w+\.(?:cpp|h):\d+\] (.+)$", re.MULTILINE)


class BindingsRunner:
    """``preload`` names shared libraries, and ``modules`` Python modules, to load beforehand.

    ``site`` holds another version of ExecuTorch than the environment's.
    """

    level = Level.RUNTIME
    findings: Sequence[Finding] = ()

    def __init__(
        self,
        model: Model,
        *,
        adapter: str = "CPU",
        env: Mapping[str, str] | None = None,
        preload: Sequence[str] = (),
        modules: Sequence[str] = (),
        timeout: float = 600,
        site: Path | None = None,
    ) -> None:
        if missing := list(data_findings(model)):
            raise Refused(missing)
        if len(model.data_files) > 1:
            raise Unavailable("ExecuTorch's bindings take one data file, and this model has more")
        self._model = model
        self._worker = _start(env, preload, modules, timeout, site)
        try:
            self.adapter = f"ExecuTorch {self._worker.call('version')}, {adapter}"
            self._load()
        except BaseException:
            self.close()
            raise

    @property
    def log(self) -> str:
        """What the runtime has printed so far."""
        return self._worker.log

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        graph = self._model.methods[method]
        forms = []
        for tensor, array in zip(graph.inputs, inputs, strict=True):
            if tensor.bounds and any(map(int.__gt__, array.shape, tensor.bounds, strict=False)):
                limit = list(tensor.bounds)
                raise UsageError(f"an input of shape {list(array.shape)} is past its bound {limit}")
            forms.append("scalar" if tensor.details.get("scalar") else tensor.dim_order)
        with self._refusing("executorch.run", f"running {method} fails", method):
            outputs: list[Array] = self._worker.call("run", method, list(inputs), forms)
        return outputs

    def close(self) -> None:
        self._worker.close()

    def _load(self) -> None:
        nodes = list(self._model.nodes(delegated=False))
        needed = self._model.details["operators"]
        absent, backends = self._worker.call("absent", needed), self._worker.call("backends")
        faults = [missing_kernel(node) for node in nodes if node.attributes.get("kernel") in absent]
        faults += [
            foreign_delegate(n) for n in nodes if n.delegate and n.delegate.id not in backends
        ]
        if faults:
            raise Refused(faults)
        data = [str(file) for file in self._model.data_files]
        with self._refusing("executorch.load", "it does not load"):
            self._worker.call("load", str(self._model.path), data, list(self._model.methods))

    @contextmanager
    def _refusing(self, rule: str, what: str, method: str = "") -> Iterator[None]:
        """The bindings raise an error code. The reason is in the runtime's log."""
        start = len(self.log)
        try:
            yield
        except WorkerError as error:
            if error.type_name != "RuntimeError":
                raise
            reasons = logged_reasons(self.log[start:])
            finding = Finding(Kind.REFUSED, rule, "\n".join([f"{what}: {error}", *reasons]))
            place = re.search(r"instruction (?:0:)?(\d+)", "\n".join(reasons))
            at = [n for n in self._model.nodes() if place and n.id == f"{method}/{place[1]}"]
            raise Refused([finding.at(at[0]) if at else finding]) from None


def logged_reasons(log: str) -> list[str]:
    """The first errors in the runtime's log, without their times and places."""
    return list(dict.fromkeys(_LOG_LINE.findall(log)))[:6]


def installed() -> bool:
    """Whether the bindings are there, with the torch whose libraries they link."""
    return all(map(importlib.util.find_spec, ("torch", "executorch")))


def open_runner(model: Model, settings: Settings, policy: Policy) -> BindingsRunner:
    if not RUNTIME.installed({}):
        raise _missing()
    backend = "xnnpack" if model.delegates() else "portable"
    return BindingsRunner(model, site=RUNTIME.site(settings["version"], backend))


def _missing() -> Unavailable:
    return Unavailable(
        "running a .pte needs ExecuTorch's bindings; install them with: "
        f"{install_hint('executorch')}, or into the cache with: edgeconform install xnnpack"
    )


def _start(
    env: Mapping[str, str] | None,
    preload: Sequence[str],
    modules: Sequence[str],
    timeout: float,
    site: Path | None,
) -> Worker:
    if not site and not installed():
        raise _missing()
    if not site and (mismatch := RUNTIME.mismatch()):
        raise Unavailable(mismatch)
    arguments = list(map(str, preload)), list(modules)
    return Worker(_HOST, *arguments, env=dict(env or {}), timeout=timeout, site=site)
