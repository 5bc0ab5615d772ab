"""An ONNX Runtime session. This module is imported in the worker process only."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime

from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.worker.vulkan import device_in, log_devices

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: ``y = Relu(x) * x`` on four floats, at opset 17: small enough to keep serialized.
_KNOWN_PROGRAM = (
    b"\x08\x08:C\n\x0c\n\x01x\x12\x01r\x22\x04Relu\n\x0e\n\x01r\n\x01x\x12\x01y\x22\x03Mul"
    b"\x12\x01gZ\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x04"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x04B\x02\x10\x11"
)
_KNOWN_INPUT, _KNOWN_ANSWER = [-1.0, 0.5, 2.0, 3.0], [0.0, 0.25, 4.0, 9.0]


class Session:
    """Building one readies the provider; ``load`` then takes the model."""

    def __init__(self, webgpu: bool) -> None:
        self._devices: list[Any] = []
        self._session: Any = None
        if webgpu:
            self._register_webgpu()
            self._prove_webgpu()
            # The provider closes its device with the last session. This keeps the proven one open.
            self._proof = self._session

    def adapter(self) -> str:
        provider = "CPU provider"
        if self._devices:
            # The provider's list of devices says what the machine has, not what it computes on.
            # A worker's stderr is a file, in which the Vulkan loader has named that device.
            log = os.pread(2, os.fstat(2).st_size, 0).decode(errors="replace")
            version = self._devices[0].ep_metadata["version"]
            provider = f"WebGPU provider {version} on {device_in(log)}"
        return f"ONNX Runtime {onnxruntime.__version__}, {provider}"

    def load(
        self, model: str | bytes, optimize: bool = True, copy: str = ""
    ) -> list[tuple[str, str, bool]]:
        """Returns each node that is left after optimization: name, op, and whether on the GPU.

        The graph of those nodes is written to the path ``copy``, if one is given.
        """
        options = onnxruntime.SessionOptions()
        if copy:
            options.optimized_model_filepath = copy
            weights = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(weights, "weights.bin")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if self._devices:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            options.add_provider_for_devices(self._devices, {})
        providers = None if self._devices else ["CPUExecutionProvider"]
        self._session = None
        self._session = _open(model, options, providers)
        if not self._devices:
            return []
        return [
            (node.name, node.op_type, part.ep_name != "CPUExecutionProvider")
            for part in self._session.get_provider_graph_assignment_info()
            for node in part.get_nodes()
        ]

    def run(self, feeds: dict[str, Array]) -> list[Array]:
        outputs: list[Array] = self._session.run(None, feeds)
        return outputs

    def _register_webgpu(self) -> None:
        import onnxruntime_ep_webgpu as plugin

        log_devices()
        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
        devices = onnxruntime.get_ep_devices()
        self._devices = [device for device in devices if device.ep_name == plugin.get_ep_name()][:1]
        if not self._devices:
            raise Unavailable("it found no adapter")

    def _prove_webgpu(self) -> None:
        if not all(on_gpu for _, _, on_gpu in self.load(_KNOWN_PROGRAM)):
            raise Unavailable("it left the known-answer program on the CPU")
        answer = self.run({"x": np.array(_KNOWN_INPUT, np.float32)})[0].tolist()
        if answer != _KNOWN_ANSWER:
            raise Unavailable(f"the known-answer program gave {answer}, expected {_KNOWN_ANSWER}")


def _open(model: str | Path | bytes, options: Any, providers: list[str] | None) -> Any:
    def session(source: str | Path | bytes) -> Any:
        # With fallback on, a provider that fails is silently replaced by the CPU's.
        return onnxruntime.InferenceSession(source, options, providers, enable_fallback=0)

    try:
        return session(model)
    except Exception as error:
        if isinstance(model, bytes) or "escapes model directory" not in str(error):
            raise
    from pytest_edgeconform.backends.onnx.plain_folder import without_links

    with without_links(Path(model)) as plain:
        return session(plain)
