"""Searches for a prompt on which a padded program differs from unpadded upstream."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import hypothesis
from hypothesis import strategies as st

from pytest_edgeconform.checks.compare import Comparison, Outputs, compare, dead_references
from pytest_edgeconform.checks.findings import Finding, Kind, Measurement, Result
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import causes, shipped


class _Found(AssertionError):
    pass


def assert_padding_invariant[T](
    prompts: st.SearchStrategy[T],
    padded: Callable[[T], Outputs],
    unpadded: Callable[[T], Outputs],
    *,
    examples: int = 100,
    precision: str = "fp32",
    tolerances: Sequence[Tolerance] = (),
    scales: Mapping[str, float] | None = None,
) -> None:
    """Fail with the smallest prompt on which the two functions' named outputs differ.

    The search is seeded where the variable ``CI`` is set, and random elsewhere.
    """
    __tracebackhide__ = True
    held = partial(compare, precision=precision, tolerances=tolerances, scales=scales)
    found = _search(prompts, padded, unpadded, examples, held)
    if found.findings:
        raise AssertionError("\n".join(line for f in found.findings for line in f.lines()))


def padding_result[T](
    build: Build,
    program: str,
    precision: str,
    prompts: st.SearchStrategy[T],
    padded: Callable[[T], Outputs],
    unpadded: Callable[[T], Outputs],
    *,
    examples: int = 100,
) -> Result:
    """The same search at a program's own tolerances, as a result for ``edge_require``."""
    result = shipped.on_file(build, "padding", program, precision)
    limits = build.runs.judge(program, precision).limits
    found = _search(prompts, padded, unpadded, examples, limits.compare)
    if found.findings:  # The search ends by replaying its smallest failure.
        found.findings += causes.of_last_run(build, program, precision)
    return replace(result, findings=found.findings, measurements=found.measurements)


def _search[T](
    prompts: st.SearchStrategy[T],
    padded: Callable[[T], Outputs],
    unpadded: Callable[[T], Outputs],
    examples: int,
    held: Callable[..., Comparison],
) -> Comparison:
    worst: dict[tuple[str, str], Measurement] = {}
    references: list[Outputs] = []
    failures: list[tuple[T, Comparison]] = []

    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=bool(os.environ.get("CI")),
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(prompts)
    def same(prompt: T) -> None:
        expected = unpadded(prompt)
        if not references or dead_references(references):
            references.append(expected)
        comparison = held(padded(prompt), expected, against="unpadded upstream")
        if comparison.findings:
            failures.append((prompt, comparison))
            raise _Found
        for measured in comparison.measurements:
            key = measured.output, measured.metric
            worst[key] = max(worst.get(key, measured), measured, key=_badness)

    # An error close to its limit may not recur when hypothesis replays it; it still counts.
    try:
        same()
    except _Found, hypothesis.errors.Flaky:
        if not failures:
            raise
    if not failures:
        return Comparison(dead_references(references), list(worst.values()))
    prompt, comparison = failures[-1]
    remedy = "encode it as upstream does, and hide the padding from every attention over it"
    smallest = Finding(
        Kind.CAUSE, "fuzz.prompt", f"the smallest failing prompt: {prompt!r}", remedy
    )
    return Comparison([*comparison.findings, smallest], comparison.measurements)


def _badness(measured: Measurement) -> float:
    value = measured.value or 0.0
    return -value if measured.higher_is_better else value
