"""Gives a run its own root and ini file when one of our options is followed by a path.

pytest picks both before it knows a plugin's options. So in ``--edge-markdown /tmp/summary`` it
takes a file that exists for a path of tests, and looks for the ini file there. Such a run is
started again with ``--edge-markdown=/tmp/summary``, before it has done anything.
"""

import copy
import os
import shlex
from collections.abc import Generator, Iterable
from functools import partial

import pytest

from pytest_edgeconform.session.options import OPTIONS

_MORE = "PYTEST_ADDOPTS"
_TAKE_A_VALUE = {f"--edge-{name}" for name, kind, *_ in OPTIONS if kind != "flag"}


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    """Keep the first start idle: it loads no ``conftest.py``, and wakes no other plugin."""
    if _misread(early_config):
        idle = parser.parse_known_args([], namespace=copy.copy(early_config.option))
        idle.noconftest, idle.capture = True, "no"
        early_config.known_args_namespace = idle
        # It would reject an option that a conftest.py adds. The list may be its caller's own.
        early_config.add_cleanup(partial(args.extend, list(args)))
        args.clear()
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> pytest.ExitCode | int | None:
    if not _misread(config):
        return None
    given = config.invocation_params
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(_MORE, shlex.join(_joined(_more())))
        return pytest.main(_joined(given.args), given.plugins)


def _misread(config: pytest.Config) -> bool:
    args = [*_more(), *config.invocation_params.args]
    return len(_joined(args)) < len(args)


def _more() -> list[str]:
    return shlex.split(os.environ.get(_MORE, ""))


def _joined(args: Iterable[object]) -> list[str]:
    """The arguments, with ``=`` between each option of ours and a value that is a path."""
    joined: list[str] = []
    for arg in map(str, args):
        if joined and joined[-1] in _TAKE_A_VALUE and os.path.exists(arg):
            joined[-1] += f"={arg}"
        else:
            joined.append(arg)
    return joined
