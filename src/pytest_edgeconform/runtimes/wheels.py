"""Runtimes that are Python packages: the environment's own version, and others in the cache."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_edgeconform import versions
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.runtimes.base import (
    keep,
    newest_first,
    run_installer,
    runtimes_folder,
    staging,
)


@dataclass(frozen=True)
class Wheel:
    """A ``Runtime`` that pip installs."""

    title: str
    family: str
    distribution: str
    #: Other distributions that are installed with it.
    companions: tuple[str, ...] = ()

    def own(self) -> str | None:
        """The version in this Python environment, which is the one that lowers."""
        return version_in(sys.path, self.distribution)

    def installed(self, settings: Mapping[str, Any]) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.own(), *self._cached()])))

    def site(self, version: str | None, backend: str) -> Path | None:
        """The ``site`` of a ``Worker`` that runs this version; ``None`` for the environment's own.

        Raises ``Unavailable``, with the command that installs it, where the version is not here.
        """
        if version and not self._complete_here(version) and version in self._cached():
            return self._folder / version
        if version and version == self.own():
            return None
        here = self.installed({})
        name, wanted = (f"{self.title} {version}", f"=={version}") if here else (self.title, "")
        only = f" (only {', '.join(here)})" if here else ""
        raise Unavailable(
            f"{name} is not installed{only}; install it with: edgeconform install {backend}{wanted}"
        )

    def install(self, version: str | None) -> str:
        version = versions.choose(self.installed({}), version)
        if version and (self._complete_here(version) or version in self._cached()):
            return version
        wanted = self.distribution
        if version:
            wanted += f"=={version}.*" if version == versions.series(version) else f"=={version}"
        with staging(self._folder) as partial:
            pip = (sys.executable, "-m", "pip", "install", "--prefer-binary", "--target", partial)
            run_installer(wanted, *pip, wanted, *self.companions)
            found = version_in([str(partial)], self.distribution)
            assert found
            if found not in self._cached():
                keep(partial, found)
        return found

    def _cached(self) -> list[str]:
        name = self.distribution.replace("-", "_")
        return newest_first(self._folder, f"{name}-{{}}.dist-info/METADATA")

    def _complete_here(self, version: str) -> bool:
        """Whether the environment itself has that version, and all of its companions."""
        return version == self.own() and all(version_in(sys.path, n) for n in self.companions)

    @property
    def _folder(self) -> Path:
        return runtimes_folder() / sys.implementation.cache_tag / self.distribution


def version_in(folders: Iterable[str], distribution: str) -> str | None:
    """Reads folder names alone, as importing importlib.metadata would slow each static check."""
    prefix = f"{distribution.replace('-', '_')}-"
    for folder in filter(os.path.isdir, folders):
        for name in os.listdir(folder):
            if name.startswith(prefix) and name.endswith(".dist-info"):
                return name.removeprefix(prefix).removesuffix(".dist-info")
    return None
