"""Shows progress lines while tests run, past pytest's capture."""

import os
from collections.abc import Generator

import pytest

from pytest_edgeconform import progress
from pytest_edgeconform.names import harmless

_NAME = "edgeconform-announcer"


def announce_progress(config: pytest.Config) -> None:
    if config.get_verbosity() > -2 and not config.pluginmanager.has_plugin(_NAME):
        config.pluginmanager.register(_Announcer(), _NAME)


class _Announcer:
    #: Whether pytest may have left a line of its own unfinished.
    _mid_line = True

    def pytest_runtest_logstart(self) -> None:
        self._mid_line = True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        # Output is not captured just now, so this is the real terminal or log.
        with open(os.dup(2), "w", buffering=1, encoding="utf-8") as terminal:

            def say(line: str) -> None:
                terminal.write("\n" * self._mid_line + f"edgeconform: {harmless(line)}\n")
                self._mid_line = False

            with progress.listening(say):
                return (yield)
