"""How far an output may be from its reference."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_edgeconform.checks.metrics import Metric, metric_named
from pytest_edgeconform.errors import UsageError, unknown

#: The default limit on ``error``, by the arithmetic that produced the numbers. ``exact`` is
#: PyTorch against PyTorch. ``quantized`` and ``lossy`` have none: they declare their own floor.
DEFAULT_ERROR: dict[str, float | None] = {
    "exact": 2e-5,
    "fp32": 1e-4,
    "fp16": 2e-2,
    "quantized": None,
    "lossy": None,
}
#: The default limit on ``part_error``, in units of the limit on ``error``. Among real exports, a
#: part has been up to three times as far off as its whole output.
PART_FACTOR = 5


@dataclass(frozen=True)
class Tolerance:
    """A limit on one metric; with no limit, the metric is only reported.

    It holds for ``outputs`` (default: all) at ``precision`` (default: every one). A tolerance on
    ``error`` or ``part_error`` replaces that default limit, and needs a ``reason`` to be looser;
    any other is held as well as the defaults.
    """

    metric: str | Metric
    limit: float | None = None
    reason: str = ""
    outputs: Sequence[str] = ()
    precision: str | None = None
    #: What ``error`` is relative to, in place of the reference's peak over all samples. Given
    #: with no limit, it has the default one. A scale that loosens the limit needs a ``reason``.
    scale: float | None = None

    def __post_init__(self) -> None:
        if self.precision is not None and self.precision not in DEFAULT_ERROR:
            raise unknown("precision", self.precision, DEFAULT_ERROR)
        if isinstance(self.outputs, str):
            object.__setattr__(self, "outputs", (self.outputs,))
        if self.limit is not None and not math.isfinite(self.limit):
            raise UsageError(f"a tolerance's limit must be a finite number, got {self.limit}")
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise UsageError(f"a tolerance's scale must be a positive number, got {self.scale}")
        metric_named(self.metric)

    @property
    def measure(self) -> Metric:
        return metric_named(self.metric)

    def covers(self, output: str, *precisions: str) -> bool:
        """Whether this holds for ``output`` at any of ``precisions``."""
        named = not self.outputs or output in self.outputs
        return named and self.precision in (None, *precisions)


def limits_for(
    declared: Iterable[Tolerance],
    output: str,
    precision: str,
    computed_in: Mapping[str, str] | None = None,
    *,
    peak: float | None = None,
) -> list[Tolerance]:
    """The tolerances that hold for one output, the default on ``error`` among them.

    ``precision`` is the run's. ``computed_in`` gives the precision that really computes an output,
    where that is another: the default follows it, and a tolerance declared for either holds.
    With ``peak``, the output's real scale, a ``scale`` that loosens the limit needs a reason too.
    """
    own = (computed_in or {}).get(output, precision)
    default = DEFAULT_ERROR[own]
    limits = [
        replace(t, limit=default) if t.metric == "error" and t.scale and t.limit is None else t
        for t in declared
        if t.covers(output, precision, own)
    ]
    for tolerance in limits:
        _require_reason(tolerance, output, own, peak)
    if not _limits_on("error", limits):
        limits.insert(0, Tolerance("error", default))
    if all(tolerance.limit is None for tolerance in limits):
        raise UsageError(
            f"{output} is {own} and has no floor; declare one, such as "
            f"Tolerance('sqnr', 20, precision={own!r})"
        )
    return limits


def part_limit(limits: Iterable[Tolerance], precision: str, peak: float) -> float | None:
    """The limit on ``part_error`` for an output with these limits, or ``None`` if it has none.

    Unless one is declared it is the default, loosened as much as the limit on ``error`` is.
    """
    limits = list(limits)
    if declared := _limits_on("part_error", limits):
        return min(t.limit or 0 for t in declared)
    default = DEFAULT_ERROR[precision]
    if default is None:
        return None
    return PART_FACTOR * max(default, error_limit(limits, peak))


def error_limit(limits: Iterable[Tolerance], peak: float) -> float:
    """The tightest limit on ``error``, as a share of the output's real scale."""
    held = _limits_on("error", limits)
    shares = ((t.limit or 0) * (t.scale / peak if t.scale and peak else 1) for t in held)
    return min(shares, default=math.inf)


def _limits_on(metric: str, limits: Iterable[Tolerance]) -> list[Tolerance]:
    return [t for t in limits if t.measure.name == metric and t.limit is not None]


def _require_reason(tolerance: Tolerance, output: str, precision: str, peak: float | None) -> None:
    metric, limit = tolerance.measure.name, tolerance.limit
    default, factor = DEFAULT_ERROR[precision], {"error": 1, "part_error": PART_FACTOR}.get(metric)
    if default is None or factor is None or limit is None or tolerance.reason:
        return
    default *= factor
    if limit > default:
        raise UsageError(
            f"the limit of {limit:g} on the {metric} of {output} is looser than the "
            f"{precision} default of {default:g}; give the tolerance a reason"
        )
    if metric != "error" or not tolerance.scale or peak is None:
        return
    if limit * tolerance.scale > default * peak:
        raise UsageError(
            f"scale={tolerance.scale:g} lets {output} be off by {limit * tolerance.scale:.3g}, but "
            f"its peak is {peak:.3g}, at which the {precision} default allows "
            f"{default * peak:.3g}; give the tolerance a reason"
        )
