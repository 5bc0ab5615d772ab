"""Decides whether two PyTorch models compute the same, whatever the CPU and its threads.

In a deep model, float32's rounding alone can pass the limit for an exact rewrite, by an amount
that differs between machines. So float32 decides only where it passes with room to spare. Any
other comparison is made again in float64, and held to the same limit there.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pytest_edgeconform import progress
from pytest_edgeconform.checks.compare import Outputs, peaks
from pytest_edgeconform.checks.findings import Kind, Result
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.conformance.limits import Limits
from pytest_edgeconform.diagnosis.attempts import gist

#: Float32 decides a comparison that would pass with differences this many times as large.
_ROOM = 2
#: Float64 does not excuse a model that rounds this many times worse than its reference does, if
#: that takes it past the limit for an fp32 file too.
_ROUNDING = 64


@dataclass(frozen=True)
class Side:
    """One side of a comparison: its outputs, and a function that computes them in float64."""

    outputs: Outputs
    in_float64: Callable[[], Outputs]


def hold_claim(result: Result, ours: Side, theirs: Side, limits: Limits, against: str) -> bool:
    """Add the comparison of two sides to ``result``, and say whether it passed."""

    def compared(obtained: Outputs, expected: Outputs) -> Result:
        trial = replace(result, findings=[], measurements=[], notes=[])
        limits.hold(trial, obtained, expected, against)
        return trial

    verdict = compared(ours.outputs, theirs.outputs)
    if _faults(verdict):
        in_doubt = _faults(verdict) == {"compare.values"}
    else:
        in_doubt = bool(_faults(compared(_further(ours.outputs, theirs.outputs), theirs.outputs)))
    if in_doubt and limits.precision == "exact":
        with progress.step(f"comparing {result.subject} in float64"):
            verdict = _in_float64(limits, verdict, ours, theirs, compared)
    result.findings += verdict.findings
    result.measurements += verdict.measurements
    result.notes += verdict.notes
    return not _faults(verdict)


def _in_float64(
    limits: Limits,
    first: Result,
    ours: Side,
    theirs: Side,
    compared: Callable[[Outputs, Outputs], Result],
) -> Result:
    """The verdict in float64, or ``first`` where that has no say."""
    try:
        expected = _like(theirs.in_float64(), theirs.outputs)
        scales = peaks([theirs.outputs]) | limits.scales
        if _faults(first) and not _could_be_rounding(
            ours.outputs, theirs.outputs, expected, scales
        ):
            return first
        verdict = compared(_like(ours.in_float64(), ours.outputs), expected)
    except Exception as error:
        note = f"float32 decided it, because the model does not run in float64: {gist(error)}"
        return replace(first, notes=[*first.notes, note])
    errors = [m.value for m in first.measurements if m.metric == "error" and m.value is not None]
    note = f"decided in float64; with float32's rounding the error is {max(errors, default=0):.2g}"
    return replace(verdict, notes=[*verdict.notes, note])


def _faults(result: Result) -> set[str]:
    return {finding.rule for finding in result.findings if finding.kind is not Kind.UNVERIFIED}


def _further(obtained: Outputs, expected: Outputs) -> Outputs:
    """``obtained``, moved ``_ROOM`` times as far from ``expected``."""
    moved = dict(obtained)
    with np.errstate(invalid="ignore", over="ignore"):
        for name, ours in obtained.items():
            if ours.dtype == np.float32:
                far = ours + np.float32(_ROOM - 1) * (ours - expected[name])
                moved[name] = np.where(np.isfinite(far), far, ours)
    return moved


def _like(wide: Outputs, narrow: Outputs) -> Outputs:
    """Outputs in their declared dtypes. Rounding them once costs 6e-8 of their size at most."""
    with np.errstate(over="ignore"):
        return {name: array.astype(narrow[name].dtype) for name, array in wide.items()}


def _could_be_rounding(
    obtained: Outputs, expected: Outputs, precise: Outputs, scales: dict[str, float]
) -> bool:
    floats = [name for name, array in expected.items() if array.dtype.kind == "f"]

    def error(side: Outputs) -> float:
        # Over all outputs, because a small one may round well by luck.
        with np.errstate(invalid="ignore", over="ignore"):
            found = peaks([{name: np.asarray(side[name] - expected[name]) for name in floats}])
        return max((found[name] / (scales[name] or 1) for name in floats), default=0)

    return error(obtained) <= max(_ROUNDING * error(precise), DEFAULT_ERROR["fp32"] or 0)
