import os

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a Vulkan driver, hardware or software")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from pytest_edgeconform.worker.vulkan import driver_found

        if not driver_found():
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop("no Vulkan driver; install micromamba and libvulkan1, then run `make setup`")
