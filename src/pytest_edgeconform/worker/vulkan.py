"""The Vulkan loader of a GPU worker: the drivers that it finds, and the device that it opens."""

import json
import os
import re
import sys
from pathlib import Path

from platformdirs import user_cache_path

from pytest_edgeconform.runtimes.base import driver_folder

#: How to get a driver, for the message that says there is none.
DRIVER_ADVICE = (
    "install your GPU's Vulkan driver, or software Vulkan with: edgeconform install litert-gpu"
)

#: Either one replaces the loader's search. Older loaders know only the second.
_CHOICES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
#: Where the loader looks for ``vulkan/icd.d``, besides ``/etc``: each variable, and its default.
_SEARCHED = {
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_CONFIG_DIRS": "/etc/xdg",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_DATA_DIRS": "/usr/local/share:/usr/share",
}
_ETC, _DEVICES = Path("/etc"), Path("/dev")
_DEVICE_NAMES = ("dri/renderD*", "nvidia[0-9]*", "dxg", "mali[0-9]*")
#: Dawn refuses older lavapipes, such as Debian 12's.
_LEAST_SOFTWARE_API = (1, 3)


def vulkan_env() -> dict[str, str]:
    """The variables for a GPU worker.

    The user's own choice of driver stands. Otherwise the loader finds what it finds for any
    program, and as well those in the Python environment or the cache. The runtimes prefer hardware.
    """
    env = {
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        "MESA_SHADER_CACHE_DIR": str(user_cache_path("edgeconform") / "shaders"),
    }
    if chosen := _chosen():
        env |= dict.fromkeys(_CHOICES, chosen)
    env = {name: os.environ.get(name) or value for name, value in env.items()}
    if not chosen and (own := _own_roots()):
        # Ours must load first: after a system driver it gets that one's older libraries, and fails.
        added = [str(manifest) for root in own for manifest in _manifests(root)]
        added += filter(None, [os.environ.get("VK_ADD_DRIVER_FILES")])
        env["VK_ADD_DRIVER_FILES"] = os.pathsep.join(added)
        # Older loaders do not read that variable.
        env["XDG_DATA_DIRS"] = os.pathsep.join(map(str, own + _roots("XDG_DATA_DIRS")))
    if (loader := driver_folder() / "loader").is_dir():
        searched = filter(None, [os.environ.get("LD_LIBRARY_PATH"), os.path.abspath(loader)])
        env["LD_LIBRARY_PATH"] = os.pathsep.join(searched)
    return env


def has_own_driver() -> bool:
    """Whether the Python environment or the cache has a driver."""
    return bool(_own_roots())


def driver_found() -> bool:
    """Whether a GPU worker has a driver to try. Only the known-answer test shows that it works."""
    return sys.platform == "darwin" or any(map(os.path.exists, drivers()))


def drivers() -> list[Path]:
    """The manifests of the drivers that a GPU worker could compute on."""
    named = _chosen() or os.environ.get("VK_ADD_DRIVER_FILES", "")
    found = [Path(file) for file in named.split(os.pathsep) if file]
    if not _chosen():
        roots = [*_own_roots(), _ETC, *(root for name in _SEARCHED for root in _roots(name))]
        found += [path for root in roots for path in _manifests(root) if _usable(path)]
    return found


def log_devices() -> None:
    """Have this process's loader name each device that is opened. Call it before Vulkan loads."""
    topics = os.environ.get("VK_LOADER_DEBUG")
    os.environ["VK_LOADER_DEBUG"] = f"{topics},layer" if topics else "layer"


def device_in(log: str) -> str:
    """The device that was opened last, by the stderr of a process that called ``log_devices``."""
    names: list[str] = re.findall(r'Using "(.*?)" \w+ driver', log)
    if not names:
        return "an adapter that is not named"
    software = re.search("llvmpipe|SwiftShader", names[-1])
    return f"software Vulkan, {names[-1]}" if software else names[-1]


def _chosen() -> str:
    return next(filter(None, map(os.environ.get, _CHOICES)), "")


def _own_roots() -> list[Path]:
    roots = (Path(sys.prefix, "vulkan", "share"), Path(sys.prefix, "share"))
    # Two copies of lavapipe would share one copy of LLVM, so the cache's is only a reserve.
    cached = [driver_folder().absolute() / "share"]
    return [r for r in roots if _manifests(r)] or [r for r in cached if _manifests(r)]


def _roots(variable: str) -> list[Path]:
    folders = os.environ.get(variable) or os.path.expanduser(_SEARCHED[variable])
    return [Path(folder) for folder in folders.split(os.pathsep) if folder]


def _manifests(root: Path) -> list[Path]:
    return sorted(root.glob("vulkan/icd.d/*.json"))


def _usable(manifest: Path) -> bool:
    if manifest.name.startswith(("lvp_", "vk_swiftshader")):
        return _api_version(manifest) >= _LEAST_SOFTWARE_API
    # Distributions install every vendor's manifest, whatever the machine has.
    return any(any(_DEVICES.glob(name)) for name in _DEVICE_NAMES)


def _api_version(manifest: Path) -> tuple[int, ...]:
    try:
        return tuple(map(int, json.loads(manifest.read_bytes())["ICD"]["api_version"].split(".")))
    except OSError, ValueError, LookupError:
        return ()
