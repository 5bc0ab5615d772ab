"""pytest picks its root and its ini file before it knows a plugin's options.

So it takes the folder in ``--edge-out ../site`` for a path of tests, once that folder exists.
"""

from __future__ import annotations

import re
from itertools import pairwise
from pathlib import Path

import pytest

from pytest_edgeconform.errors import UsageError

_INI_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)
_OUR_KEY = re.compile(rb"^\s*edge_\w+\s*[=:]", re.MULTILINE)


def intended_root(config: pytest.Config) -> Path:
    """The root that pytest would have picked. Raises if it lost ini keys of ours on the way."""
    here = config.invocation_params.dir
    mistaken = [
        (option, value)
        for option, value in pairwise(map(str, config.invocation_params.args))
        if option.startswith("--edge-") and "=" not in option and value not in config.args
        if _exists(here / value) and not (here / value).resolve().is_relative_to(here.resolve())
    ]
    found_by_path = config.inipath and config.args_source is pytest.Config.ArgsSource.ARGS
    told = config.getoption("inifilename") or config.getoption("rootdir")
    if not mistaken or found_by_path or told:
        return config.rootpath
    for folder in (here, *here.parents):
        files = [folder / name for name in _INI_FILES if (folder / name).is_file()]
        if config.inipath in files:
            return config.rootpath
        for file in files:
            if _OUR_KEY.search(file.read_bytes()):
                option, value = mistaken[0]
                raise UsageError(
                    f"pytest took {value} for a path of tests, and so did not read {file}; "
                    f"write {option}={value}"
                )
        if files:
            return folder
    return here


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # A value that is too long to be a name.
        return False
