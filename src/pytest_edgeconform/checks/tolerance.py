"""How far an output may be from its reference."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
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


@dataclass(frozen=True)
class Tolerance:
    """A limit on one metric; with no limit, the metric is only reported.

    It holds for ``outputs`` (default: all) at ``precision`` (default: every one). A tolerance on
    ``error`` replaces the default limit, and needs a ``reason`` to be looser; any other is held
    as well as the default.
    """

    metric: str | Metric
    limit: float | None = None
    reason: str = ""
    outputs: Sequence[str] = ()
    precision: str | None = None
    #: What ``error`` is relative to, in place of the reference's peak over all samples. Given
    #: with no limit, it has the default one.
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

    def covers(self, output: str, precision: str) -> bool:
        return (not self.outputs or output in self.outputs) and self.precision in (None, precision)


def limits_for(declared: Iterable[Tolerance], output: str, precision: str) -> list[Tolerance]:
    """The tolerances that hold for one output, the default among them."""
    default = DEFAULT_ERROR[precision]
    limits = [
        replace(t, limit=default) if t.metric == "error" and t.scale and t.limit is None else t
        for t in declared
        if t.covers(output, precision)
    ]
    errors = [t for t in limits if t.measure.name == "error" and t.limit is not None]
    for tolerance in errors:
        if default is not None and (tolerance.limit or 0) > default and not tolerance.reason:
            raise UsageError(
                f"the limit of {tolerance.limit:g} on the error of {output} is looser than the "
                f"{precision} default of {default:g}; give the tolerance a reason"
            )
    if not errors:
        limits.insert(0, Tolerance("error", default))
    if all(tolerance.limit is None for tolerance in limits):
        raise UsageError(
            f"{output} is {precision} and has no floor; declare one, such as "
            f"Tolerance('sqnr', 20, precision={precision!r})"
        )
    return limits
