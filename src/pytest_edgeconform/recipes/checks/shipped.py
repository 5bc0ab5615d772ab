"""The checks of a build that run its files."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from pytest_edgeconform.checks.findings import Finding, Kind, Picture, Result
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.conformance.scenario import Mismatch
from pytest_edgeconform.diagnosis.attempts import attempt
from pytest_edgeconform.diagnosis.explain import explain
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import causes, probes

_DIFFERENCES = ("compare.outputs", "compare.form", "compare.values", "compare.nonfinite")


def labelled(build: Build, name: str, precision: str, result: Result, case: str = "") -> Result:
    """``result``, with its case and the hash of the file that was run."""
    several = len(build.variant.precisions) > 1
    result.case = ", ".join(part for part in (precision if several else "", case) if part)
    result.sha256 = build.files.sha256(name)
    return result


def on_file(build: Build, check: str, name: str, precision: str, case: str = "") -> Result:
    """An empty result at the evidence level of the program's file, for a check to fill."""
    result = build.runner(name, precision).artifact.dynamic_result(check)
    return labelled(build, name, precision, result, case)


def twin_of(build: Build, name: str) -> Callable[[], Model]:
    """Makes the program in ops that the range audit can see, if its file hides them."""
    return partial(probes.evaluable, build, name)


def load(build: Build, name: str, precision: str) -> Result:
    return labelled(build, name, precision, build.runner(name, precision).artifact.check_load())


def shipped(build: Build, name: str, sample: str, precision: str) -> Result:
    """The file against untouched upstream, and against the module that it came from."""
    obtained = build.runs.shipped(name, sample, precision)
    result = build.runs.judge(name, precision).numbers("shipped", sample, twin_of(build, name))
    module = build.modules.final(name, sample)
    own = build.runs.module_limits(name, precision).compare(obtained, module, "eager")
    result.measurements[:0] = own.measurements
    differences = [finding for finding in result.findings if finding.rule in _DIFFERENCES]
    if own.findings:
        # The distance from upstream is measured, but would only repeat the message.
        others = [finding for finding in result.findings if finding not in differences]
        result.findings = [*own.findings, *others, *_file_causes(build, name, sample, precision)]
    elif differences:
        result.findings += causes.before_lowering(build, name, sample)
    return labelled(build, name, precision, result, sample)


def _file_causes(build: Build, name: str, sample: str, precision: str) -> list[Finding]:
    """A diagnosis can take minutes, so only the first sample that fails gets its own."""

    def fails(other: str) -> bool:
        obtained = build.runs.shipped(name, other, precision)
        limits = build.runs.module_limits(name, precision)
        return bool(limits.compare(obtained, build.modules.final(name, other), "").findings)

    def diagnose() -> Iterator[Finding]:
        first = next(filter(fails, build.variant.samples(build.variant.program(name))))
        if first != sample:
            yield Finding(Kind.CAUSE, "cause.sample", f"as diagnosed on {first}:")
        yield from causes.of_file(build, name, first, precision)

    return attempt("find the stage", diagnose) if build.explains else []


def pictures(build: Build, name: str, sample: str, precision: str) -> Sequence[Picture]:
    program = build.variant.program(name)
    obtained, expected = (
        build.runs.shipped(name, sample, precision),
        build.upstream.expected(name, sample),
    )
    shapes = [{key: array.shape for key, array in side.items()} for side in (obtained, expected)]
    if program.pictures is None or shapes[0] != shapes[1]:
        return ()
    value = build.variant.samples(program)[sample]
    return build.variant.call(program.pictures, value, obtained, expected)


def pipeline(build: Build, name: str, sample: str, precision: str) -> Result:
    """Each file fed by the file before it, against upstream from end to end."""
    result = on_file(build, "pipeline", name, precision, sample)
    obtained = build.runs.chained(name, sample, precision)
    expected = build.upstream.expected(name, sample)
    if not build.runs.chained_limits(name, precision).hold(result, obtained, expected, "upstream"):
        result.findings += inherited_causes(build, name, sample, precision)
    return result


def inherited_causes(build: Build, name: str, sample: str, precision: str) -> list[Finding]:
    """The causes of the first file in a chain that fails by itself."""

    def diagnose() -> list[Finding]:
        program = build.variant.program(name)
        if program.after:
            before, lead = build.variant.earlier_sample(program, sample)
            if earlier := inherited_causes(build, before.name, lead, precision):
                return earlier
        return [f for f in shipped(build, name, sample, precision).findings if f.kind is Kind.CAUSE]

    return attempt("find the stage", diagnose)


def repeat(build: Build, name: str, precision: str) -> Result:
    """Inputs A, B, A on one loaded program."""
    return labelled(build, name, precision, build.runs.judge(name, precision).repeat())


def generated(build: Build, name: str, precision: str) -> Result:
    """What the samples leave untried, such as a flag's other value, against plain CPU kernels."""
    judge = build.runs.judge(name, precision)
    result = judge.generated()
    result.findings += explained(judge.generated_mismatch())
    return labelled(build, name, precision, result)


def explained(found: Mismatch | None, tolerances: Sequence[Tolerance] = ()) -> list[Finding]:
    """The causes of a mismatch on inputs that are none of the recipe's samples."""
    if found is None:
        return []
    step = found.step
    case = found.artifact, step.inputs, found.obtained, step.expected, step.method
    return explain(*case, tolerances=tolerances)
