"""Software Vulkan in the cache: Mesa's lavapipe, as conda-forge builds it."""

import asyncio
import json
from ctypes.util import find_library
from pathlib import Path

from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.runtimes.base import driver_folder, staging

_LOADER = "libvulkan.so.1"


def install() -> None:
    """Install the driver, and Vulkan's loader too where the system has none."""
    home = driver_folder()
    with staging(home.parent) as partial:
        if home.exists():
            return
        asyncio.run(_fetch(partial))
        for manifest in partial.glob("share/vulkan/icd.d/*.json"):
            _relocate(manifest)
        if not find_library("vulkan"):
            # In a folder of its own, so that the other libraries do not replace the system's.
            (partial / "loader").mkdir()
            (partial / "loader" / _LOADER).symlink_to(f"../lib/{_LOADER}")
        partial.rename(home)


async def _fetch(prefix: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(
            ["conda-forge"],
            ["mesa-lavapipe>=26", "libvulkan-loader"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors have no base class of their own.
        raise Unavailable(f"software Vulkan could not be installed: {error}") from None


def _relocate(manifest: Path) -> None:
    """Name the library by a relative path, so that the cache can be restored anywhere."""
    content = json.loads(manifest.read_bytes())
    library = Path(content["ICD"]["library_path"]).name
    content["ICD"]["library_path"] = f"../../../lib/{library}"
    manifest.unlink()  # It may be a hard link into conda's own cache.
    manifest.write_text(json.dumps(content), "utf-8")
