"""The pytest entry point. It imports nothing heavy, and does nothing until a test uses it."""

import atexit
import gc
import inspect
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_edgeconform.gate import is_gate_file
from pytest_edgeconform.session import ATTRIBUTE, CASE, SENT
from pytest_edgeconform.session.options import add_options, chosen

if TYPE_CHECKING:
    from pytest_edgeconform.session.suites import Suites

pytest_plugins = ["pytest_edgeconform.fixtures", "pytest_edgeconform.session.root"]


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "edge(recipe=, program=, cases=): which recipe and cases a test is run for"
    )
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Listener(config))
    if found := chosen(config):
        from pytest_edgeconform.exiting import skip_last_scan
        from pytest_edgeconform.session.settings import options_of

        options = options_of(config)
        # Importing and tracing make millions of live objects, to be scanned over and over.
        config.add_cleanup(partial(gc.set_threshold, *gc.get_threshold()))
        gc.set_threshold(100_000)
        atexit.register(skip_last_scan)
        if "suite" in found:
            from pytest_edgeconform.session.bundled import select

            select(config, found["suite"][0])
        if options.out:
            _suites(config)


def pytest_report_header(config: pytest.Config) -> list[str]:
    lines = []
    for name, (value, source) in chosen(config).items():
        shown = " ".join(value) if isinstance(value, list) else "on" if value is True else value
        warning = "; stand-in weights, not the real ones" if name == "standin" else ""
        lines.append(f"edgeconform {name}: {shown} (from {source}){warning}")
    return lines


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if is_gate_file(file_path.name):
        from pytest_edgeconform.formats.folders import revisits
        from pytest_edgeconform.session.gates import GateFile

        if revisits(file_path, parent.config.rootpath):
            return None
        return GateFile.from_parent(parent, path=file_path)
    return None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if CASE in metafunc.fixturenames:
        _suites(metafunc.config).parametrize(metafunc)


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: object
) -> Generator[None, Any, Any]:
    function = getattr(obj, "__func__", obj) if isinstance(obj, staticmethod | classmethod) else obj
    if inspect.isfunction(function) and collector.istestfunction(obj, name):
        marks = [*getattr(function, "pytestmark", ()), *collector.iter_markers("edge")]
        # A test of a recipe counts towards its release even if it asks for none of our fixtures.
        if any(mark.name == "edge" and "recipe" in mark.kwargs for mark in marks):
            pytest.mark.usefixtures(CASE)(function)
    made = yield
    if made and isinstance(made, list) and CASE in getattr(made[0], "fixturenames", ()):
        return _suites(collector.config).admit(made)
    return made


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    if CASE in getattr(item, "fixturenames", ()):
        report = yield from _suites(item.config).conclude(item, call)
    else:
        report = yield
    if SENT in item.stash:
        setattr(report, ATTRIBUTE, item.stash[SENT])
        del item.stash[SENT]
    return report


def _suites(config: pytest.Config) -> Suites:
    from pytest_edgeconform.session.suites import suites_of

    return suites_of(config)


class _Listener:
    """Starts the collector at the first report of ours. Under xdist nothing else announces one."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and "out" in chosen(self.config):
            from pytest_edgeconform.session.collector import collector_of

            collector_of(self.config).uncollected.append(report.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, ATTRIBUTE):
            from pytest_edgeconform.session.collector import collector_of

            collector_of(self.config).add(report)
