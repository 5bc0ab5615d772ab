"""Gathers every test's results in the controlling process, then reports and releases."""

import shlex
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.names import harmless
from pytest_edgeconform.releases.records import validation_of
from pytest_edgeconform.report import terminal
from pytest_edgeconform.report.files import write_reports
from pytest_edgeconform.report.run import Record, Run
from pytest_edgeconform.session import ATTRIBUTE
from pytest_edgeconform.session.message import Message, Offer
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
        self._offers: dict[tuple[str, str], Offer] = {}
        self._passed: set[str] = set()
        self._not_passed: set[str] = set()
        self._advice: dict[str, list[str]] = {}
        self._problems: list[str] = []
        #: The files and classes that could not be collected, whose tests a release may need.
        self.uncollected: list[str] = []
        self.run = Run()

    def add(self, report: pytest.TestReport) -> None:
        sent = getattr(report, ATTRIBUTE)
        message = msgspec.convert(sent, Message, builtin_types=(bytes,))
        self._records += [(message.order, record) for record in records_of(report, sent)]
        if variant := message.variant:
            self._variants[variant["suite"], variant["backend"]] = variant
        if message.advice:
            self._advice[message.advice[0]] = message.advice
        if offer := message.release:
            self._offers[offer.release.suite, offer.release.backend] = offer
            # pytest keeps every report, and this part may hold whole files.
            del sent["release"]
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
        from pytest_edgeconform.releases.publish import publish

        offer = self._offers.get(pair)
        if offer is None or session.exitstatus == pytest.ExitCode.INTERRUPTED:
            raise EdgeError("not every check ran and passed")
        if self.uncollected:
            raise EdgeError(f"{self.uncollected[0]} could not be collected")
        release, required = offer.release, set(offer.required)
        validated = not self.options.export_only
        if validated and offer.skipped:
            raise EdgeError(
                f"{offer.skipped[0]}; give it what it needs to run, or leave it out with --ignore"
            )
        if lacking := sorted(required - (self._passed - self._not_passed)):
            raise EdgeError(
                f"{len(lacking)} of its {len(required)} checks did not run and pass, such as "
                f"{lacking[0]}; --edge-export-only writes the files unchecked"
            )
        results = [record.result for record in self.run.records if record.test in required]
        validation = validation_of(release, results, validated=validated, recorded=release.recorded)
        command = shlex.join(["pytest", *map(str, self.config.invocation_params.args)])
        folder = Path(self.options.out or "", *pair)
        publish(
            folder, release, validation, command, replace_validated=self.options.replace_validated
        )
        return f"{'released' if validated else 'wrote, unvalidated,'} {folder}"

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("edgeconform")
        advice = (line for _, lines in sorted(self._advice.items()) for line in ("", *lines))
        for line in (*terminal.lines(self.run), *self._problems, *map(harmless, advice)):
            terminalreporter.line(line)
