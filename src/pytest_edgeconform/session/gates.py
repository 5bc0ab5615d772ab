"""A gate file as pytest sees it: a collector for each model file, and a test for each check."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.gate.checker import Checker, Outcome, unchecked
from pytest_edgeconform.gate.entry import settings_for
from pytest_edgeconform.gate.file import Overrides, load
from pytest_edgeconform.gate.plan import Check, by_file
from pytest_edgeconform.names import harmless
from pytest_edgeconform.session.announcer import announce_progress
from pytest_edgeconform.session.results import record
from pytest_edgeconform.session.settings import options_of


class GateFile(pytest.File):
    def collect(self) -> Iterator[ModelFile]:
        announce_progress(self.config)
        options = options_of(self.config)
        overrides = Overrides(
            backends=() if options.all_backends else options.backends,
            settings=options.settings,
            require=options.require,
            audit=options.audit,
        )
        try:
            if options.settings:
                settings_for(list(map(backends.get, backends.names())), options.settings)
            entries = load(self.path, overrides)
        except EdgeError as error:
            raise self.CollectError(str(error)) from None
        for checks in by_file(entries).values():
            yield ModelFile.from_parent(self, name=harmless(checks[0].entry.name), checks=checks)


class ModelFile(pytest.Collector):
    """Its teardown, after the file's last test, lets go of the model and ends its workers."""

    def __init__(self, *, checks: Sequence[Check], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._checks = checks
        #: Each cause that kept a check from being made, with the first test that gave it.
        self._causes: dict[str, str] = {}
        options = options_of(self.config)
        self._checker = Checker(
            # syrupy's --snapshot-update, where syrupy is installed.
            update=self.config.getoption("update_snapshots", False),
            reproducer=options.reproducer,
            cost=options.reporting,
        )

    def collect(self) -> Iterator[CheckItem]:
        seen: Counter[str] = Counter()
        for check in self._checks:
            seen[check.id] += 1
            name = check.id if seen[check.id] == 1 else f"{check.id[:-1]}-{seen[check.id]}]"
            yield CheckItem.from_parent(
                self, name=harmless(name), check=check, outcome=self._outcome
            )

    def teardown(self) -> None:
        self._checker.close()

    def _outcome(self, check: Check, test: str) -> Outcome:
        try:
            return self._checker.run(check)
        except (EdgeError, OSError) as error:
            first = self._causes.setdefault(str(error), test)
            cause = (
                str(error) if first == test else f"not checked, for the cause that {first} gives"
            )
            return Outcome(unchecked(check.entry, check.name, cause, check.case))


class CheckItem(pytest.Item):
    def __init__(
        self, *, check: Check, outcome: Callable[[Check, str], Outcome], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._check, self._outcome = check, outcome

    def runtest(self) -> None:
        outcome = self._outcome(self._check, self.name)
        record(self, outcome.result)
        if outcome.known:
            pytest.xfail(outcome.known)
        if not outcome.result.passed:
            pytest.fail(outcome.result.describe(), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, harmless(f"{self._check.entry.name} {self.name}")
