"""The limits that each comparison of a build is held to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pytest_edgeconform.checks.compare import Outputs, compare
from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.rewrites import Rewrite

if TYPE_CHECKING:
    pass

#: A key of ``DEFAULT_ERROR``, with the tolerances that are held at it.
Bounds = tuple[str, Sequence[Tolerance]]


def eager_bounds(build: Build, name: str, rewrites: Sequence[Rewrite]) -> Bounds:
    """For PyTorch against PyTorch. A tolerance for shipped files does not loosen a claim."""
    declared = build.variant.program(name).tolerances
    budgets = [tolerance for rewrite in rewrites for tolerance in rewrite.budget]
    if not budgets:
        return "exact", [tolerance for tolerance in declared if tolerance.precision == "exact"]
    joint = [tolerance for tolerance in declared if tolerance.precision == "lossy"]
    several = sum(not rewrite.exact for rewrite in rewrites) > 1
    return "lossy", joint if joint and several else budgets


def hold(
    build: Build,
    name: str,
    result: Result,
    obtained: Outputs,
    expected: Outputs,
    bounds: Bounds,
    against: str,
) -> bool:
    """Add one comparison to ``result``, and say whether it passed."""
    scales, dead = build.upstream.survey(name)
    comparison = compare(
        obtained,
        expected,
        precision=bounds[0],
        tolerances=bounds[1],
        scales=scales,
        nonfinite=build.variant.program(name).nonfinite,
        against=against,
    )
    result.findings += [*comparison.findings, *(f for f in dead if f not in result.findings)]
    result.measurements += comparison.measurements
    return not comparison.findings
