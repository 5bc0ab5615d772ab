"""Runtimes that are npm packages: the app's own copy, and others in the cache."""

import json
import os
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

_MODULES = "node_modules"
#: The conditions of a package's ``exports`` that a bundler for browsers meets.
_CONDITIONS = ("browser", "import", "default")


@dataclass(frozen=True)
class Package:
    """One copy of an npm package."""

    #: With links followed, as Node does before it looks for the package's dependencies.
    folder: Path
    manifest: Mapping[str, Any]

    @classmethod
    def at(cls, folder: Path) -> Package | None:
        file = folder / "package.json"
        if not os.path.isfile(file):
            return None
        try:
            manifest = json.loads(file.read_bytes())
            versions.parse(manifest["version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Unavailable(
                f"{file} gives no version ({error}); install the app's packages again"
            ) from None
        return cls(folder.resolve(), manifest)

    @classmethod
    def above(cls, start: Path, name: str) -> Package | None:
        """The copy that a script in the folder ``start`` would import."""
        found = (cls.at(folder / _MODULES / name) for folder in (start, *start.parents))
        return next(filter(None, found), None)

    @property
    def version(self) -> str:
        return str(self.manifest["version"])

    def entry(self, subpath: str = ".") -> str:
        """The file, relative to the folder, that a browser's ``import`` of this subpath gets."""
        target = self.manifest.get("exports") or self.manifest.get("main")
        if isinstance(target, dict) and "." in target:
            target = target.get(subpath)
        elif subpath != ".":
            target = None
        while isinstance(target, dict):
            target = next((target[key] for key in target if key in _CONDITIONS), None)
        if not isinstance(target, str) or not (self.folder / target).is_file():
            raise Unavailable(
                f"{self.folder} (version {self.version}) has no module for a browser to import as "
                f"{subpath!r}; install it again, or a later version"
            )
        return target.removeprefix("./")


@dataclass(frozen=True)
class Npm:
    """A ``Runtime`` that npm installs. The setting ``node_modules`` names the app's own copy."""

    title: str
    family: str
    name: str

    def locate(self, settings: Mapping[str, Any], near: Iterable[Path]) -> dict[str, Any]:
        """Settings that name the first ``node_modules`` with the package above one of ``near``."""
        if settings.get(_MODULES):
            return {}
        starts = (Path(os.path.abspath(path)) for path in near)
        folders = (folder / _MODULES for start in starts for folder in (start, *start.parents))
        found = next((folder for folder in folders if Package.at(folder / self.name)), None)
        return {_MODULES: str(found)} if found else {}

    def missing(self, settings: Mapping[str, Any]) -> str:
        if not (named := settings.get(_MODULES)) or self._own(settings):
            return ""
        return (
            f"node_modules={named} has no {self.name}; run `npm install` in the app, "
            "or name the folder that has it"
        )

    def installed(self, settings: Mapping[str, Any]) -> list[str]:
        own = self._own(settings)
        return list(dict.fromkeys([*([own.version] if own else []), *self._cached()]))

    def package(self, settings: Mapping[str, Any], backend: str) -> Package:
        """The copy of ``settings["version"]``, or ``Unavailable`` with the command that gets it."""
        own, version = self._own(settings), settings["version"]
        if missing := self.missing(settings):
            raise Unavailable(missing)
        if own and own.version == version:
            return own
        if version and (cached := Package.at(self._folder / version / _MODULES / self.name)):
            return cached
        here = [one for one in self.installed(settings) if one != version]
        name, wanted = (f"{self.title} {version}", f"=={version}") if here else (self.title, "")
        only = f" (only {', '.join(here)})" if here else ""
        raise Unavailable(
            f"{name} is not installed{only}; install it with: edgeconform install {backend}{wanted}"
            ", or name your app's packages with the setting node_modules"
        )

    def install(self, version: str | None) -> str:
        for one in self._cached():
            if not version or versions.matches(one, version):
                return one
        wanted = f"{self.name}@{version or 'latest'}"
        with staging(self._folder) as partial:
            npm = ("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund")
            run_installer(wanted, *npm, "--prefix", partial, wanted)
            found = Package.at(partial / _MODULES / self.name)
            if not found:
                raise Unavailable(f"npm reported success, and did not install {wanted}")
            if found.version not in self._cached():
                keep(partial, found.version)
        return found.version

    def _cached(self) -> list[str]:
        return newest_first(self._folder, f"{_MODULES}/{self.name}/package.json")

    def _own(self, settings: Mapping[str, Any]) -> Package | None:
        if not (named := settings.get(_MODULES)):
            return Package.above(Path.cwd(), self.name)
        folder = Path(named).expanduser()
        return Package.at(folder / self.name) or Package.at(folder / _MODULES / self.name)

    @property
    def _folder(self) -> Path:
        return runtimes_folder() / "npm" / self.name
