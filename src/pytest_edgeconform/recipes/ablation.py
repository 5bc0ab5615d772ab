"""Finds out whether a rewrite is still needed, by building without it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pytest_edgeconform.checks.findings import Refused, Result
from pytest_edgeconform.recipes import files, numbers
from pytest_edgeconform.recipes.build import Blocked, Build
from pytest_edgeconform.recipes.forked import LoweringFailed
from pytest_edgeconform.rewrites import Rewrite


def without(build: Build, name: str, rewrite: Rewrite) -> Result:
    """A passing result whose note says what breaks, or that nothing does."""
    others = [other for other in build.variant.rewrites if other is not rewrite]
    variant = replace(build.variant, recipe=replace(build.variant.recipe, rewrites=others))
    with Build(variant, build.workplace) as bare:
        try:
            broken = next((found for found in _checks(bare, name) if not found.passed), None)
            outcome = f"{broken.check} fails: {broken.findings[0].message}" if broken else ""
        except Blocked as blocked:
            outcome = f"{blocked.result.check} fails: {blocked.result.findings[0].message}"
        except (Refused, LoweringFailed) as error:
            outcome = str(error)
    result = build.result("ablation", name, rewrite.name)
    result.details["needed"] = bool(outcome)
    summary = outcome.partition("\n")[0] or "nothing breaks, so it can go"
    result.notes.append(f"without {rewrite.name}, {summary}")
    return result


def _checks(build: Build, name: str) -> Iterator[Result]:
    variant = build.variant
    yield files.contract(build, name)
    yield build.artifact(name).check_coverage()
    for profile in variant.target.profiles:
        yield files.rules(build, name, "", profile)
    for precision in variant.precisions:
        yield files.rules(build, name, precision)
        yield numbers.load(build, name, precision)
        for sample in variant.samples(variant.program(name)):
            yield numbers.shipped(build, name, sample, precision)
