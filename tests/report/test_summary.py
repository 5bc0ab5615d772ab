import pytest

from pytest_edgeconform.checks.findings import Level, Measurement
from pytest_edgeconform.report import text
from pytest_edgeconform.report.run import Outcome
from pytest_edgeconform.report.summary import Cell, budget_used
from tests.report.runs import NO_BIAS, error, record


def floor(metric, value, limit):
    passed = limit is None or value >= limit
    return Measurement("y", metric, value, limit, higher_is_better=True, passed=passed)


@pytest.mark.parametrize(
    ("measured", "share"),
    [
        (error(1e-5), 0.1),
        (error(3e-4), 3),
        (error(0, 0), 0),
        (error(1, 0), float("inf")),
        (Measurement("y", "error", None, 1e-4, passed=False), float("inf")),
        (floor("sqnr", 60, 40), 0.1),
        (floor("cosine", 0.999, 0.99), 0.1),
        (floor("mask_iou", 1, 1), 0),
        (floor("psnr", 40, 20), 0.5),
        (floor("own", -2, 20), float("inf")),
        (floor("sqnr", 60, None), None),
    ],
)
def test_unlike_metrics_share_one_scale(measured, share):
    assert budget_used(measured) == pytest.approx(share)


@pytest.mark.parametrize(
    ("measurements", "detail"),
    [
        ([error(1e-3, 2e-2), error(5e-5)], "error 5e-05 (max 1e-04)"),
        ([floor("mask_iou", 1, 0.99), error(1e-6)], "error 1e-06 (max 1e-04)"),
        ([floor("sqnr", 21, 20), error(1e-6)], "sqnr 21 (min 20)"),
        ([Measurement("y", "abs_rel", 9.0), error(0)], "error 0 (max 1e-04)"),
        ([floor("sqnr", 30, None), floor("sqnr", 50, None)], "sqnr 30 (no limit)"),
        ([error(1e-4), floor("cosine", 0.98, 0.99)], "cosine 0.98 (min 0.99)"),
    ],
)
def test_the_worst_error_is_the_one_nearest_to_its_limit(measurements, detail):
    assert Cell([record("shipped", measurements=[m]) for m in measurements]).detail == detail


@pytest.mark.parametrize(
    ("measured", "shown"),
    [
        (error(1.0001e-4), "error 1.0001e-04 (max 1e-04)"),
        (floor("cosine", 0.999996, 0.99), "cosine 0.999996 (min 0.99)"),
        (floor("sqnr", 19.996, 20), "sqnr 19.996 (min 20)"),
        (Measurement("y", "error", None, 1e-4, passed=False), "error not finite (max 1e-04)"),
    ],
)
def test_rounding_never_contradicts_the_verdict(measured, shown):
    assert text.against_limit(measured) == shown


def test_a_cell_has_the_worst_outcome_and_the_weakest_level():
    cell = Cell(
        [
            record("shipped", level=Level.DEVICE),
            record("shipped", level=Level.REFERENCE),
            record("shipped", outcome=Outcome.NOT_RUN),
        ]
    )
    assert (cell.outcome, cell.level) == (Outcome.NOT_RUN, Level.REFERENCE)
    assert cell.checks == "shipped, 1 of 3"


def test_a_failure_with_good_numbers_shows_its_rule():
    cell = Cell([record("shipped", findings=[NO_BIAS], measurements=[error(0)])])
    assert cell.detail == "webgpu.layer-norm-bias"
