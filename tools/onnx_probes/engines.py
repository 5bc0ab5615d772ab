"""The runtimes that probes are tried on. Each stays loaded from one probe to the next."""

import base64
import re
from functools import partial

import numpy as np

from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.backends.onnx import WEBGPU
from pytest_edgeconform.backends.onnx.runner import reason_of, start
from pytest_edgeconform.backends.web import ONNX_RUNTIME, chromium
from pytest_edgeconform.backends.web.onnx_runner import EXPORTS, assignments
from pytest_edgeconform.worker import WorkerDied, WorkerError
from tools.onnx_probes.probe import Probe, model_of

_TIMEOUT = 120


class Failed(Exception):
    """The runtime refused a probe, or crashed on it."""


class Native:
    """ONNX Runtime in a worker, on its WebGPU provider or on the CPU."""

    def __init__(self, webgpu: bool, version: str | None = None) -> None:
        settings = WEBGPU.settings(
            {"timeout": _TIMEOUT} | ({"version": version} if version else {})
        )
        self._start = partial(start, webgpu, settings)
        self._worker = self._start()

    def load(self, probe: Probe) -> list[tuple[str, str, bool]]:
        """The name and the op of each node, and whether it is on the GPU."""
        return self._call("load", probe.data)

    def run(self, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        return self._call("run", feeds)

    def close(self) -> None:
        self._worker.close()

    def _call(self, *request):
        try:
            return self._worker.call(*request)
        except (WorkerError, WorkerDied) as error:
            if isinstance(error, WorkerDied):
                self._worker = self._start()
            raise Failed(reason_of(error)) from None


_OPEN = """async (file) => {
  globalThis.lines = [];
  for (const level of ["log", "info", "debug", "warn", "error"])
    console[level] = (...words) => lines.push(words.join(" "));
  globalThis.ort = await import(new URL(file, location));
  ort.env.wasm.numThreads = 1;
}"""
_LOAD = """async (model) => {
  // The device is given up with the last session, so the old one outlives this load.
  const old = globalThis.session;
  lines.length = 0;
  globalThis.session = await ort.InferenceSession.create(
    Uint8Array.fromBase64(model), {executionProviders: ["webgpu"], logSeverityLevel: 0});
  await old?.release();
  return lines.filter((line) => line.includes("VerifyEachNodeIsAssignedToAnEp"));
}"""
_RUN = """async (feeds) => {
  const arrays = {float32: Float32Array, float64: Float64Array, int64: BigInt64Array,
    int32: Int32Array, uint32: Uint32Array, int16: Int16Array, int8: Int8Array};
  const tensors = feeds.map(([name, type, dims, data]) => [name, new ort.Tensor(
    type, new (arrays[type] ?? Uint8Array)(Uint8Array.fromBase64(data).buffer), dims)]);
  const results = await session.run(Object.fromEntries(tensors));
  return session.outputNames.map((name) => results[name]).map(({type, dims, data}) =>
    [type, dims, new Uint8Array(data.buffer, data.byteOffset, data.byteLength).toBase64()]);
}"""
#: Takes JSON, and gives a function's result or its error as JSON.
_GUARD = """(text) => (%s)(JSON.parse(text)).then(
  (value) => ({value}), (error) => ({error: String(error)})).then(JSON.stringify)"""
#: Any other error may leave the library unfit for the next probe.
_PLAIN_REFUSAL = re.compile(r"ERROR_CODE|\[WebGPU\] Kernel")


class Web:
    """A build of ONNX Runtime Web, in one tab. The backend's runner takes a new one per fault."""

    def __init__(self, settings: Settings) -> None:
        package = ONNX_RUNTIME.package(settings, "onnx-web")
        self._settings, self._entry = settings, package.entry(EXPORTS[settings["build"]])
        files = (package.folder / self._entry).parent.iterdir()
        self._files = {path.relative_to(package.folder).as_posix(): str(path) for path in files}
        self._tab: int | None = None

    def load(self, probe: Probe) -> list[tuple[str, str, bool]]:
        lines = self._call(_LOAD, base64.b64encode(probe.data).decode())
        return assignments(model_of(probe), lines) or []

    def run(self, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        sent = [
            [name, array.dtype.name, list(array.shape), base64.b64encode(array.tobytes()).decode()]
            for name, array in feeds.items()
        ]
        return [
            np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
            for dtype, shape, data in self._call(_RUN, sent)
        ]

    def close(self) -> None:
        chromium.close_all()

    def _call(self, script: str, argument: object):
        browser = chromium.running(self._settings)
        if self._tab is None:
            self._tab = browser.call("open", "", self._files)
            browser.call("call", self._tab, _GUARD % _OPEN, self._entry, {})
        try:
            reply, _ = browser.call("call", self._tab, _GUARD % script, argument, {})
        except (WorkerError, WorkerDied) as error:
            self._tab = None
            raise Failed(str(error)) from None
        if "error" not in reply:
            return reply["value"]
        if not _PLAIN_REFUSAL.search(reply["error"]):
            browser.call("close", self._tab)
            self._tab = None
        raise Failed(reason_of(Exception(reply["error"])))
