"""The lowerer of the ``webgpu`` backend."""

import importlib

import executorch  # noqa: F401 - fails if it is missing; its compiler loads on a cache miss only

from pytest_edgeconform.backends.base import Job, Settings
from pytest_edgeconform.backends.executorch import TOOLCHAIN as TOOLCHAIN
from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.formats.graph import Origin


def preload(settings: Settings) -> None:
    RUNTIME.require_pair()
    importlib.import_module(f"{__package__}.vulkan_lowering")


def lower(job: Job) -> dict[str, Origin]:
    from pytest_edgeconform.backends.executorch import vulkan_lowering

    return vulkan_lowering.lower(job)
