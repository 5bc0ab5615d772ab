"""Inputs A, B, A on one loaded program: both runs of A must give the same bits."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.backends.artifact import Artifact, same_bits
from pytest_edgeconform.backends.base import Forgetful
from pytest_edgeconform.checks.findings import Finding, Kind, Refused, Result

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: An input with no more entries than this may hold sizes or scales, so it is changed last.
_SMALL = 8


def repeat(artifact: Artifact, method: str, samples: Sequence[Sequence[Array]]) -> Result:
    """B is another of the ``samples``, or where they are all the same, a variation of them.

    A is the program's very first run, even if another check made it on other inputs: a program
    that is right once and then steadily wrong would agree with any later run. A runner that loads
    the file anew for each run could not show that, so one that keeps state is tried as well.
    """
    result = artifact.dynamic_result("repeat")
    if not result.passed:
        return result
    try:
        if method not in artifact.first_runs:
            artifact.run(samples[0], method)
        first, before = artifact.first_runs[method]
        if first and not _move_on(artifact, method, first, samples):
            message = "no inputs were found that differ from the sample's and that the file runs"
            remedy = "add a second sample, or turn the repeat check off"
            result.findings.append(Finding(Kind.UNVERIFIED, "repeat.same-input", message, remedy))
        result.findings += _changes(before, artifact.run(first, method))
        if result.passed and isinstance(runner := artifact.runner, Forgetful):
            other = artifact.other_inputs.get(method, first)
            with closing(runner.open_lasting()) as lasting:
                result.level, result.adapter = lasting.level, lasting.adapter
                before, _, after = (lasting.run(x, method) for x in (first, other, first))
            result.findings += _changes(before, after)
    except Refused as refusal:
        result.findings += refusal.findings
    return result


def _move_on(
    artifact: Artifact, method: str, first: Sequence[Array], samples: Sequence[Sequence[Array]]
) -> bool:
    """Run B, unless a check has already run other inputs since ``first``."""
    if method in artifact.other_inputs:
        return True
    for sample in reversed(samples):
        if not same_bits(sample, first):
            artifact.run(sample, method)
            return True
    for variation in _variations(first):
        try:
            if not same_bits(variation, first):
                artifact.run(variation, method)
                return True
        except Refused:
            continue  # These inputs are ours, so the file may rightly refuse them.
    return False


def _variations(inputs: Sequence[Array]) -> Iterator[list[Array]]:
    """Other inputs that are likely to be as valid, the likeliest first."""
    yield [_reordered(array) if array.size > _SMALL else array for array in inputs]
    for change in (_reordered, _lowered):
        for place, array in enumerate(inputs):
            yield [*inputs[:place], change(array), *inputs[place + 1 :]]


def _reordered(array: Array) -> Array:
    """Rolled as well as flipped, so that a palindrome changes too."""
    flipped = np.flip(array).copy()
    return np.roll(array, 1) if array.ndim and same_bits([flipped], [array]) else flipped


def _lowered(array: Array) -> Array:
    """Other values near by. An index that is one less is still in its table."""
    if array.dtype.kind not in "biuf":
        return array
    if array.dtype.kind == "b":
        return np.asarray(~array)
    lower = array / 2 if array.dtype.kind == "f" else array - 1
    return np.asarray(np.where(array == 0, 1, lower), array.dtype)


def _changes(before: Sequence[Array], after: Sequence[Array]) -> list[Finding]:
    return [
        Finding(
            Kind.WRONG,
            "repeat.changed",
            f"output {position} changed between two runs on the same input, with another between",
            "look for a buffer that the model updates, or memory that the runtime reuses; "
            "turn the repeat check off for a model that is meant to keep state",
        )
        for position, (one, other) in enumerate(zip(before, after, strict=True))
        if not same_bits([one], [other])
    ]
