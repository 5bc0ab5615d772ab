"""Loads and runs a file on LiteRT, in a worker process."""

import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.backends.litert import RUNTIME, reasons
from pytest_edgeconform.checks.coverage import listed
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import Unavailable, install_hint
from pytest_edgeconform.formats.graph import Graph, Model, Tensor
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.worker import Worker, WorkerDied, WorkerError
from pytest_edgeconform.worker.vulkan import DRIVER_ADVICE, vulkan_env

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

_ENGINES = f"{__package__}.engines"


class _Runner:
    level = Level.RUNTIME

    def __init__(self, model: Model, version: str | None, worker: Worker) -> None:
        self.model, self.worker = model, worker
        self._edition = editions.nearest(RUNTIME.family, version) if version else None
        self.adapter = ""
        self.findings: list[Finding] = []

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        graph = self.model.methods[method]
        key = graph.details["signature"]
        # With no signature, names may repeat or be missing.
        names = range(len(inputs)) if key is None else [tensor.name for tensor in graph.inputs]
        given = dict(zip(names, inputs, strict=True))
        wanted = [tensor.name for tensor in graph.outputs]
        outputs, log = self._call("run", key, given, wanted)
        if faults := reasons.device_errors(log):
            raise Refused(faults)
        return list(outputs)

    def close(self) -> None:
        self.worker.close()

    def _call(self, action: str, *arguments: object) -> tuple[Any, str]:
        """The result, and what the runtime logged meanwhile. A failure or a crash is a verdict."""
        start = len(self.worker.log)
        try:
            result = self.worker.call(action, *arguments)
        except (WorkerError, WorkerDied) as error:
            if isinstance(error, WorkerError) and error.type_name == "TimeoutError":
                raise WorkerDied(f"{error}; use a faster GPU, or a less busy machine") from None
            crashed = re.search(r"crashed with signal (\d+)", str(error))
            # A time-out, or a kill for want of memory, says nothing about the file.
            if isinstance(error, WorkerDied) and (not crashed or int(crashed[1]) == signal.SIGKILL):
                raise
            summary = f"it {crashed[0]}" if crashed else str(error)
            log = self.worker.log[start:]
            raise Refused(
                reasons.failure(self.model, action, summary, log, self._edition)
            ) from None
        return result, self.worker.log[start:]

    @contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


class CpuRunner(_Runner):
    """``plain`` leaves XNNPACK out. With ``keep``, the worker holds on to every tensor of a run."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        policy: Policy,
        *,
        plain: bool = False,
        keep: bool = False,
    ) -> None:
        version = settings.get("version") or next(iter(RUNTIME.installed(settings)), None)
        site = RUNTIME.site(version, "litert-cpu")
        super().__init__(model, version, Worker(f"{_ENGINES}:Interpreter", plain, keep, site=site))
        with self._closed_on_error():
            try:
                version = self.worker.call("version")
            except (WorkerError, WorkerDied) as error:
                raise Unavailable(
                    f"LiteRT does not work here ({error}); install it with: "
                    f"{install_hint('litert')}"
                ) from None
            self.adapter = f"LiteRT {version}, CPU" + (", builtin kernels" if plain else "")
            self._call("load", model.path)

    def run_subgraph(self, graph: Graph, inputs: Sequence[Array], depth: int) -> None:
        """Run a graph that is called from inside ``depth`` others, for ``value`` to read."""
        slots = [tensor.details["index"] for tensor in graph.inputs]
        arrays = dict(zip(slots, inputs, strict=True))
        self._call("run_subgraph", graph.details["subgraph"], arrays, depth)

    def value(self, graph: Graph, tensor: Tensor) -> Array | None:
        """A tensor of the last run, or ``None`` for one that holds no numbers."""
        if tensor.dtype in ("string", "resource", "variant"):
            return None
        try:
            array: Array = self.worker.call(
                "tensor", graph.details["subgraph"], tensor.details["index"]
            )
        except WorkerError:
            return None
        return array


class GpuRunner(_Runner):
    """Compiles for the GPU alone, unless the policy lets ops stay on the CPU."""

    def __init__(self, model: Model, settings: Settings, policy: Policy) -> None:
        precision = settings["precision"]
        site = RUNTIME.site(settings["version"], "litert-gpu")
        worker = Worker(f"{_ENGINES}:Accelerator", precision, env=vulkan_env(), site=site)
        super().__init__(model, settings["version"], worker)
        with self._closed_on_error():
            self._trust(precision)
            _, log = self._call(
                "load", model.path, policy.cpu_kernels or bool(policy.allowed_cpu_ops)
            )
            if faults := reasons.device_errors(log):
                raise Refused(faults)
        self.findings += reasons.idle_gpu(log)
        self.findings += [
            finding
            for finding in reasons.fallbacks(model, log, self._edition)
            if not (policy.cpu_kernels or listed(finding.op, policy.allowed_cpu_ops))
        ]

    def stop_after(self, index: int) -> None:
        """Compile again, with the nodes after this one on the CPU."""
        self._call("load", self.model.path, True, index)

    def _trust(self, precision: str) -> None:
        """The known-answer test. It also tells a missing driver from an unsupported op."""
        try:
            answer = self.worker.call("known_answer")
        except (WorkerError, WorkerDied) as error:
            cause = reasons.complaints(self.worker.log) or [str(error)]
            raise Unavailable(
                f"LiteRT's GPU accelerator does not work here ({cause[0]}); {DRIVER_ADVICE}"
            ) from None
        self.adapter = f"LiteRT {answer['version']} GPU, {reasons.adapter(self.worker.log)}"
        if answer["precision"] != precision:
            message = f"this adapter computes in {answer['precision']} when asked for {precision}"
            remedy = f"check at {answer['precision']}, or use another driver: {DRIVER_ADVICE}"
            self.findings.append(Finding(Kind.UNVERIFIED, "litert.precision", message, remedy))
