"""PyTorch against PyTorch: each rewrite, the module that is exported, and its export."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import causes
from pytest_edgeconform.recipes.checks.bounds import (
    eager_bounds,
    hold,
)
from pytest_edgeconform.rewrites import Rewrite, require_fired

if TYPE_CHECKING:
    pass


def rewrite_alone(build: Build, name: str, rewrite: Rewrite, sample: str) -> Result:
    """One rewrite on a copy of upstream, called as upstream is called."""
    program, upstream = build.variant.program(name), build.upstream
    result = build.result("rewrite", name, f"{rewrite.name}, {sample}")
    expected, model = upstream.expected(name, sample), build.modules.with_only(rewrite)
    value = build.variant.samples(program)[sample]
    obtained = upstream.reference(program, upstream.inputs(name, sample), value, model)
    require_fired(model)
    bounds = eager_bounds(build, name, [rewrite])
    if not hold(build, name, result, obtained, expected, bounds, "upstream"):
        result.findings += causes.of_rewrite(build, name, sample, rewrite, model)
    return result


def eager(build: Build, name: str, sample: str) -> Result:
    """The module that is exported, with all its rewrites, against untouched upstream."""
    result = build.result("upstream", name, sample)
    bounds = eager_bounds(build, name, build.variant.rewrites_of(build.variant.program(name)))
    obtained, expected = build.modules.eager(name, sample), build.upstream.expected(name, sample)
    if not hold(build, name, result, obtained, expected, bounds, "upstream"):
        result.findings += causes.of_module(build, name, sample)
    return result


def exported(build: Build, name: str, sample: str) -> Result:
    result = build.result("exported", name, sample)
    inputs = build.upstream.inputs(name, sample)
    obtained = build.modules.run(name, build.modules.exported_module(name), inputs)
    bounds = eager_bounds(build, name, ())
    if not hold(build, name, result, obtained, build.modules.eager(name, sample), bounds, "eager"):
        result.findings += causes.of_export(build, name, sample)
    return result
