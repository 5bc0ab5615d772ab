"""A gate file as pytest sees it: a collector for each model file, and a test for each check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_edgeconform.checks.findings import Finding, Kind, Result
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.gate.checker import Checker, Outcome
from pytest_edgeconform.gate.file import Overrides, load
from pytest_edgeconform.gate.plan import Check, by_file
from pytest_edgeconform.session.options import options_of
from pytest_edgeconform.session.results import record


class GateFile(pytest.File):
    def collect(self) -> Iterator[ModelFile]:
        options = options_of(self.config)
        overrides = Overrides(
            backends=() if options.all_backends else options.backends,
            settings=options.settings,
            require=options.require,
            audit=options.audit,
        )
        try:
            entries = load(self.path, overrides)
        except EdgeError as error:
            raise self.CollectError(str(error)) from None
        for checks in by_file(entries).values():
            yield ModelFile.from_parent(self, name=checks[0].entry.name, checks=checks)


class ModelFile(pytest.Collector):
    """Its teardown, after the file's last test, lets go of the model and ends its workers."""

    def __init__(self, *, checks: Sequence[Check], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._checks = checks
        self.checker = Checker(
            # syrupy's --snapshot-update, where syrupy is installed.
            update=self.config.getoption("update_snapshots", False),
            reproducer=options_of(self.config).reproducer,
        )

    def collect(self) -> Iterator[CheckItem]:
        seen: Counter[str] = Counter()
        for check in self._checks:
            seen[check.id] += 1
            name = check.id if seen[check.id] == 1 else f"{check.id[:-1]}-{seen[check.id]}]"
            yield CheckItem.from_parent(self, name=name, check=check, checker=self.checker)

    def teardown(self) -> None:
        self.checker.close()


class CheckItem(pytest.Item):
    def __init__(self, *, check: Check, checker: Checker, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._check, self._checker = check, checker

    def runtest(self) -> None:
        outcome = self._outcome()
        record(self, outcome.result)
        if outcome.known:
            pytest.xfail(outcome.known)
        if not outcome.result.passed:
            pytest.fail(outcome.result.describe(), pytrace=False)

    def _outcome(self) -> Outcome:
        check = self._check
        try:
            return self._checker.run(check)
        except EdgeError as error:
            finding = Finding(Kind.UNVERIFIED, "gate.unchecked", str(error))
            subject, backend = check.entry.name, check.entry.backend.name
            return Outcome(Result(check.name, subject, backend, None, [finding], case=check.case))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self._check.entry.name} {self.name}"
