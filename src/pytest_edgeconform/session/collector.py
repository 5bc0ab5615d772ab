"""Gathers every test's results in the controlling process, then reports and releases."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.report import terminal
from pytest_edgeconform.report.files import write_reports
from pytest_edgeconform.report.run import Record, Run
from pytest_edgeconform.session import ATTRIBUTE
from pytest_edgeconform.session.results import records_of
from pytest_edgeconform.session.settings import options_of

_KEY: pytest.StashKey[Collector] = pytest.StashKey()


def collector_of(config: pytest.Config) -> Collector:
    if _KEY not in config.stash:
        config.stash[_KEY] = Collector(config)
        config.pluginmanager.register(config.stash[_KEY])
    return config.stash[_KEY]


class Collector:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.options = config, options_of(config)
        self._records: list[tuple[int, Record]] = []
        self._variants: dict[tuple[str, str], dict[str, Any]] = {}
        self._releases: dict[tuple[str, str], dict[str, Any]] = {}
        self._passed: set[str] = set()
        self._not_passed: set[str] = set()
        self._problems: list[str] = []
        #: The files and classes that could not be collected, whose tests a release may need.
        self.uncollected: list[str] = []
        self.run = Run()

    def add(self, report: pytest.TestReport) -> None:
        message = getattr(report, ATTRIBUTE)
        self._records += [(message["order"], record) for record in records_of(report, message)]
        if variant := message.get("variant"):
            self._variants[variant["suite"], variant["backend"]] = variant
        if release := message.pop("release", None):
            self._releases[release["recipe"]["suite"], release["recipe"]["backend"]] = release
        if not report.passed:
            self._not_passed.add(report.nodeid)
        elif report.when == "call":
            self._passed.add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        records = [record for _, record in sorted(self._records, key=lambda entry: entry[0])]
        self.run = Run(records, [self._variants[pair] for pair in sorted(self._variants)])
        withheld = False
        for pair in sorted(self._variants) if self.options.out else ():
            try:
                self.run.releases.append(self._release(pair, session))
            except EdgeError as error:
                withheld = True
                self.run.releases.append(f"{'/'.join(pair)} was not released: {error}")
        self._problems += write_reports(self.run, self.options.report, self.options.markdown)
        if (withheld or self._problems) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _release(self, pair: tuple[str, str], session: pytest.Session) -> str:
        from pytest_edgeconform.releases.publish import Staged, publish

        release = self._releases.get(pair)
        if release is None or session.exitstatus == pytest.ExitCode.INTERRUPTED:
            raise EdgeError("not every check ran and passed")
        if self.uncollected:
            raise EdgeError(f"{self.uncollected[0]} could not be collected")
        required = set(release["required"])
        if lacking := sorted(required - (self._passed - self._not_passed)):
            raise EdgeError(
                f"{len(lacking)} of its {len(required)} checks did not run and pass, such as "
                f"{lacking[0]}; --edge-export-only writes the files unchecked"
            )
        files = {
            name: Staged(Path(content) if isinstance(content, str) else content, sha256, size)
            for name, (content, sha256, size) in release["files"].items()
        }
        results = [record.result for record in self.run.records if record.test in required]
        for result in results:
            file = result.subject.rpartition("/")[2]
            if result.sha256 and file in files and result.sha256 != files[file].sha256:
                raise EdgeError(f"{result.check} checked other bytes than those of {file}")
        validated, variant = not self.options.export_only, self._variants[pair]
        validation = {
            "validated": validated,
            **{key: variant[key] for key in ("suite", "backend", "variant", "caveats", "recorded")},
            "results": [msgspec.to_builtins(replace(result, pictures=[])) for result in results],
        }
        command = shlex.join(["pytest", *map(str, self.config.invocation_params.args)])
        folder = Path(self.options.out or "", *pair)
        publish(folder, files, release["recipe"] | {"command": command}, validation)
        return f"{'released' if validated else 'wrote, unvalidated,'} {folder}"

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("edgeconform")
        for line in (*terminal.lines(self.run), *self._problems):
            terminalreporter.line(line)
