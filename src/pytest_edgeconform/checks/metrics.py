"""Measures of the distance between an obtained array and its reference."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.checks.parts import worst_part
from pytest_edgeconform.errors import unknown

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: The SQNR of identical arrays, in dB: past anything that float32 can resolve, and still JSON.
MAX_SQNR = 300.0


@dataclass(frozen=True)
class Metric:
    """A named function of ``(obtained, expected)``, two finite float64 arrays of one shape."""

    name: str
    compute: Callable[[Array, Array], float]
    higher_is_better: bool = False

    def __call__(self, obtained: Array, expected: Array) -> float:
        pair = (np.asarray(array, np.float64) for array in (obtained, expected))
        with np.errstate(all="ignore"):
            return float(self.compute(*pair))


def peak(array: Array) -> float:
    """The largest magnitude in an array."""
    return max(float(array.max()), -float(array.min())) if array.size else 0.0


def ratio(part: float, whole: float) -> float:
    """``part / whole``, where nothing out of nothing is 0."""
    return part / whole if whole else math.inf if part else 0.0


def _max_abs(obtained: Array, expected: Array) -> float:
    return peak(obtained - expected)


def _max_rel(obtained: Array, expected: Array) -> float:
    difference = np.abs(obtained - expected)
    return peak(np.where(difference == 0, 0, difference / np.abs(expected)))


def _sqnr(obtained: Array, expected: Array) -> float:
    noise = ratio(float(np.square(obtained - expected).sum()), float(np.square(expected).sum()))
    return min(MAX_SQNR, -10 * math.log10(noise)) if noise else MAX_SQNR


def _cosine(obtained: Array, expected: Array) -> float:
    norms = float(np.linalg.norm(obtained) * np.linalg.norm(expected))
    return float(np.vdot(obtained, expected)) / norms if norms else math.nan


def _correlation(obtained: Array, expected: Array) -> float:
    return _cosine(obtained - obtained.mean(), expected - expected.mean())


def _mask_iou(obtained: Array, expected: Array) -> float:
    """The worst IoU among the masks in the last two dimensions, each cut at logit 0."""
    ours, theirs = np.atleast_2d(obtained > 0), np.atleast_2d(expected > 0)
    both, either = (ours & theirs).sum((-2, -1)), (ours | theirs).sum((-2, -1))
    return float(np.where(either == 0, 1.0, both / either).min())


def _mean_rel(obtained: Array, expected: Array) -> float:
    return ratio(float(np.abs(obtained - expected).mean()), float(np.abs(expected).mean()))


def _abs_rel(obtained: Array, expected: Array) -> float:
    valid = expected > 0
    errors = np.abs(obtained[valid] - expected[valid]) / expected[valid]
    return float(errors.mean()) if errors.size else math.nan


def _delta1(obtained: Array, expected: Array) -> float:
    quotient = obtained[expected > 0] / expected[expected > 0]
    return float(((quotient > 1 / 1.25) & (quotient < 1.25)).mean()) if quotient.size else math.nan


def _aligned(compute: Callable[[Array, Array], float]) -> Callable[[Array, Array], float]:
    """``compute`` after the least-squares scale and shift over the pixels that have a depth."""

    def aligned(obtained: Array, expected: Array) -> float:
        ours, theirs = obtained[expected > 0], expected[expected > 0]
        if not ours.size:
            return math.nan
        centred = ours - ours.mean()
        # A negative scale would turn an inverted depth map into a perfect one.
        scale = max(0.0, ratio(float(centred @ theirs), float(centred @ centred)))
        return compute(scale * centred + theirs.mean(), theirs)

    return aligned


def top_k(k: int) -> Metric:
    """The share of the reference's ``k`` best classes that are among ours, in the worst row."""

    def agreement(obtained: Array, expected: Array) -> float:
        ours, theirs = (
            np.argsort(-a, axis=-1, kind="stable")[..., :k] for a in (obtained, expected)
        )
        return float((ours[..., None, :] == theirs[..., :, None]).any(-1).mean(-1).min())

    return Metric(f"top{k}", agreement, higher_is_better=True)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("error", lambda a, b: ratio(_max_abs(a, b), peak(b))),
        Metric("part_error", lambda a, b: worst_part(a, b).error),
        Metric("max_abs", _max_abs),
        Metric("max_rel", _max_rel),
        Metric("mean_rel", _mean_rel),
        Metric("sqnr", _sqnr, higher_is_better=True),
        Metric("cosine", _cosine, higher_is_better=True),
        Metric("correlation", _correlation, higher_is_better=True),
        Metric("mask_iou", _mask_iou, higher_is_better=True),
        Metric("abs_rel", _abs_rel),
        Metric("abs_rel_aligned", _aligned(_abs_rel)),
        Metric("delta1", _delta1, higher_is_better=True),
        Metric("delta1_aligned", _aligned(_delta1), higher_is_better=True),
    )
}


def metric_named(metric: str | Metric) -> Metric:
    """A metric by its name, ``top1``, ``top5`` and so on among them."""
    if isinstance(metric, Metric):
        return metric
    name = metric.lower()
    if name.startswith("top") and name[3:].isdecimal() and int(name[3:]) > 0:
        return top_k(int(name[3:]))
    if name not in METRICS:
        raise unknown("metric", metric, [*METRICS, "top1", "top5"])
    return METRICS[name]
