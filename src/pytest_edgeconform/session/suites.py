"""Turns recipes into tests, and keeps the build that those tests share."""

import logging
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any

import pytest
import torch

from pytest_edgeconform import backends
from pytest_edgeconform.errors import EdgeError, UsageError
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.cache import Cache
from pytest_edgeconform.recipes.pristine import Pristine
from pytest_edgeconform.recipes.recipe import Recipe
from pytest_edgeconform.recipes.steps import Workplace
from pytest_edgeconform.recipes.variant import Variant, targets
from pytest_edgeconform.releases.publish import require_replaceable
from pytest_edgeconform.session import CASE, cases
from pytest_edgeconform.session.advice import advice
from pytest_edgeconform.session.announcer import announce_progress
from pytest_edgeconform.session.cases import Case
from pytest_edgeconform.session.results import sent
from pytest_edgeconform.session.settings import options_of
from pytest_edgeconform.session.skipped import doubt
from pytest_edgeconform.session.unused import unused_options
from pytest_edgeconform.session.verdicts import Verdicts, message_alone

_KEY: pytest.StashKey[Suites] = pytest.StashKey()


class Stage(IntEnum):
    """The order of a variant's tests: PyTorch's own run while the files are being lowered."""

    EAGER, FILES, CUSTOM, RELEASE = range(4)


def suites_of(config: pytest.Config) -> Suites:
    if _KEY not in config.stash:
        config.stash[_KEY] = Suites(config)
        config.pluginmanager.register(config.stash[_KEY])
        announce_progress(config)
    return config.stash[_KEY]


def case_of(item: pytest.Item) -> Case | None:
    case = getattr(getattr(item, "callspec", None), "params", {}).get(CASE)
    return case if isinstance(case, Case) else None


def _marked(node: pytest.Item, name: str, default: Any = None) -> Any:
    return next((m.kwargs[name] for m in node.iter_markers("edge") if name in m.kwargs), default)


