"""Finds and starts the browser, and keeps it for the rest of the process."""

import os
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.errors import Unavailable, install_hint
from pytest_edgeconform.worker import Worker, WorkerDied, WorkerError

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_ADVICE = (
    "install Chromium (`apt install chromium`, or `playwright install chromium`), "
    "or name it with the setting browser"
)
_VULKAN = ("--enable-features=Vulkan", "--use-angle=vulkan", "--disable-vulkan-surface")
_FLAGS = {
    "software": ("--use-webgpu-adapter=swiftshader",),
    "hardware": ("--ignore-gpu-blocklist", *(_VULKAN if sys.platform == "linux" else ())),
}
#: Without the last two, a slow run is taken for a hang, and one crash costs later files the GPU.
_ALWAYS = ("--enable-unsafe-webgpu", "--disable-gpu-watchdog", "--disable-gpu-process-crash-limit")
_HAS_HARDWARE = """async () =>
    JSON.stringify((await navigator.gpu?.requestAdapter())?.info.isFallbackAdapter === false)"""
#: The seconds allowed for starting the browser or a library, which no file has a part in.
START_TIMEOUT = 180.0
#: Chromium makes a socket below its temporary folder, and a socket's path must be short.
_LONGEST_TEMP = 36

_running: dict[tuple[str | None, str], Chromium] = {}


class Chromium:
    """A browser in a worker process. It ends with this process, or when it is lost."""

    def __init__(self, executable: str | None, adapter: str) -> None:
        #: The tabs that no runner holds, oldest first, each with what it was opened for.
        self.idle: list[tuple[object, Any]] = []
        short = len(tempfile.gettempdir()) <= _LONGEST_TEMP
        folder = tempfile.mkdtemp(prefix="edgeconform-", dir=None if short else "/tmp")
        #: Holds all that the browser writes, and is removed with it.
        self.folder = folder
        self._worker = Worker(
            "pytest_edgeconform.worker.browser:Browser",
            executable,
            [*_ALWAYS, *_FLAGS[adapter]],
            env={"TMPDIR": folder, "XDG_CONFIG_HOME": folder, "OPENBLAS_NUM_THREADS": "1"},
        )
        self._owner = os.getpid()
        self._end = weakref.finalize(self, _end, self._worker, folder, self._owner)
        try:
            self.version: str = self.call("version")
        except (WorkerError, WorkerDied) as error:
            self.close()
            raise _not_started(executable, error) from None

    @property
    def alive(self) -> bool:
        return self._end.alive and self._owner == os.getpid()

    def call(self, method: str, *arguments: object, timeout: float = START_TIMEOUT) -> Any:
        """Call the worker's ``Browser``. If that fails, the browser is not trusted again."""
        self._worker.timeout = timeout
        try:
            return self._worker.call(method, *arguments)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._end()


def running(settings: Settings) -> Chromium:
    """The browser for these settings, which is started if need be."""
    key = executable(settings["browser"]), settings["adapter"]
    if key not in _running or not _running[key].alive:
        _running[key] = _start(*key)
    return _running[key]


def close_all() -> None:
    while _running:
        _running.popitem()[1].close()


def executable(named: str | None) -> str | None:
    """The browser's path. ``None`` leaves it to Playwright, which may have installed one."""
    if named is None:
        return next(filter(None, map(shutil.which, _NAMES)), None)
    if not (found := shutil.which(os.path.expanduser(named))):
        raise Unavailable(f"browser={named} is not a program that can be run; {_ADVICE}")
    return os.path.abspath(found)


def _start(executable: str | None, adapter: str) -> Chromium:
    if adapter == "hardware" or (adapter == "auto" and _may_have_gpu()):
        browser = Chromium(executable, "hardware")
        if _has_hardware(browser):
            return browser
        browser.close()
    if adapter == "hardware":
        raise Unavailable(
            "the browser finds no hardware GPU for WebGPU; install the GPU's Vulkan driver, "
            "or set adapter=software"
        )
    return Chromium(executable, "software")


def _may_have_gpu() -> bool:
    devices = ("dri/renderD*", "nvidia[0-9]*", "dxg")
    return sys.platform != "linux" or any(any(Path("/dev").glob(name)) for name in devices)


def _has_hardware(browser: Chromium) -> bool:
    try:
        tab = browser.call("open", "", {})
        found, _ = browser.call("call", tab, _HAS_HARDWARE, None, {})
        browser.call("close", tab)
    except WorkerError, WorkerDied:
        return False
    return bool(found)


def _not_started(executable: str | None, error: Exception) -> Unavailable:
    if isinstance(error, WorkerError) and error.type_name == "ModuleNotFoundError":
        return Unavailable(
            f"running in a browser needs Playwright ({error}); install it with: "
            f"{install_hint('web')}"
        )
    if executable is None and "xecutable doesn't exist" in str(error):
        return Unavailable(f"no browser was found; {_ADVICE}")
    lines = str(error).splitlines()
    said = [line.partition("[err]")[2].strip() for line in lines if "[err]" in line]
    cause = said[-1] if said else lines[0].removeprefix("BrowserType.launch: ")
    return Unavailable(f"{executable or 'the browser'} does not start ({cause}); {_ADVICE}")


def _end(worker: Worker, folder: str, owner: int) -> None:
    if owner == os.getpid():
        worker.close()
        shutil.rmtree(folder, ignore_errors=True)
