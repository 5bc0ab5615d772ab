"""Runs an ``.onnx`` file in ONNX Runtime, in a worker process."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.backends.onnx import RUNTIME, provider
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import FormatError, Unavailable, UsageError, install_hint
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.onnx import NAME, has_halves, read
from pytest_edgeconform.worker import Worker, WorkerDied, WorkerError

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: What surrounds the runtime's reason: its status code, and places in its C++ source.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^()\n]*::[^()\n]*\((?:[^()\n]|\([^()\n]*\))*\)(?: const)? )?"
)
_NODE_NAME = re.compile(r"(?:Name:|node with name |Node \(|node: )'?([^')\s]+)")
_SESSION = f"{__package__}.session:Session"
_ENV = {"OPENBLAS_NUM_THREADS": "1"}  # numpy only carries arrays there.
#: By version and timeout, a CPU worker that ``head_start`` has started and nobody has taken.
_spare: dict[tuple[str, float], Worker] = {}


@contextmanager
def head_start(settings: Settings) -> Iterator[None]:
    """Have a worker import the runtime while the caller still reads the file and its goldens."""
    key = settings["version"], settings["timeout"]
    with ExitStack() as stack:
        # A runtime that is missing is reported by the check that needs it.
        with suppress(Unavailable):
            _spare[key] = stack.enter_context(_worker(False, settings))
            stack.callback(_spare.pop, key, None)
        yield


def _worker(webgpu: bool, settings: Settings) -> Worker:
    site = RUNTIME.site(settings["version"], "onnx-webgpu" if webgpu else "onnx")
    env = dict(_ENV)
    if webgpu:
        from pytest_edgeconform.worker.vulkan import vulkan_env

        provider.require(settings)
        env |= vulkan_env()
    return Worker(_SESSION, webgpu, env=env, timeout=settings["timeout"], site=site)


def reason_of(error: Exception) -> str:
    """The runtime's own words in one of its errors."""
    return _NOISE.sub("", str(error)).strip()


def start(webgpu: bool, settings: Settings) -> Worker:
    """A worker that holds a ``session.Session``, with its provider ready and proven."""
    trouble = "ONNX Runtime does not work here"
    advice = f"reinstall it with: {install_hint('onnxruntime')}"
    if webgpu:
        from pytest_edgeconform.worker.vulkan import DRIVER_ADVICE

        trouble, advice = "ONNX Runtime's WebGPU provider does not work here", DRIVER_ADVICE
    try:
        spare = None if webgpu else _spare.pop((settings["version"], settings["timeout"]), None)
        return (spare or _worker(webgpu, settings)).wait()
    except (WorkerError, WorkerDied) as error:
        if isinstance(error, WorkerError) and error.type_name == "ModuleNotFoundError":
            advice = f"install it with: {install_hint('onnxruntime')}"
        raise Unavailable(f"{trouble} ({reason_of(error)}); {advice}") from None


class OnnxRunner:
    level = Level.RUNTIME

    def __init__(
        self,
        model: Model,
        settings: Settings,
        policy: Policy,
        *,
        webgpu: bool,
        optimize: bool = True,
    ) -> None:
        if settings["precision"] == "fp16" and not has_halves(model):
            raise UsageError(
                f"{model.path.name} has no float16 tensor, and ONNX Runtime computes in a file's "
                "own types; check it at fp32, or convert it to float16"
            )
        self._model = model
        self._worker = start(webgpu, settings)
        self.findings: list[Finding] = []
        #: Where each node runs. Empty on the CPU provider.
        self.details: dict[str, Any] = {}
        try:
            self.adapter: str = self._worker.call("adapter")
            assigned = self._call("load", model.path, optimize)
            self.adapter += "" if optimize else ", optimizers off"
            if webgpu:
                self._place(assigned, policy)
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        graph = self._model.methods[method]
        for tensor in graph.outputs:
            if tensor.dtype in ("sequence", "map", "optional", "sparse_tensor"):
                raise UsageError(f"output {tensor.name} is a {tensor.dtype}; only tensors compare")
        feeds = {tensor.name: array for tensor, array in zip(graph.inputs, inputs, strict=True)}
        outputs: list[Array] = self._call("run", feeds)
        return outputs

    def close(self) -> None:
        self._worker.close()

    def _place(self, assigned: list[tuple[str, str, bool]], policy: Policy) -> None:
        from pytest_edgeconform.backends.onnx.placement import counts, details, fallbacks, placement

        placed = placement(self._model, assigned)
        if any(entry.place == "cpu" and entry.node is None for entry in placed):
            # An optimizer made that node, so only the runtime's own graph says what it reads.
            # Where that graph cannot be had, the node counts as work.
            with TemporaryDirectory() as folder, suppress(Refused, FormatError):
                copy = Path(folder, "optimized.onnx")
                try:
                    again = self._call("load", self._model.path, True, str(copy))
                except Refused:
                    self._call("load", self._model.path)
                    raise
                placed = placement(self._model, again, read(copy))
        self.findings, self.details = fallbacks(placed, policy), details(placed)
        self.adapter += f"; {counts(placed)}"

    def _call(self, action: str, *arguments: object) -> Any:
        try:
            return self._worker.call(action, *arguments)
        except WorkerError as error:
            reason = reason_of(error)
            if "corresponding Numpy type" in reason or "Numpy_type" in reason:
                raise Unavailable(f"ONNX Runtime cannot pass this dtype: {reason}") from None
            raise Refused([refusal(self._model, RUNTIME.title, action, reason)]) from None


def refusal(model: Model, runtime: str, action: str, reason: str) -> Finding:
    """A runtime's error, at the node that it names."""
    finding = Finding(Kind.REFUSED, f"onnx.{action}", f"{runtime} cannot {action} it: {reason}")
    names = _NODE_NAME.findall(reason)
    return next((finding.at(n) for n in model.nodes() if n.attributes[NAME] in names), finding)


def open_cpu(model: Model, settings: Settings, policy: Policy) -> OnnxRunner:
    return OnnxRunner(model, settings, policy, webgpu=False)


def open_webgpu(model: Model, settings: Settings, policy: Policy) -> OnnxRunner:
    return OnnxRunner(model, settings, policy, webgpu=True)
