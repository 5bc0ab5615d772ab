"""The checks of a build that look at its files and compare no numbers."""

from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind, Level, Result
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.variant import specs


def contract(build: Build, name: str) -> Result:
    program, artifact = build.variant.program(name), build.runs.artifact(name)
    # A .pte has positions and no names; the other formats have names and no fixed method name.
    pte = artifact.model.format == "pte"
    inputs, outputs = (
        [replace(spec, name=None if pte else key) for key, spec in specs(side).items()]
        for side in (program.inputs, program.outputs)
    )
    methods = ["forward"] if pte else list(artifact.model.methods)[:1]
    return artifact.check_contract(inputs, outputs, methods=methods)


def rules(build: Build, name: str, precision: str, profile: str = "") -> Result:
    """The file against the runtime's rules, or against the named profile."""
    artifact = build.runs.artifact(name, precision)
    if profile:
        artifact = build.runs.open(name, artifact.model, precision, profile=profile)
    at = artifact.settings["precision"]
    result = artifact.check_rules(
        static=bool(profile), matched=lambda: build.runs.judge(name, at).proven()
    )
    result.case = profile or (precision if len(build.variant.precisions) > 1 else "")
    return result


def reproducible(build: Build, name: str) -> Result:
    """A second export, from a new copy of upstream and without the cache, gives the same bytes."""
    result = replace(build.result("reproducible", name), level=Level.STATIC)
    result.sha256 = build.files.sha256(name)
    first, second = (
        one(name).entry()[1].sha256 for one in (build.files.lowering, build.files.second_lowering)
    )
    for file in sorted(first.keys() | second.keys()):
        if first.get(file) != second.get(file):
            message = (
                f"a second export gave {file} the hash {second.get(file)}, not {first.get(file)}"
            )
            remedy = "look for random numbers, times or the order of a set in the recipe"
            result.findings.append(Finding(Kind.MISMATCH, "export.unstable", message, remedy))
    return result
