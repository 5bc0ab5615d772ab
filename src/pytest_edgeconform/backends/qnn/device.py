"""Runs a program on an attached device, with ExecuTorch's ``qnn_executor_runner``."""

from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.backends.adb import Device, Workspace
from pytest_edgeconform.backends.qnn.sdk import Sdk, present
from pytest_edgeconform.backends.qnn.target import Target
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.formats.graph import Model, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

_RUNNER = "qnn_executor_runner"
_BUILT = (
    f"examples/qualcomm/executor_runner/{_RUNNER}",
    "backends/qualcomm/libqnn_executorch_backend.so",
)
#: Each run is a new process, so earlier inputs are replayed: enough for A, B, A on one load.
_REPLAYED = 3
_LOG_LINES = 20


class DeviceRunner:
    """``files`` are the runner and its libraries, from ``device_files``."""

    level = Level.DEVICE
    findings: Sequence[Finding] = ()

    def __init__(self, model: Model, device: Device, files: Sequence[Path], on: str) -> None:
        _require_runnable(model)
        self._model, self._runs = model, 0
        self._history: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_REPLAYED))
        self._workspace = Workspace(device)
        try:
            phone = device.shell("getprop", "ro.product.model")
            self.adapter = f"{on}, {phone} ({device.serial})"
            for file in files:
                self._workspace.push(file, file.name)
            self._workspace.push(model.path, "model.pte")
            device.shell("chmod", "700", f"{self._workspace.path}/{_RUNNER}")
            for method in model.methods:
                self._execute(method, "qnn.device-load", f"{method} does not load")
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        graph, history = self._model.methods[method], self._history[method]
        self._runs += 1
        names = [f"input_{self._runs}_{position}.raw" for position in range(len(inputs))]
        for name, tensor, array in zip(names, graph.inputs, inputs, strict=True):
            self._workspace.write(name, array.transpose(_order(tensor)).tobytes())
        history.append(" ".join(names))
        try:
            self._execute(method, "qnn.device-run", f"running {method} fails")
        except Refused:
            history.clear()
            raise
        last = len(history) - 1
        return [
            _decode(self._workspace.read(f"outputs/output_{last}_{position}.raw"), tensor, position)
            for position, tensor in enumerate(graph.outputs)
        ]

    def close(self) -> None:
        self._workspace.close()

    def _execute(self, method: str, rule: str, what: str) -> None:
        """Run the method's history. With none, the runner loads the method and ends."""
        workspace = self._workspace
        lines = "".join(f"{line}\n" for line in self._history[method])
        workspace.write("input_list.txt", lines.encode())
        # An output that is left from the run before must not pass for this one's.
        workspace.device.shell("rm", "-rf", f"{workspace.path}/outputs")
        workspace.device.shell("mkdir", f"{workspace.path}/outputs")
        status, log = workspace.execute(
            f"./{_RUNNER}",
            *("--model_path", "model.pte"),
            *("--input_list_path", "input_list.txt"),
            *("--output_folder_path", "outputs"),
            *("--method_index", str(list(self._model.methods).index(method))),
            env={"LD_LIBRARY_PATH": ".", "ADSP_LIBRARY_PATH": "."},
        )
        if status:
            headline = f"{what} on {workspace.device}: {_RUNNER} exited with status {status}"
            message = "\n".join([headline, *log.splitlines()[-_LOG_LINES:]])
            raise Refused([Finding(Kind.REFUSED, rule, message)])


def device_files(sdk: Sdk, build: str | None, targets: Sequence[Target]) -> list[Path]:
    """The user's build of the runner, and the SDK's libraries for these targets."""
    if build is None:
        raise Unavailable(
            f"a device needs {_RUNNER}: build ExecuTorch for Android with its QNN backend, "
            "and name the build folder in the setting android_build"
        )
    built = present([Path(build).expanduser() / name for name in _BUILT], "android_build")
    names = dict.fromkeys(name for target in targets for name in _libraries(target))
    return built + present([sdk.device_root() / "lib" / name for name in names], sdk.title)


def _libraries(target: Target) -> list[str]:
    htp = f"HtpV{target.htp}"
    on_cpu, on_dsp = {
        "htp": (
            ["Htp", "HtpPrepare", f"{htp}Stub"],
            [f"hexagon-v{target.htp}/unsigned/libQnn{htp}Skel.so"],
        ),
        "lpai": (["Lpai", "LpaiStub"], [f"lpai-v{target.lpai}/signed/libQnnLpaiSkel.so"]),
        "gpu": (["Gpu"], []),
    }[target.accelerator]
    return [f"aarch64-android/libQnn{name}.so" for name in ("System", *on_cpu)] + on_dsp


def _require_runnable(model: Model) -> None:
    tensors = [t for graph in model.methods.values() for t in (*graph.inputs, *graph.outputs)]
    if model.data_files or any(t.bounds or t.details.get("scalar") for t in tensors):
        raise Unavailable(
            f"{_RUNNER} takes one file whose inputs and outputs are tensors of fixed shapes, "
            f"and {model.path.name} is not such a file"
        )


def _order(tensor: Tensor) -> tuple[int, ...]:
    return tensor.dim_order or tuple(range(tensor.rank or 0))


def _decode(data: bytes, tensor: Tensor, position: int) -> Array:
    size = (tensor.numel or 0) * np.dtype(tensor.dtype).itemsize
    if len(data) != size:
        message = f"the device wrote {len(data)} bytes for output {position}, expected {size}"
        raise Refused([Finding(Kind.WRONG, "qnn.device-output", message)])
    order, shape = _order(tensor), tensor.shape or ()
    stored = np.frombuffer(data, tensor.dtype).reshape([int(shape[axis]) for axis in order])
    return stored.transpose(np.argsort(order).tolist()).copy()
