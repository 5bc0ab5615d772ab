"""``--edge-suite``: the reference suites that ship with the package."""

from collections.abc import Iterable
from pathlib import Path

import pytest

from pytest_edgeconform.errors import unknown


def available() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds them in the package; a checkout, beside ``src``.
    folder = package / "suites" if (package / "suites").is_dir() else package.parents[1] / "suites"
    return {test.parent.name: test.parent for test in sorted(folder.glob("*/test_*.py"))}


def select(config: pytest.Config, names: Iterable[str]) -> None:
    """Run these suites, and besides them only the paths that the command line names."""
    suites = available()
    if config.args_source is not pytest.Config.ArgsSource.ARGS:
        config.args.clear()
    for name in names:
        if name.lower() not in suites:
            raise pytest.UsageError(str(unknown("suite", name, suites)))
        if (path := str(suites[name.lower()])) not in config.args:
            config.args.append(path)