class Suites:
    """A plugin that is registered once a test uses a recipe."""

    def __init__(self, config: pytest.Config) -> None:
        self.config, self.options = config, options_of(config)
        cache = Cache(self.options.cache, self.options.cache_limit)
        self._pristine = Pristine([])
        self.workplace = Workplace(
            cache, self.options.folders, self.options.timeout, self._pristine
        )
        #: Every test of each variant, before any is deselected.
        self.required: dict[Variant, list[str]] = {}
        #: The test that is running.
        self.current: pytest.Item
        self._variants: dict[Recipe, list[Variant]] = {}
        self._to_lower: dict[Variant, dict[str, None]] = {}
        self._to_expect: dict[Variant, dict[str, None]] = {}
        self._files: dict[Recipe, set[Path]] = {}
        #: For each variant that has failed a standard test, the instance of that test's suite.
        self._instances: dict[Variant, object] = {}
        self._skipped: dict[Path, str] = {}
        self._unprepared: list[Any] = []
        self._build: Build | None = None
        self._verdicts = Verdicts()
        self._started, self._threads = time.time(), torch.get_num_threads()

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        try:
            found = list(self._cases(metafunc))
        except EdgeError as error:
            raise pytest.Collector.CollectError(str(error)) from None
        # With no case, pytest would make a skipped test; ``admit`` drops the ``None``.
        metafunc.parametrize(CASE, found or [None], ids=str, scope="class", indirect=True)

    def _cases(self, metafunc: pytest.Metafunc) -> Iterable[Case]:
        test, fixtures = metafunc.definition, set(metafunc.fixturenames)
        recipe = _marked(test, "recipe") or getattr(metafunc.cls, "recipe", None)
        if not isinstance(recipe, Recipe):
            raise UsageError(
                f"{test.nodeid} has no recipe; set `recipe` on its class, "
                "or mark it with @pytest.mark.edge(recipe=...)"
            )
        program = _marked(test, "program")
        for variant in self.variants(recipe):
            found: Iterable[Case] = [
                Case(variant, variant.program(program).name if program else "")
            ]
            if listing := _marked(test, "cases"):
                yield from listing(variant, self.options)
                continue
            if not program and fixtures & {
                "edge_program",
                "edge_artifact",
                "edge_runner",
                "edge_sample",
            }:
                found = cases.programs(variant, self.options)
            if "edge_runner" in fixtures:
                found = cases.by_precision(found)
            yield from cases.by_sample(found) if "edge_sample" in fixtures else found

    def variants(self, recipe: Recipe) -> list[Variant]:
        if recipe not in self._variants:
            if any(other.name == recipe.name for other in self._variants):
                raise UsageError(f"two recipes are named {recipe.name}; each needs its own name")
            names = [
                *(targets(recipe) if self.options.all_backends else ()),
                *self.options.backends,
            ]
            if not names:
                raise UsageError(f"the recipe {recipe.name} names no backend")
            self._variants[recipe] = [
                v for name in dict.fromkeys(names) for v in self._on(recipe, name)
            ]
        return self._variants[recipe]

    def _on(self, recipe: Recipe, name: str) -> list[Variant]:
        """Each variant takes the choices that it knows; ``unused_options`` finds the rest."""
        backend, options = backends.get(name), self.options
        params = {p.name: options.params[p.name] for p in recipe.params if p.name in options.params}
        settings = {
            p.name: options.settings[p.name] for p in backend.params if p.name in options.settings
        }
        variant = Variant(recipe, backend, params, settings, options.standin)
        every = variant.for_each_version()
        for one in every:
            self._verdicts.introduce(one)
        if variant.prebuilt and options.out:
            raise UsageError(f"{variant} checks a file built earlier, so --edge-out has no use")
        if options.out and variant.caveats and not options.export_only:
            raise UsageError(
                f"{variant} cannot be released ({'; '.join(variant.caveats)}); leave out "
                "--edge-out, or add --edge-export-only to write files that are marked unvalidated"
            )
        return every

    def required_for_release(self, variant: Variant) -> list[str]:
        """The tests of every version that is listed, as they share one release."""
        alike = (v for v in self._variants[variant.recipe] if v.backend is variant.backend)
        return [test for one in alike for test in self.required.get(one, ())]

    def admit(self, items: Sequence[pytest.Item]) -> list[pytest.Item]:
        admitted = []
        for item in items:
            case = case_of(item)
            if case and (not self.options.export_only or _stage(item) is Stage.RELEASE):
                self.required.setdefault(case.variant, []).append(item.nodeid)
                self._files.setdefault(case.variant.recipe, set()).add(item.path)
                admitted.append(item)
        return admitted

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.skipped:
            self._skipped[collector.path] = collector.nodeid
        return report

    def skipped_files(self, variant: Variant) -> list[str]:
        """A sentence on each file that was skipped at import, and may hold tests of the recipe."""
        return [
            f"{name} was skipped at import, and {why}"
            for path, name in self._skipped.items()
            if (why := doubt(path, variant.recipe, self._files[variant.recipe]))
        ]

    def _refusal(self, variants: Sequence[Variant], items: Sequence[pytest.Item]) -> str | None:
        """Why the run should not start."""
        options = self.options
        if options.out and options.export_only and not options.replace_validated:
            try:
                for variant in (case.variant for case in map(case_of, items) if case):
                    require_replaceable(options.out / variant.recipe.name / variant.backend.name)
            except EdgeError as error:
                return str(error)
        return unused_options(options, variants, items)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        variants = [variant for group in self._variants.values() for variant in group]
        if not session.testsfailed and (problem := self._refusal(variants, items)):
            # A collection error, because xdist carries that to the user and a usage error not.
            report = pytest.CollectReport("edgeconform", "failed", problem, None)
            self.config.hook.pytest_collectreport(report=report)
            items.clear()
        written = {test: n for tests in self.required.values() for n, test in enumerate(tests)}
        ours = {place: case for place, item in enumerate(items) if (case := case_of(item))}

        def order(place: int) -> tuple[int, int, int]:
            item = items[place]
            return variants.index(ours[place].variant), _stage(item), written.get(item.nodeid, 0)

        self._unprepared = [items[place] for place in ours]
        for place, case in ours.items():
            if case.variant not in self._pristine.variants:
                self._pristine.variants.append(case.variant)
            if case.program and not case.variant.program(case.program).after:
                self._to_expect.setdefault(case.variant, {})[case.program] = None
            if _stage(items[place]) is not Stage.EAGER:
                names = [case.program] if case.program else case.variant.programs
                self._to_lower.setdefault(case.variant, {}).update(dict.fromkeys(names))
        for place, item in zip(ours, [items[p] for p in sorted(ours, key=order)], strict=True):
            items[place] = item

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._close()
            self._pristine.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.current = item
        _stop_torch_trace()

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        """References see what session fixtures have prepared, and nothing that a test does."""
        if fixturedef.scope != "session":
            self._freeze()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._freeze()
        _stop_torch_trace()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """After a variant's last test, while its build is alive, look for what would mend it."""
        build, following = self._build, nextitem and case_of(nextitem)
        if not build or not case_of(item) or (following and following.variant is build.variant):
            return
        failed = self._verdicts.failures.pop(build.variant, ())
        suite = self._instances.get(build.variant)
        if failed and suite and (lines := advice(self.config, suite, build, failed)):
            sent(item)["advice"] = lines

    def _freeze(self) -> None:
        """The first test may be a stranger, so our tests' session fixtures are set up early."""
        items, self._unprepared = self._unprepared, []
        for item in items:
            if item.get_closest_marker("skip"):
                continue
            for name in item.fixturenames:
                found = item._fixtureinfo.name2fixturedefs.get(name)
                if found and found[-1].scope == "session" and not found[-1].cached_result:
                    # A fixture that fails or skips does so again for the test that needs it.
                    with suppress(Exception, pytest.skip.Exception, pytest.fail.Exception):
                        type(item._request)(item, _ispytest=True).getfixturevalue(name)
        self._pristine.freeze()

    def build(self, variant: Variant) -> Build:
        """The variant's build. Only one is alive at a time, which bounds the memory in use."""
        if self._build is None or self._build.variant is not variant:
            self._close()
            self._build = Build(variant, self.workplace)
            self._share_cores(1)
            self._build.upstream.start(self._to_expect.get(variant, ()))
            twice = self.options.reproducible and variant.backend.reproducible
            self._build.files.start(self._to_lower.get(variant, ()), twice=twice)
        self._share_cores(self._build.files.busy + self._build.upstream.busy)
        return self._build

    def _share_cores(self, others: int) -> None:
        """Leave a core to each of ``others``: threads that outnumber the cores spin."""
        workers = getattr(self.config, "workerinput", {}).get("workercount", 1)
        torch.set_num_threads(max(1, self._threads // workers - others))

    def _close(self) -> None:
        build, self._build = self._build, None
        if build:
            build.close()
            torch.set_num_threads(self._threads)

    def conclude(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Wraps the making of a test's report."""
        with message_alone(call):
            report = yield
        if case := case_of(item):
            if report.failed and _stage(item) is not Stage.CUSTOM:
                self._instances[case.variant] = getattr(item, "instance", None)
            self._verdicts.conclude(item, case, call, report, _stage(item) is Stage.RELEASE)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        if self._to_lower:
            self.workplace.cache.prune(used_before=self._started)


def _stop_torch_trace() -> None:
    """pytest gives this logger handlers, which torch takes as a request for a slow, noisy trace."""
    trace = logging.getLogger("torch.__trace")
    trace.handlers = [h for h in trace.handlers if not type(h).__module__.startswith("_pytest")]


def _stage(item: pytest.Item) -> Stage:
    stage: Stage = _marked(item, "stage", Stage.CUSTOM)
    return stage
