"""Obtained outputs against their reference, in a way that cannot pass by accident."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.checks.findings import Finding, Kind, Measurement
from pytest_edgeconform.checks.metrics import peak, ratio
from pytest_edgeconform.checks.parts import HALF, SINGLE, worst_part
from pytest_edgeconform.checks.tolerance import Tolerance, error_limit, limits_for, part_limit

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

type Outputs = Mapping[str, Array]


@dataclass
class Comparison:
    findings: list[Finding] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)

    def extend(self, other: Comparison) -> None:
        self.findings += other.findings
        self.measurements += other.measurements


def describe(array: Array) -> str:
    return f"{array.dtype}[{','.join(map(str, array.shape))}]"


def peaks(references: Iterable[Outputs]) -> dict[str, float]:
    """Each output's scale: its largest finite magnitude over all samples."""
    scales: dict[str, float] = {}
    for outputs in references:
        for name, array in outputs.items():
            if array.dtype.kind in "fiub":
                top = peak(array)
                top = top if math.isfinite(top) else peak(array[np.isfinite(array)])
                scales[name] = max(scales.get(name, 0.0), top)
    return scales


def dead_references(references: Sequence[Outputs]) -> list[Finding]:
    """Refuse a reference that is one value everywhere, on every sample: it proves nothing.

    One number from one sample has nothing to vary over, so it is refused only if it is a float
    of 0. An integer 0 is a class like any other.
    """
    findings = []
    for name in dict.fromkeys(name for outputs in references for name in outputs):
        arrays = [outputs[name] for outputs in references if name in outputs and outputs[name].size]
        if not arrays:
            continue
        first = arrays[0].flat[0]
        is_nan = first != first
        lone = sum(array.size for array in arrays) == 1 and not is_nan
        lone = lone and (first != 0 or arrays[0].dtype.kind in "iu")
        if not lone and all((a != a if is_nan else a == first).all() for a in arrays):
            message = f"the reference for {name} is {first} everywhere, so a match proves nothing"
            remedy = "use inputs and weights that make this output vary"
            findings.append(Finding(Kind.UNVERIFIED, "compare.dead-reference", message, remedy))
    return findings


def compare(
    obtained: Outputs,
    expected: Outputs,
    *,
    precision: str = "fp32",
    computed_in: Mapping[str, str] | None = None,
    tolerances: Sequence[Tolerance] = (),
    scales: Mapping[str, float] | None = None,
    samples: Sequence[Outputs] = (),
    nonfinite: Collection[str] = (),
    against: str = "the reference",
) -> Comparison:
    """Compare names, shapes and dtypes, and then values.

    An output passes if its largest difference is within the limit on ``error`` at the output's
    scale, each of its parts is within the limit on ``part_error`` at the part's own scale, and
    every other of the ``tolerances`` holds. ``scales`` gives each output's peak over all samples,
    and ``samples`` their expected outputs, so that what varies between them is a part too.
    ``computed_in`` gives the precision that really computes an output, where that is not the
    run's ``precision``; the output's default limit follows it.
    ``nonfinite`` names the outputs that may hold NaN or Inf, which must then be in the same
    places. Integers and booleans must be equal, unless a limit names the output or the
    program is quantized.
    """
    result = Comparison()
    if list(obtained) != list(expected):
        message = f"the outputs are {list(obtained)}, but {against} has {list(expected)}"
        result.findings.append(Finding(Kind.CONTRACT, "compare.outputs", message))
        return result
    for name, reference in expected.items():
        ours, reference = _comparable(obtained[name]), _comparable(reference)
        if fault := _form_fault(name, ours, reference, name in nonfinite, against):
            result.findings.append(fault)
            continue
        if name in nonfinite and reference.dtype.kind == "f":
            finite = np.isfinite(reference)
            ours, reference = np.where(finite, ours, 0), np.where(finite, reference, 0)
        own = (computed_in or {}).get(name, precision)
        named = any(
            t.outputs and t.limit is not None and t.covers(name, precision, own) for t in tolerances
        )
        if reference.dtype.kind == "O":
            if not np.array_equal(ours, reference):
                message = f"{name} differs from {against}"
                result.findings.append(Finding(Kind.MISMATCH, "compare.values", message))
            continue
        scale = (scales or {}).get(name) or peak(reference)
        if reference.dtype.kind in "iub" and not named and own != "quantized":
            limits = [Tolerance("max_abs", 0)]
        else:
            limits = limits_for(tolerances, name, precision, computed_in, peak=scale)
        held = Comparison()
        for tolerance in (t for t in limits if t.measure.name != "part_error"):
            measurement = _measure(name, ours, reference, tolerance, scale, against)
            held.measurements.append(measurement)
            if not measurement.passed:
                held.findings.append(
                    _mismatch(measurement, obtained, expected, ours, reference, tolerance, scale)
                )
        other = _other_sample(name, reference, samples)
        parts = _hold_parts(name, ours, reference, other, limits, own, scale, against)
        # Where the whole output is off, a finding about its parts would only say so again.
        whole = all(m.passed for m in held.measurements if m.metric == "error")
        held.extend(parts if whole else Comparison([], parts.measurements))
        result.extend(held)
    return result


