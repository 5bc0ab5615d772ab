"""Runs a suite's standard tests on a build with no pytest around them, for a search to judge by."""

from collections.abc import Callable, Iterator
from typing import Any

from pytest_edgeconform import signatures
from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.port.attempts import Check
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.session import cases
from pytest_edgeconform.session.cases import Case
from pytest_edgeconform.session.settings import Options

#: These tests are about what is stored of a build, which any other list of rewrites changes.
_RECORDS = (cases.manifests, cases.releases)


def standard_checks(suite: object, options: Options, build: Build) -> Iterator[Check]:
    """One check for each test that pytest would make of ``suite``'s standard ones, in its order."""
    tests = [
        (mark.kwargs["stage"], mark.kwargs["cases"], test)
        for cls in type(suite).__mro__
        for test in vars(cls).values()
        for mark in (getattr(test, "pytestmark", ()) if callable(test) else ())
        if mark.name == "edge" and "stage" in mark.kwargs
    ]
    for _, listing, test in sorted(tests, key=lambda entry: entry[0]):
        for case in () if listing in _RECORDS else listing(build.variant, options):
            run = _bound(test, suite, case, build, options)
            rewrite = case.rewrite.name if case.rewrite else ""
            name = test.__name__.removeprefix("test_")
            yield Check(name, case.program, case.sample, case.precision, rewrite, run)


def _bound(
    test: Callable[..., None], suite: object, case: Case, build: Build, options: Options
) -> Callable[[], list[Result]]:
    def run() -> list[Result]:
        results: list[Result] = []
        fixtures: dict[str, Any] = {
            "self": suite,
            "edge_case": case,
            "edge_build": build,
            "edge_options": options,
            "edge_require": results.append,
        }
        test(*(fixtures[name] for name in signatures.signature(test).parameters))
        return results

    return run
