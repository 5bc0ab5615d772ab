"""Finds out whether a rewrite is still needed, by building without it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from pytest_edgeconform.checks.findings import Finding, Kind, Refused, Result, grouped
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import files, shipped
from pytest_edgeconform.recipes.forked import LoweringFailed
from pytest_edgeconform.recipes.steps import Blocked
from pytest_edgeconform.rewrites import Rewrite, RewriteError

Check = Callable[[Build], Result]


def without(build: Build, name: str, rewrite: Rewrite) -> Result:
    """A passing result whose note says what breaks, or that nothing does."""
    build.files.model(name)
    others = [other for other in build.variant.rewrites if other is not rewrite]
    variant = replace(build.variant, recipe=replace(build.variant.recipe, rewrites=others))
    with Build(variant, build.workplace) as bare:
        broken = next(_new_faults(build, bare, name), None)
    result = build.result("ablation", name, rewrite.name)
    result.details["needed"] = broken is not None
    outcome = broken or "nothing breaks on these samples"
    result.notes.append(f"without {rewrite.name}, {outcome}")
    return result


def _new_faults(build: Build, bare: Build, name: str) -> Iterator[str]:
    """A fault that the build has with all its rewrites too, such as a known failure, is not new."""
    for title, check in _checks(build, name):
        found = _faults(check, bare)
        old = {(finding.rule, finding.op) for finding in _faults(check, build)} if found else set()
        for finding in found:
            if (finding.rule, finding.op) not in old:
                place = f", at {finding.where[0]}" if finding.where else ""
                yield f"{title} fails: {finding.message.splitlines()[0]}{place}"


def _faults(check: Check, build: Build) -> list[Finding]:
    try:
        findings = check(build).findings
    except Blocked as blocked:
        findings = blocked.result.findings
    except Refused as refusal:
        findings = refusal.findings
    except (LoweringFailed, RewriteError) as error:
        findings = [Finding(Kind.REFUSED, "ablation.error", str(error))]
    return [finding for finding in grouped(findings) if finding.kind is not Kind.CAUSE]


def _checks(build: Build, name: str) -> Iterator[tuple[str, Check]]:
    variant = build.variant
    yield "lowering or the contract", partial(files.contract, name=name)
    if not variant.simulated:
        yield "coverage", lambda one: one.runs.artifact(name).check_coverage()
    for precision in variant.precisions:
        at = f" in {precision}" if len(variant.precisions) > 1 else ""
        if not variant.simulated:
            yield f"rules{at}", partial(files.rules, name=name, precision=precision)
        yield f"load{at}", partial(shipped.load, name=name, precision=precision)
        for sample in variant.samples(variant.program(name)):
            check = partial(shipped.shipped, name=name, sample=sample, precision=precision)
            yield f"shipped{at} on {sample}", check
    for profile in variant.target.profiles:
        yield (
            f"the {profile} profile",
            partial(files.rules, name=name, precision="", profile=profile),
        )