def _other_sample(name: str, reference: Array, samples: Sequence[Outputs]) -> Array | None:
    """Another sample's output of the same form as ``reference``, with other values."""
    arrays = (outputs[name] for outputs in samples if name in outputs)
    alike = [array for array in arrays if describe(array) == describe(reference)]
    if reference.dtype.kind != "f" or not alike:
        return None
    # The reference may be a sample's own output from elsewhere, such as a golden or a rewritten
    # module. That sample is the nearest one, and what differs from it is no variation.
    own = next((array for array in alike if array is reference), None)
    if own is None:
        own = min(alike, key=lambda array: float(np.nansum(np.abs(_difference(array, reference)))))
    return next((array for array in alike if not np.array_equal(array, own, equal_nan=True)), None)


def _hold_parts(
    name: str,
    ours: Array,
    reference: Array,
    other: Array | None,
    limits: Sequence[Tolerance],
    precision: str,
    scale: float,
    against: str,
) -> Comparison:
    """Each part of one output at its own scale."""
    limit = part_limit(limits, precision, scale) if reference.dtype.kind == "f" else None
    if limit is None and all(t.measure.name != "part_error" for t in limits):
        return Comparison()
    # A limit on error that leaves room for float16's rounding leaves it in the parts too.
    coarse = precision == "fp16" or error_limit(limits, scale) > HALF.step
    rounding = HALF if coarse else SINGLE
    part = worst_part(ours, reference, rounding, scale, (limit or 0) / 20, other)
    passed = limit is None or part.error <= limit
    value = part.error if math.isfinite(part.error) else None
    measurement = Measurement(name, "part_error", value, limit, False, passed, against)
    if passed:
        return Comparison([], [measurement])
    lines = [
        _headline(measurement),
        f"in {part.name}, with a scale of {part.scale:.3g} beside the output's {scale:.3g}",
        _entry(part.worst_entry(ours, reference), ours, reference),
    ]
    return Comparison([Finding(Kind.MISMATCH, "compare.values", "\n".join(lines))], [measurement])


def _comparable(array: Array) -> Array:
    """Text of any width as objects, and complex numbers as their two parts."""
    if array.dtype.kind in "OSU":
        return array.astype(str).astype(object)
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def _form_fault(
    name: str, ours: Array, reference: Array, may_be_nonfinite: bool, against: str
) -> Finding | None:
    if (ours.shape, ours.dtype) != (reference.shape, reference.dtype):
        message = f"{name} is {describe(ours)}, but {against} is {describe(reference)}"
        return Finding(Kind.CONTRACT, "compare.form", message)
    if reference.dtype.kind != "f":
        return None
    bad_ours, bad_reference = ~np.isfinite(ours), ~np.isfinite(reference)
    if may_be_nonfinite:
        either = bad_ours | bad_reference
        if np.array_equal(ours[either], reference[either], equal_nan=True):
            return None
        message = f"{name} has NaN or Inf in other places than {against}"
        return Finding(Kind.MISMATCH, "compare.nonfinite", message)
    if not (bad_ours.any() or bad_reference.any()):
        return None
    message = (
        f"{name} has NaN or Inf in {int(bad_ours.sum())} of {ours.size} entries, "
        f"and {against} in {int(bad_reference.sum())}"
    )
    remedy = "if they are meant, list the output under nonfinite" if bad_reference.any() else ""
    return Finding(Kind.MISMATCH, "compare.nonfinite", message, remedy)


