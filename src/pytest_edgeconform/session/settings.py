"""The options of one run, parsed and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.checks.findings import Level
from pytest_edgeconform.errors import EdgeError, UsageError
from pytest_edgeconform.params import Param, pairs
from pytest_edgeconform.session.options import chosen, dest


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each default is what a run with no option has."""

    #: The project's root folder.
    root: Path
    #: The backends asked for by name; empty for none, or for ``all`` alone.
    backends: tuple[str, ...] = ()
    #: Whether each recipe's own backends run.
    all_backends: bool = True
    params: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    folders: Mapping[str, Path] = field(default_factory=dict)
    standin: bool = False
    require: Level | None = None
    out: Path | None = None
    export_only: bool = False
    replace_validated: bool = False
    cache: Path | None = None
    cache_limit: int = 10 * 2**30
    timeout: float = 3600
    reproducible: bool = False
    record_goldens: bool = False
    ablate: bool = False
    audit: bool = False
    no_search: bool = False
    reproducer: Path | None = None
    report: Path | None = None
    markdown: Path | None = None

    @property
    def reporting(self) -> bool:
        """Whether the run writes a page or Markdown."""
        return bool(self.report or self.markdown)


_KEY: pytest.StashKey[Options] = pytest.StashKey()


def options_of(config: pytest.Config) -> Options:
    """The run's options, which are parsed at the first call."""
    if _KEY not in config.stash:
        try:
            config.stash[_KEY] = _parse(config)
        except EdgeError as error:
            raise pytest.UsageError(str(error)) from None
    return config.stash[_KEY]


def _parse(config: pytest.Config) -> Options:
    found = chosen(config)
    ini_folder = config.inipath.parent if config.inipath else config.rootpath

    def value(name: str, default: Any = None) -> Any:
        return found[name][0] if name in found else default

    def path(name: str) -> Path | None:
        base = config.invocation_params.dir if config.getoption(dest(name)) else ini_folder
        return base / Path(value(name)).expanduser() if name in found else None

    def table(name: str) -> tuple[dict[str, str], dict[str, str]]:
        """The ini file's pairs, and the command line's, which win key by key."""
        option = f"--edge-{name}"
        return pairs(config.getini(dest(name)), option), pairs(
            config.getoption(dest(name)) or (), option
        )

    def merged(name: str) -> dict[str, str]:
        from_ini, from_line = table(name)
        return from_ini | from_line

    def number(name: str, default: float) -> float:
        return float(
            Param(f"--edge-{name}", default, parse=_positive).convert(value(name, default))
        )

    names = [name for entry in value("backend", ()) for name in entry.replace(",", " ").split()]
    named = [backends.get(name).name for name in names if name.lower() != "all"]
    level = Param("--edge-require", None, choices=list(map(str, Level)))
    if "export-only" in found and "out" not in found:
        raise UsageError("--edge-export-only needs --edge-out DIR")
    return Options(
        root=config.rootpath,
        backends=tuple(dict.fromkeys(named)),
        all_backends=len(named) < len(names) or not names,
        params=merged("param"),
        settings=merged("setting"),
        folders={
            repo: base / Path(folder).expanduser()
            for base, given in zip(
                (ini_folder, config.invocation_params.dir), table("snapshot"), strict=True
            )
            for repo, folder in given.items()
        },
        standin="standin" in found,
        require=Level(level.convert(value("require"))) if "require" in found else None,
        out=path("out"),
        export_only="export-only" in found,
        replace_validated="replace-validated" in found,
        cache=path("cache"),
        cache_limit=int(number("cache-limit", Options.cache_limit >> 30) * 2**30),
        timeout=number("timeout", Options.timeout),
        reproducible="reproducible" in found,
        record_goldens="record-goldens" in found,
        ablate="ablate" in found,
        audit="audit" in found,
        no_search="no-search" in found,
        reproducer=path("reproducer"),
        report=path("report"),
        markdown=path("markdown"),
    )


def _positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError("it must be a number above 0")
    return float(text)
