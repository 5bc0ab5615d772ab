import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from _pytest.pytester import SysModulesSnapshot

from pytest_edgeconform import names
from pytest_edgeconform.runtimes.base import runtimes_folder


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a Vulkan driver, hardware or software")
    config.addinivalue_line("markers", "browser: needs Chromium, and the runtimes for it")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from pytest_edgeconform.worker.vulkan import driver_found

        if not driver_found():
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop("no Vulkan driver; install micromamba and libvulkan1, then run `make setup`")
    if item.get_closest_marker("browser"):
        from pytest_edgeconform.backends import web
        from pytest_edgeconform.backends.web.chromium import executable

        runtimes = web.ONNX_RUNTIME, web.LITERT_RUNTIME
        if not (executable(None) and all(runtime.installed({}) for runtime in runtimes)):
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop("no Chromium, or no runtimes for it; install it and npm, then run `make setup`")


@pytest.fixture(autouse=True)
def _no_remembered_names():
    """The names in one test's damaged files must not change the messages of the next."""
    names._with_line_breaks.clear()


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    """One empty cache for the run, the user's downloads, and libraries that stay imported."""
    base = tmp_path_factory.getbasetemp().resolve()
    run = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def forget_test_files(snapshot):
        # pytester would forget every new module, and torch cannot be imported twice.
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.startswith(str(base)):
                del sys.modules[name]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SysModulesSnapshot, "restore", forget_test_files)
        # The runtimes that `make setup` installed are the one part of the user's cache that shows.
        (run / "cache").mkdir(exist_ok=True)
        with suppress(FileExistsError):
            (run / "cache" / "runtimes").symlink_to(runtimes_folder().absolute())
        patch.setenv("EDGECONFORM_CACHE", str(run / "cache"))
        # pytester moves HOME.
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
        yield
