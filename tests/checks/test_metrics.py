import math

import numpy as np
import pytest

from pytest_edgeconform.checks.metrics import MAX_SQNR, METRICS, metric_named
from pytest_edgeconform.errors import UsageError

REFERENCE = np.array([[1.0, 2.0], [4.0, -8.0]])
OFF_BY_ONE = np.array([[2.0, 2.0], [4.0, -8.0]])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("error", 1 / 8),
        ("max_abs", 1),
        ("max_rel", 1),
        ("mean_rel", 1 / 15),
        ("sqnr", 10 * math.log10(85)),
        ("cosine", 86 / math.sqrt(88 * 85)),
        ("correlation", np.corrcoef(REFERENCE.ravel(), OFF_BY_ONE.ravel())[0, 1]),
        ("abs_rel", 1 / 3),
        ("delta1", 2 / 3),
    ],
)
def test_values_worked_out_on_paper(name, value):
    assert metric_named(name)(OFF_BY_ONE, REFERENCE) == pytest.approx(value)


@pytest.mark.parametrize("name", [*METRICS, "top1", "top5"])
def test_every_metric_tells_noise_from_a_match(name):
    metric, random = metric_named(name), np.random.default_rng(0)
    reference, noise = random.normal(1, 1, (2, 16, 32))
    best, worse = metric(reference, reference), metric(noise, reference)
    ideal = MAX_SQNR if name == "sqnr" else float(metric.higher_is_better)
    assert best == pytest.approx(ideal, abs=1e-9)
    assert (best - worse if metric.higher_is_better else worse - best) > 0.1


def test_one_bad_mask_is_not_averaged_away():
    reference = np.ones((10, 4, 4))
    obtained = reference.copy()
    obtained[3, :2] = -1
    assert metric_named("mask_iou")(obtained, reference) == 0.5


def test_alignment_forgives_scale_and_shift_but_not_inversion():
    depth, metric = np.linspace(1, 5, 20), metric_named("abs_rel_aligned")
    assert metric(3 * depth + 7, depth) == pytest.approx(0, abs=1e-12)
    assert metric(6 - depth, depth) > 0.3


def test_unsigned_integers_do_not_wrap():
    assert metric_named("max_abs")(np.uint8([0]), np.uint8([255])) == 255


def test_a_misspelt_metric_names_the_nearest():
    with pytest.raises(UsageError, match="did you mean 'cosine'"):
        metric_named("cosin")
