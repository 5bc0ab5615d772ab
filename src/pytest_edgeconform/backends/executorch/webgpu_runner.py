"""Runs a WebGPU program: on the real runtime if the user has one, else on the reference."""

import functools
import importlib.util
import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.backends.executorch import loader
from pytest_edgeconform.backends.executorch.bindings import BindingsRunner
from pytest_edgeconform.backends.executorch.executable import ExecutableRunner
from pytest_edgeconform.backends.executorch.runtime import (
    RUNTIME,
    WEBGPU_MARK,
    any_has,
    located,
    named_runner,
    runner_series,
)
from pytest_edgeconform.checks.findings import Finding, Kind, Level, Refused
from pytest_edgeconform.errors import EdgeError, Unavailable, UsageError, install_hint
from pytest_edgeconform.formats import pte
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.worker.vulkan import DRIVER_ADVICE, drivers, vulkan_env

if TYPE_CHECKING:
    from pytest_edgeconform.backends.base import Runner, Settings
    from pytest_edgeconform.backends.executorch.reference import ReferenceRunner
    from pytest_edgeconform.checks.policy import Policy
    from pytest_edgeconform.formats.graph import Array, Model

#: ``relu(a @ b) - a`` for two float32[4,4] inputs, lowered with ``WebGPUPartitioner``. It gives the
#: compile option ``webgpu_record_q4gsw_decode_route`` its default value, one zero byte.
KNOWN_ANSWER = Path(__file__).with_name("webgpu_known_answer.pte")
#: The same, but for the option's length of two. The WebGPU runtime refuses that; Vulkan's never
#: looks at the option.
BAD_OPTION = KNOWN_ANSWER.with_stem("webgpu_known_answer_bad_option")

#: Text that only Vulkan's runtime has.
_VULKAN_MARK = b"Could not find ShaderInfo"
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

    def __init__(self, model: Model, executable: Path, version: str) -> None:
        super().__init__(model, executable)
        self._model, self._version = model, version
        if not runner_series(executable):
            self.adapter += f"; its version is unknown, and taken to be {version}"

    def open_lasting(self) -> Runner:
        purpose = "executor_runner keeps no state between runs, so the A, B, A check"
        return _reference(self._model, self._version, purpose, "leave that check out")


def open_runner(model: Model, settings: Settings, policy: Policy) -> Runner:
    version = settings["version"]
    if named := named_runner(settings):
        # Not Unavailable: that would let the profile pass a file in place of the named runtime.
        if not (executable := located(named)):
            raise UsageError(f"the WebGPU runner {named} is not an executable file")
        if failure := _other_version(executable, version) or _failure(executable):
            raise UsageError(f"the WebGPU runner {named} {failure}")
        return ProcessRunner(model, executable, version)
    if version == RUNTIME.own() and bindings_have_runtime():
        if not (failure := _failure(None)):
            return RealRunner(model, None)
        message = f"using the reference executor: the WebGPU runtime in your bindings {failure}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    with loader.asking(model, version) as asked:
        advice = "name an executor_runner with the setting runner"
        runner = _reference(model, version, "running for webgpu", advice)
    if not asked:
        runner.adapter += f", without the loader of ExecuTorch {version}"
    return runner


def _other_version(executable: Path, version: str) -> str:
    """A runner that is newer than every edition shows the ops of the last."""
    series = runner_series(executable)
    if series in (None, editions.nearest(RUNTIME.family, version).series):
        return ""
    return (
        f"has the ops of ExecuTorch {series}, so it cannot judge for {version}; "
        f"set version={series}, or name no runner"
    )


def _reference(model: Model, version: str, purpose: str, alternative: str) -> ReferenceRunner:
    try:
        from pytest_edgeconform.backends.executorch.reference import ReferenceRunner
    except ImportError as error:
        raise Unavailable(
            f"{purpose} needs torch ({error}); install it with: "
            f"{install_hint('executorch')}, or {alternative}"
        ) from error
    return ReferenceRunner(model, version)


def bindings_have_runtime() -> bool:
    """Looks into the package's libraries, which is much quicker than importing it."""
    return any_has(_libraries(), WEBGPU_MARK)


def _libraries() -> list[Path]:
    spec = importlib.util.find_spec("executorch")
    return [
        library
        for package in (spec and spec.submodule_search_locations) or ()
        for folder in ("lib", "extension/pybindings")
        for library in Path(package, folder).glob("*")
        if {".so", ".dylib"} & set(library.suffixes) and library.is_file()
    ]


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
    return any_has(files, WEBGPU_MARK) and not any_has(files, _VULKAN_MARK)
