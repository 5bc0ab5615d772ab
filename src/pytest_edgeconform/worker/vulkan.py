"""Chooses the Vulkan drivers that a GPU worker may use."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from platformdirs import user_cache_path

#: How to get a driver, for the message that says there is none.
DRIVER_ADVICE = (
    "install your GPU's Vulkan driver, or software Vulkan with: "
    f"micromamba create -y -p {Path(sys.prefix, 'vulkan')} -c conda-forge mesa-lavapipe "
    "(either also needs the system's libvulkan1)"
)

_CHOICES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_SYSTEM = (Path("/etc"), Path("/usr/local/share"), Path("/usr/share"))
_DEVICES = Path("/dev")
_DEVICE_NAMES = ("dri/renderD*", "nvidia[0-9]*", "dxg", "mali[0-9]*")
#: Dawn refuses older lavapipes, such as Debian 12's.
_LEAST_SOFTWARE_API = (1, 3)


def vulkan_env() -> dict[str, str]:
    """The variables for a GPU worker.

    The user's own choice of driver stands. Otherwise the runtime is offered the hardware drivers,
    which it prefers, and one software driver.
    """
    env = {
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        "MESA_SHADER_CACHE_DIR": str(user_cache_path("edgeconform") / "shaders"),
    }
    if drivers := _drivers():
        env |= dict.fromkeys(_CHOICES, os.pathsep.join(drivers))
    return {name: os.environ.get(name) or value for name, value in env.items()}


def driver_found() -> bool:
    """Whether a GPU worker has a driver to try. Only the known-answer test shows that it works."""
    return sys.platform == "darwin" or any(map(os.path.exists, _drivers()))


def _drivers() -> list[str]:
    for name in _CHOICES:
        if chosen := os.environ.get(name):
            return chosen.split(os.pathsep)
    manifests = [
        manifest
        for root in (Path(sys.prefix, "vulkan", "share"), Path(sys.prefix, "share"), *_SYSTEM)
        for manifest in sorted(root.glob("vulkan/icd.d/*.json"))
    ]
    software = [path for path in manifests if path.name.startswith(("lvp_", "vk_swiftshader"))]
    # Distributions install every vendor's manifest, whatever the machine has.
    has_gpu = any(any(_DEVICES.glob(name)) for name in _DEVICE_NAMES)
    hardware = [path for path in manifests if has_gpu and path not in software]
    usable = [path for path in software if _api_version(path) >= _LEAST_SOFTWARE_API]
    return [str(path) for path in hardware + usable[:1]]


def _api_version(manifest: Path) -> tuple[int, ...]:
    try:
        return tuple(map(int, json.loads(manifest.read_bytes())["ICD"]["api_version"].split(".")))
    except (OSError, ValueError, LookupError):
        return ()
