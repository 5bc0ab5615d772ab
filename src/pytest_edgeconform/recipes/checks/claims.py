"""PyTorch against PyTorch: each rewrite, the module that is exported, and its export."""

from collections.abc import Iterator, Sequence
from functools import partial

from pytest_edgeconform.checks.compare import Outputs
from pytest_edgeconform.checks.findings import Finding, Kind, Result
from pytest_edgeconform.conformance.limits import Limits
from pytest_edgeconform.diagnosis.attempts import attempt
from pytest_edgeconform.recipes import tensors
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import causes
from pytest_edgeconform.recipes.checks.exactness import Side, hold_claim
from pytest_edgeconform.recipes.once import once
from pytest_edgeconform.recipes.rewriting import rewritten
from pytest_edgeconform.recipes.terms import eager_terms
from pytest_edgeconform.rewrites import GraphRewrite, Rewrite, require_fired
from pytest_edgeconform.rewrites.base import Unmatched
from pytest_edgeconform.rewrites.wide import in_float64

_DRIFTED = Finding(
    Kind.CAUSE,
    "cause.shared-state",
    "With no rewrite at all, upstream computes something else here than in a fresh process. A "
    "rewrite or another test has changed what all copies share, such as a class, a flag or a "
    "registry; or load does not give the same model twice",
    "have rewrites change only the model that they are given, and seed what load draws at random",
)


def rewrite_alone(build: Build, name: str, rewrite: Rewrite, sample: str) -> Result:
    """One rewrite against its claim."""
    if isinstance(rewrite, GraphRewrite):
        return _on_graph(build, name, rewrite, sample)
    try:
        return _on_module(build, name, [rewrite], sample)
    except Unmatched:
        # It may match only what an earlier one makes.
        listed = build.variant.module_rewrites(build.variant.program(name))
        if not (earlier := listed[: listed.index(rewrite)]):
            raise
    return _on_module(build, name, [*earlier, rewrite], sample)


def _on_module(build: Build, name: str, rewrites: Sequence[Rewrite], sample: str) -> Result:
    """The last of ``rewrites``, on a copy of upstream that is called as upstream is called."""
    program, upstream = build.variant.program(name), build.upstream
    result = build.result("rewrite", name, f"{rewrites[-1].name}, {sample}")
    theirs, model = _upstream(build, name, sample), build.modules.with_only(rewrites)
    inputs, value = upstream.inputs(name, sample), build.variant.samples(program)[sample]

    def wide() -> Outputs:
        copy = rewritten(upstream.model(), rewrites, wide=True)
        with in_float64():
            return upstream.reference(program, tensors.widened(inputs), value, copy)

    ours = Side(upstream.reference(program, inputs, value, model), wide)
    require_fired(model)
    if not hold_claim(result, ours, theirs, _limits(build, name, rewrites), "upstream"):
        result.findings += _drift(build, name, sample)
        result.findings += causes.of_rewrite(build, name, sample, rewrites[-1], model)
    return result


def _on_graph(build: Build, name: str, rewrite: GraphRewrite, sample: str) -> Result:
    """The graph after each of the rewrite's edits, against the graph before it."""
    result, modules = build.result("rewrite", name, f"{rewrite.name}, {sample}"), build.modules
    limits = _limits(build, name, [rewrite])
    for edit in modules.staged(name).edits_by(rewrite):
        ours, theirs = (
            Side(
                modules.through(name, sample, graph),
                partial(modules.through_in_float64, name, sample, graph),
            )
            for graph in (edit.after, edit.before)
        )
        if not hold_claim(result, ours, theirs, limits, "the graph before it"):
            result.findings.append(causes.broken_claim(rewrite))
            break
    return result


def eager(build: Build, name: str, sample: str) -> Result:
    """The module that is exported, with all its rewrites, against untouched upstream."""
    result = build.result("upstream", name, sample)
    limits = _limits(build, name, build.variant.module_rewrites(build.variant.program(name)))
    ours, theirs = _eager(build, name, sample), _upstream(build, name, sample)
    if not hold_claim(result, ours, theirs, limits, "upstream"):
        result.findings += _drift(build, name, sample) or causes.of_module(build, name, sample)
    return result


def exported(build: Build, name: str, sample: str) -> Result:
    """The graph that ``torch.export`` traced, against the module that it was traced from."""
    result, modules = build.result("exported", name, sample), build.modules
    ours = Side(
        modules.run(name, modules.traced_module(name), build.upstream.inputs(name, sample)),
        partial(modules.traced_in_float64, name, sample),
    )
    limits = _limits(build, name, ())
    if not hold_claim(result, ours, _eager(build, name, sample), limits, "eager"):
        result.findings += causes.of_export(build, name, sample)
    return result


def _limits(build: Build, name: str, rewrites: Sequence[Rewrite]) -> Limits:
    terms = eager_terms(build.variant, name, rewrites)
    return Limits(terms, "exact", build.upstream.references(name))


def _upstream(build: Build, name: str, sample: str) -> Side:
    upstream = build.upstream
    return Side(
        upstream.expected(name, sample), partial(upstream.expected_in_float64, name, sample)
    )


def _eager(build: Build, name: str, sample: str) -> Side:
    modules = build.modules
    return Side(modules.eager(name, sample), partial(modules.eager_in_float64, name, sample))


@once
def _drift(build: Build, name: str, sample: str) -> list[Finding]:
    """A cause, if the fault shows in this process's own upstream, which has no rewrite."""

    def diagnose() -> Iterator[Finding]:
        program, upstream = build.variant.program(name), build.upstream
        value = build.variant.samples(program)[sample]
        with tensors.one_thread():
            here = upstream.reference(
                program, upstream.inputs(name, sample), value, upstream.model()
            )
        if _limits(build, name, ()).compare(here, upstream.expected(name, sample), "").findings:
            yield _DRIFTED

    return attempt("run upstream again", diagnose)