def _measure(
    name: str, ours: Array, reference: Array, tolerance: Tolerance, scale: float, against: str
) -> Measurement:
    metric, limit = tolerance.measure, tolerance.limit
    if metric.name == "error":
        value = ratio(peak(_difference(ours, reference)), tolerance.scale or scale)
    elif metric.name == "max_abs":
        value = peak(_difference(ours, reference))
    else:
        value = metric(ours, reference)
    passed = limit is None or (value >= limit if metric.higher_is_better else value <= limit)
    finite = value if math.isfinite(value) else None
    return Measurement(name, metric.name, finite, limit, metric.higher_is_better, passed, against)


def _difference(ours: Array, reference: Array) -> Array:
    """Without float64 where float32 does, and without rounding large integers together."""
    with np.errstate(over="ignore", invalid="ignore"):
        wide = np.float32 if reference.dtype == np.float32 else np.float64
        difference: Array = np.asarray(np.subtract(ours, reference, dtype=wide))
    if reference.dtype.kind in "iu":
        return np.maximum(np.abs(difference), ours != reference)
    return difference


def _mismatch(
    measurement: Measurement,
    obtained: Outputs,
    expected: Outputs,
    ours: Array,
    reference: Array,
    tolerance: Tolerance,
    scale: float,
) -> Finding:
    name, lines = measurement.output, [_headline(measurement)]
    difference = np.abs(_difference(ours, reference))
    if measurement.metric in ("error", "max_abs"):
        unit = (tolerance.scale or scale) if measurement.metric == "error" else 1
        count = int((difference > (measurement.limit or 0) * unit).sum())
        lines.append(f"{count} of {ours.size} entries ({count / ours.size:.1%}) are past the limit")
    for flat in np.argsort(difference, axis=None)[:-4:-1]:
        index = tuple(map(int, np.unravel_index(flat, ours.shape)))
        if difference[index]:
            lines.append(_entry(index, ours, reference))
    remedy = ""
    if reference.dtype.kind in "iu" and measurement.limit == 0:
        remedy = "integers must be equal; declare a quantized program as one, with its floor"
    for other, array in expected.items():
        same_form = other != name and (array.shape, array.dtype) == (ours.shape, ours.dtype)
        if same_form and peak(_difference(obtained[name], array)) < 0.01 * peak(difference):
            remedy = f"{name} holds the values of {other}: put the outputs in the declared order"
    return Finding(Kind.MISMATCH, "compare.values", "\n".join(lines), remedy)


def _headline(measurement: Measurement) -> str:
    value = measurement.value
    side = "at least" if measurement.higher_is_better else "at most"
    shown = "undefined" if value is None else f"{value:.3g}"
    line = (
        f"{measurement.output}: {measurement.metric} against {measurement.against} is {shown}, "
        f"expected {side} {measurement.limit:g}"
    )
    if value is None:
        return line
    return f"{line}; a limit of {_round_out(value, measurement.higher_is_better):g} would pass"


def _entry(index: tuple[int, ...], ours: Array, reference: Array) -> str:
    return f"  {list(index)}: {float(ours[index]):.7g}, expected {float(reference[index]):.7g}"


def _round_out(value: float, down: bool) -> float:
    """Round to the side on which ``value`` passes, keeping enough digits to be of use."""
    if value == 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(abs(value))) - (3 if down else 1))
    return float((math.floor if down else math.ceil)(value / step) * step)
