import pytest

from pytest_edgeconform.checks.tolerance import Tolerance, limits_for
from pytest_edgeconform.errors import UsageError


def limits(*declared, output="y", precision="fp32"):
    return [(t.measure.name, t.limit) for t in limits_for(declared, output, precision)]


@pytest.mark.parametrize(("precision", "limit"), [("exact", 2e-5), ("fp32", 1e-4), ("fp16", 2e-2)])
def test_defaults(precision, limit):
    assert limits(precision=precision) == [("error", limit)]


def test_only_a_looser_limit_needs_a_reason():
    assert limits(Tolerance("error", 1e-6)) == [("error", 1e-6)]
    assert limits(Tolerance("error", 1e-3, "a long sum")) == [("error", 1e-3)]
    with pytest.raises(UsageError, match="give the tolerance a reason"):
        limits(Tolerance("error", 1e-3))


@pytest.mark.parametrize("other", [Tolerance("cosine", 0.5), Tolerance("error")])
def test_another_metric_or_a_bare_report_keeps_the_default(other):
    assert ("error", 1e-4) in limits(other)


@pytest.mark.parametrize("scope", [{"outputs": "yy"}, {"precision": "fp16"}])
def test_a_tolerance_stays_in_its_scope(scope):
    assert limits(Tolerance("error", 0.5, "why", **scope)) == [("error", 1e-4)]


def test_a_quantized_output_needs_a_floor():
    assert ("sqnr", 20) in limits(Tolerance("sqnr", 20), precision="quantized")
    with pytest.raises(UsageError, match="has no floor"):
        limits(Tolerance("sqnr"), precision="quantized")


@pytest.mark.parametrize("bad", [{"precision": "fp61"}, {"scale": 0}, {"scale": float("inf")}])
def test_nonsense_is_refused(bad):
    with pytest.raises(UsageError):
        Tolerance("error", 1e-5, **bad)


def test_a_scale_with_no_limit_has_the_default_limit():
    (held,) = limits_for([Tolerance("error", scale=10)], "y", "fp32")
    assert (held.limit, held.scale) == (1e-4, 10)


def test_the_default_follows_the_precision_that_computes_the_output():
    halves = {"y": "fp16"}
    assert limits_for([], "y", "fp32", halves)[0].limit == 2e-2
    assert limits_for([], "z", "fp32", halves)[0].limit == 1e-4


@pytest.mark.parametrize("precision", [None, "fp32", "fp16"])
def test_a_declared_limit_wins_at_the_precision_of_the_run_or_of_the_output(precision):
    declared = Tolerance("error", 1e-5, precision=precision)
    assert limits_for([declared], "y", "fp32", {"y": "fp16"})[0] == declared


def test_only_a_scale_that_loosens_the_limit_needs_a_reason():
    for fine in ({"scale": 1}, {"scale": 20, "limit": 1e-6}, {"scale": 1e9, "reason": "pixels"}):
        assert limits_for([Tolerance("error", **fine)], "y", "fp32", peak=2)[0].scale
    with pytest.raises(UsageError, match=r"scale=1e\+09 lets y be off by .* a reason"):
        limits_for([Tolerance("error", scale=1e9)], "y", "fp32", peak=2)
