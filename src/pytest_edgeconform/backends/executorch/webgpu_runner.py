"""Runs a WebGPU program: on the real runtime if the user has one, else on the reference."""

import functools
import importlib.util
import mmap
import os
import shutil
import warnings
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.backends.executorch import loader
from pytest_edgeconform.backends.executorch.bindings import BindingsRunner
from pytest_edgeconform.backends.executorch.executable import ExecutableRunner
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused
from pytest_edgeconform.errors import EdgeError, Unavailable, UsageError, install_hint
from pytest_edgeconform.formats import pte
from pytest_edgeconform.worker.vulkan import DRIVER_ADVICE, drivers, vulkan_env

if TYPE_CHECKING:
    from pytest_edgeconform.backends.base import Runner, Settings
    from pytest_edgeconform.checks.policy import Policy
    from pytest_edgeconform.formats.graph import Array, Model

RUNNER_VARIABLE = "EDGECONFORM_WEBGPU_RUNNER"

#: ``relu(a @ b) - a`` for two float32[4,4] inputs, lowered with ``WebGPUPartitioner``. It gives the
#: compile option ``webgpu_record_q4gsw_decode_route`` its default value, one zero byte.
KNOWN_ANSWER = Path(__file__).with_name("webgpu_known_answer.pte")
#: The same, but for the option's length of two. The WebGPU runtime refuses that; Vulkan's never
#: looks at the option.
BAD_OPTION = KNOWN_ANSWER.with_stem("webgpu_known_answer_bad_option")

#: Text that only the WebGPU runtime has, and text that only Vulkan's has.
_MARK, _VULKAN_MARK = b"WebGPU prepack: ", b"Could not find ShaderInfo"
_DEVICE_ERROR = "WebGPU device error"


class RealRunner:
    """The real runtime, in an executable or else in the Python bindings."""

    level = Level.RUNTIME
    findings: Sequence[Finding] = ()

    def __init__(self, model: Model, executable: Path | None) -> None:
        env = vulkan_env()
        names = dict.fromkeys(manifest.stem for manifest in drivers())
        adapter = "WebGPU on " + (" or ".join(names) or "its default GPU")
        self._runner = (
            ExecutableRunner(model, executable, adapter=adapter, env=env)
            if executable
            else BindingsRunner(model, adapter=adapter, env=env)
        )
        self.adapter = self._runner.adapter
        try:
            self._heed_log()
        except Refused:
            self.close()
            raise

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        outputs = self._runner.run(inputs, method)
        self._heed_log()
        return outputs

    def close(self) -> None:
        self._runner.close()

    def _heed_log(self) -> None:
        """When the GPU rejects its work, the runtime prints that and reports success."""
        for line in self._runner.log.splitlines():
            if line.startswith(_DEVICE_ERROR):
                message = f"the GPU rejects the work, which the runtime does not report\n{line}"
                raise Refused([Finding(Kind.WRONG, "webgpu.device-error", message)])


class ProcessRunner(RealRunner):
    """The real runtime in an executable, which forgets each run."""

    def __init__(self, model: Model, executable: Path) -> None:
        super().__init__(model, executable)
        self._model = model

    def open_lasting(self) -> Runner:
        purpose = "executor_runner keeps no state between runs, so the A, B, A check"
        return _reference(self._model, purpose, "leave that check out")


def open_runner(model: Model, settings: Settings, policy: Policy) -> Runner:
    if named := settings["runner"] or os.environ.get(RUNNER_VARIABLE):
        # Not Unavailable: that would let the profile pass a file in place of the named runtime.
        if not (found := shutil.which(os.path.expanduser(named))):
            raise UsageError(f"the WebGPU runner {named} is not an executable file")
        executable = Path(found).absolute()
        if failure := _failure(executable):
            raise UsageError(f"the WebGPU runner {named} {failure}")
        return ProcessRunner(model, executable)
    if bindings_have_runtime():
        if not (failure := _failure(None)):
            return RealRunner(model, None)
        message = f"using the reference executor: the WebGPU runtime in your bindings {failure}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    with loader.asking(model):
        return _reference(
            model, "running for webgpu", "name an executor_runner with the setting runner"
        )


def _reference(model: Model, purpose: str, alternative: str) -> Runner:
    try:
        from pytest_edgeconform.backends.executorch.reference import ReferenceRunner
    except ImportError as error:
        raise Unavailable(
            f"{purpose} needs torch ({error}); install it with: "
            f"{install_hint('executorch')}, or {alternative}"
        ) from error
    return ReferenceRunner(model)


def bindings_have_runtime() -> bool:
    """Looks into the package's libraries, which is much quicker than importing it."""
    return _any_has(_libraries(), _MARK)


def _libraries() -> list[Path]:
    spec = importlib.util.find_spec("executorch")
    return [
        library
        for package in (spec and spec.submodule_search_locations) or ()
        for folder in ("lib", "extension/pybindings")
        for library in Path(package, folder).glob("*")
        if {".so", ".dylib"} & set(library.suffixes) and library.is_file()
    ]


def _any_has(files: Sequence[Path], text: bytes) -> bool:
    for path in files:
        with (
            suppress(OSError, ValueError),  # It cannot be read, or it is empty.
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            if data.find(text) >= 0:
                return True
    return False


@functools.cache
def _failure(executable: Path | None) -> str:
    """Why the runtime cannot be trusted, if so. With no usable adapter it returns garbage."""
    left = np.arange(-8, 8, dtype=np.float32).reshape(4, 4)
    right = left.T % 5 - 2
    try:
        with closing(RealRunner(pte.read(KNOWN_ANSWER), executable)) as runner:
            (answer,) = runner.run([left, right], "forward")
    except EdgeError as error:
        return f"cannot run a known-answer program: {error}"
    if not np.array_equal(answer, np.maximum(left @ right, 0) - left):
        return f"gets a known-answer program wrong, as it does with no usable GPU; {DRIVER_ADVICE}"
    if _is_webgpu(executable):
        return ""
    return (
        "gives no sign of being the WebGPU runtime: it ignores an option that this runtime checks, "
        "as a Vulkan build does; build it with EXECUTORCH_BUILD_WEBGPU=ON and "
        "EXECUTORCH_BUILD_VULKAN=OFF"
    )


def _is_webgpu(executable: Path | None) -> bool:
    """Tells it from a Vulkan build, which runs the same files under the same delegate id.

    Behaviour shows through a wrapper script and a shared library. The text in the binary is for a
    version of the runtime that does not have the option.
    """
    try:
        RealRunner(pte.read(BAD_OPTION), executable).close()
    except Refused:
        return True
    files = [executable] if executable else _libraries()
    return _any_has(files, _MARK) and not _any_has(files, _VULKAN_MARK)
