"""ExecuTorch's versions: the wheels, the torch that each needs, and a user's own runner."""

import mmap
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pytest_edgeconform import versions
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.runtimes.wheels import Wheel, version_in

RUNNER_VARIABLE = "EDGECONFORM_WEBGPU_RUNNER"
#: Text that only the WebGPU runtime has.
WEBGPU_MARK = b"WebGPU prepack: "


class ExecuTorch(Wheel):
    """Its bindings link the libraries of one series of torch, which 1.5 does not declare."""

    def installed(self, settings: Mapping[str, Any]) -> list[str]:
        """A named runner is the runtime, so where its series can be told, that is the only one."""
        executable = located(named_runner(settings))
        series = executable and runner_series(executable)
        return [series] if series else super().installed(settings)

    def install(self, version: str | None) -> str:
        torch = self._torch(version) if version else None
        return Wheel.install(
            replace(self, companions=(f"torch=={torch}.*",) if torch else ()), version
        )

    def mismatch(self) -> str:
        """Why this environment's ExecuTorch and torch do not go together, if they do not."""
        own, torch = self.own(), version_in(sys.path, "torch")
        # A build from source, whose version names its commit, is for the torch that it found.
        if not (own and torch and re.fullmatch(r"[\d.]+(\+(cpu|cu\d+))?", own)):
            return ""
        if (wanted := self._torch(own)) in (None, versions.series(torch)):
            return ""
        return (
            f"executorch {own} is built for torch {wanted}, and this environment has torch "
            f"{torch}; run: pip install 'torch=={wanted}.*', or for the newest pair: "
            "pip install --upgrade executorch"
        )

    def require_pair(self) -> None:
        if mismatch := self.mismatch():
            raise UsageError(mismatch)

    def _torch(self, version: str) -> str | None:
        edition = editions.nearest(self.family, version)
        return str(edition.facts["torch"]) if edition.describes(version) else None


RUNTIME = ExecuTorch("ExecuTorch", "executorch", "executorch")


def named_runner(settings: Mapping[str, Any]) -> str:
    """The ``executor_runner`` that the user has named, on a backend that takes one."""
    if "runner" not in settings:
        return ""
    return str(settings["runner"] or os.environ.get(RUNNER_VARIABLE, ""))


def located(name: str) -> Path | None:
    if not name:
        return None
    import shutil

    found = shutil.which(os.path.expanduser(name))
    return Path(found).absolute() if found else None


@cache
def runner_series(executable: Path) -> str | None:
    """The last series whose new WebGPU ops the binary names; none for a wrapper script."""
    if not any_has([executable], WEBGPU_MARK):
        return None
    every = [editions.nearest(RUNTIME.family, one) for one in editions.known(RUNTIME.family)]
    for before, edition in reversed(list(pairwise(every))):
        added = set(edition.facts["webgpu_ops"]).difference(before.facts["webgpu_ops"])
        if added and all(any_has([executable], op.encode()) for op in added):
            return edition.series
    return every[0].series


def any_has(files: Iterable[Path], text: bytes) -> bool:
    for path in files:
        with (
            suppress(OSError, ValueError),  # It cannot be read, or it is empty.
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            if data.find(text) >= 0:
                return True
    return False
