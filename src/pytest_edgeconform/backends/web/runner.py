"""What the runners of both libraries share: a tab, the trust in it, and the verdict on errors."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.backends.web import chromium
from pytest_edgeconform.backends.web.tab import Library, Reply, Tab
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.summary import total_size
from pytest_edgeconform.worker import WorkerDied

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: The known-answer programs square these. fp16 cannot hold the last square, odd and past 2048.
_KNOWN_INPUT = [[1.0, -2.0, 3.0, 47.0]]
#: A tab's memory never shrinks, so one that has held a file of this many bytes is not used again.
_LARGE = 32 * 2**20
_IDLE_TABS = 3
_CONSOLE_LINES, _NOTES = 20, 5
#: Both libraries print all of their native log as errors. These lines of it report no fault.
_CHATTER = re.compile(
    r"\S+ \S+ \[[VI]:onnxruntime|INFO: |VERBOSE: |I\d{4} "
    r"|.*(NPU accelerator|VerifyEachNodeIsAssignedToAnEp)"
)
#: Colours, and the time and place in the source with which ONNX Runtime starts a line.
_NOISE = re.compile(r"\x1b\[[\d;]*m|[\d-]+ [\d:.]+ \[[WEF]:onnxruntime[^\]]*\] ")
_PAST_LIMIT = re.compile(r"(exceed(s|ed)|larger than) (the )?max|maximum .* limit", re.IGNORECASE)


class WebRunner(ABC):
    """One file in a tab of the kept browser."""

    level = Level.RUNTIME

    def __init__(self, model: Model, settings: Settings, library: Library, title: str) -> None:
        self.model, self.settings = model, settings
        self._library, self._title = library, title
        self._key = library.package.folder, library.subpath, settings["limits"]
        self._loaded: tuple[Mapping[str, object], Mapping[str, Path | bytes]] | None = None
        self._lost: WorkerDied | None = None
        self._closed = False
        self._tab = self._take_tab()
        gpu = self._tab.gpu
        self.adapter = f"{title} in Chromium {self._tab.browser.version}, {gpu['name']}"
        self.adapter += " (software)" * gpu["software"]
        self.findings: list[Finding] = []
        #: ``console`` has the errors and warnings of the load and of the runs so far.
        self.details: dict[str, Any] = {
            "gpu": gpu,
            "console": [],
            "notes": [_limits(gpu, settings)],
        }

    @abstractmethod
    def refusal(self, action: str, reply: Reply) -> list[Finding]:
        """Why the library threw."""

    def close(self) -> None:
        tab, self._lost = self._tab, self._lost or WorkerDied("the file has been closed")
        if self._closed or not tab.alive:
            return
        self._closed = True
        if total_size(self.model) >= _LARGE:
            return tab.close()
        tab.browser.idle.append((self._key, tab))
        if len(tab.browser.idle) > _IDLE_TABS:
            tab.browser.idle.pop(0)[1].close()

    def load(self, options: Mapping[str, object], files: Mapping[str, Path | bytes]) -> Reply:
        """Load ``files["model"]`` in place of whatever the tab holds."""
        self._loaded = None
        reply = self._call("load", options, files=files)
        self._loaded = options, files
        self.details["notes"][1:] = [f"console: {line}" for line in _complaints(reply)[:_NOTES]]
        return reply

    def evaluate(self, options: Mapping[str, object], inputs: Sequence[Array]) -> list[Array]:
        return self._call("run", options, arrays=inputs).arrays

    def require_fp16(self, reason: str) -> None:
        """Without this feature a library computes in fp32 or on the CPU, and says nothing."""
        if "shader-f16" not in self._tab.gpu["features"]:
            raise self.no_fp16(f"{reason}, and this adapter has no fp16 (shader-f16)")

    def no_fp16(self, message: str) -> Refused:
        remedy = "check it on a machine whose GPU has fp16, or check a float32 file in fp32"
        message = f"{message}: {self._tab.gpu['name']}"
        return Refused([Finding(Kind.UNVERIFIED, "web.precision", message, remedy)])

    def known_answer(self, tab: Tab, options: Mapping[str, object]) -> str:
        """Square four numbers on the GPU. Returns the precision in which that was done."""
        import numpy as np

        given = np.array(_KNOWN_INPUT, np.float32)
        program = Path(__file__).with_name(f"known_answer.{self.model.format}")
        reply = tab.call("load", options, files={"model": program})
        if not (reply.error or reply.spoiled):
            reply = tab.call("run", {}, arrays=[given])
        if reply.error or reply.spoiled:
            fault = [*reply.gpu_errors, reply.error or "an error"][0].splitlines()[0]
        elif not reply.value["dispatches"]:
            fault = "it left a program with a known answer to the CPU"
        elif not np.allclose(reply.arrays[0], given**2, rtol=1e-3, atol=0):
            fault = f"the squares of {given[0]} came out as {reply.arrays[0].ravel()}"
        else:
            return "fp32" if np.array_equal(reply.arrays[0], given**2) else "fp16"
        tab.close()
        advice = "try a later browser" if tab.gpu["software"] else "set adapter=software"
        raise Unavailable(f"{self._title} does not work on {tab.gpu['name']} ({fault}); {advice}")

    def _take_tab(self) -> Tab:
        browser = chromium.running(self.settings)
        for entry in reversed(browser.idle):
            if entry[0] == self._key:
                browser.idle.remove(entry)
                idle: Tab = entry[1]
                # It may have crashed while it waited, which is no fault of this file.
                with suppress(WorkerDied):
                    if not idle.call("unload", {}).spoiled:
                        return idle
                return self._take_tab()
        tab = Tab(browser, self._library, self.settings["limits"])
        self.known_answer(tab, {})
        return tab

    def _call(self, action: str, options: Mapping[str, object], **payload: Any) -> Reply:
        if self._lost:
            raise self._lost
        if not self._tab.alive:
            # An earlier error spoiled the tab, or another file took the browser down.
            self._tab = self._take_tab()
            if self._loaded:
                self._call("load", self._loaded[0], files=self._loaded[1])
        try:
            reply = self._tab.call(action, options, timeout=self.settings["timeout"], **payload)
        except WorkerDied as error:
            self._lost = error
            raise
        complaints = [*_complaints(reply), *reply.gpu_errors]
        console = self.details["console"]
        console[:] = list(dict.fromkeys([*console, *complaints]))[:_CONSOLE_LINES]
        if reply.gpu_errors:
            raise Refused([self._gpu_fault(reply)])
        if reply.error:
            raise Refused(self.refusal(action, reply))
        return reply

    def _gpu_fault(self, reply: Reply) -> Finding:
        """The first error, which causes the others."""
        error = reply.gpu_errors[0].strip().splitlines()[0].partition(" This adapter supports")[0]
        kind = Kind.REFUSED if reply.error else Kind.WRONG
        outcome = "" if reply.error else f", and {self._title} carries on with wrong numbers"
        if not _PAST_LIMIT.search(error):
            return Finding(kind, "web.gpu-error", f"WebGPU reported an error{outcome}: {error}")
        remedy = "split the tensor, or the op's inputs, into smaller parts"
        if error.startswith("Texture size"):
            remedy += " (often the batch of a batched matmul, such as windows times heads)"
        device = "this adapter"
        if self.settings["limits"] == "default":
            device = "a default WebGPU device"
            remedy += "; if your visitors all have larger GPUs, set limits=adapter"
        return Finding(
            kind, "web.limit", f"it is past a limit of {device}{outcome}: {error}", remedy
        )


def _limits(gpu: Mapping[str, Any], settings: Settings) -> str:
    limits = gpu["limits"]
    whose = "those of a default WebGPU device"
    if settings["limits"] == "adapter":
        whose = "this adapter's own, which a visitor's device may lack"
    return (
        f"the limits were {whose}: {limits['maxStorageBufferBindingSize'] / 2**20:.0f} MiB a "
        f"binding, {limits['maxBufferSize'] / 2**20:.0f} MiB a buffer, and "
        f"{limits['maxStorageBuffersPerShaderStage']} buffers a shader"
    )


def _complaints(reply: Reply) -> list[str]:
    lines = (text for level, text in reply.console if level in ("error", "warn"))
    kept = (_NOISE.sub("", line).strip() for line in lines if not _CHATTER.match(line))
    return list(dict.fromkeys(filter(None, kept)))
