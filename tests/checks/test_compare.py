"""Each way in which a comparison could pass by accident."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_edgeconform.checks.compare import compare, dead_references, peaks
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.errors import UsageError

Y = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


def rules(obtained, expected, **options):
    return [f.rule for f in compare({"y": obtained}, {"y": expected}, **options).findings]


def changed(value, array=Y):
    array = array.copy()
    array[1, 2] = value
    return array


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 2e-2)])
def test_the_limit_is_relative_to_the_peak(precision, limit):
    big = Y * 100
    assert rules(big + 90 * limit, big, precision=precision) == []
    assert rules(big + 110 * limit, big, precision=precision) == ["compare.values"]


def test_tiny_outputs_are_not_lost_in_an_absolute_limit():
    assert rules(Y * 2e-20, Y * 1e-20) == ["compare.values"]


@pytest.mark.parametrize("other", [Y[None], Y[:1], Y.T, Y.astype(np.float64)])
def test_nothing_is_broadcast_or_cast(other):
    assert rules(other, Y) == ["compare.form"]


@pytest.mark.parametrize("names", [["a"], ["b", "a"], ["a", "b", "c"], []])
def test_count_names_and_order_come_first(names):
    (finding,) = compare(dict.fromkeys(names, Y), {"a": Y, "b": Y}).findings
    assert finding.rule == "compare.outputs"


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_and_inf_fail_on_either_side_or_both(value):
    bad = changed(value)
    assert rules(bad, Y) == rules(Y, bad) == rules(bad, bad) == ["compare.nonfinite"]


def test_declared_nonfinite_entries_must_agree_and_hide_nothing():
    masked, declared = changed(-np.inf), {"nonfinite": ["y"]}
    assert rules(masked, masked, **declared) == []
    assert rules(changed(np.inf), masked, **declared) == ["compare.nonfinite"]
    assert rules(masked + 0.5, masked, **declared) == ["compare.values"]


@pytest.mark.parametrize("tolerances", [[], [Tolerance("cosine", outputs="y")]])
def test_integers_must_be_equal(tolerances):
    ids = np.array([2**60, 5])
    assert rules(ids, ids, tolerances=tolerances) == []
    assert rules(ids + np.array([1, 0]), ids, tolerances=tolerances) == ["compare.values"]


def test_booleans_text_and_complex_numbers():
    assert rules(Y > 0, Y > 0.1) == ["compare.values"]
    assert rules(np.array(["a", "bc"]), np.array(["a", "bc"], object)) == []
    assert rules(np.array(["a", "bd"]), np.array(["a", "bc"], object)) == ["compare.values"]
    wave = Y + 1j * Y
    assert rules(wave * np.float32(1 + 1e-6), wave) == []
    assert rules(wave.conj(), wave) == ["compare.values"]


def test_an_undefined_metric_fails():
    floor = {"tolerances": [Tolerance("cosine", 0.1)], "precision": "quantized"}
    assert rules(np.zeros_like(Y), Y, **floor) == ["compare.values"]


def test_the_scale_is_the_peak_over_all_samples():
    scales = peaks([{"y": Y}, {"y": changed(np.inf, Y * 100)}])
    assert scales == {"y": 100}
    assert rules(Y + 3e-4, Y, scales=scales) == []
    assert rules(Y + 3e-4, Y) == ["compare.values"]


@pytest.mark.parametrize("value", [0, 3, np.nan, -np.inf])
def test_a_reference_that_never_varies_is_refused(value):
    flat = {"y": np.full((2, 2), value, np.float32)}
    assert [f.rule for f in dead_references([flat, flat])] == ["compare.dead-reference"]
    assert dead_references([flat, {"y": Y}]) == []


def test_a_lone_number_is_refused_only_if_a_dead_model_would_give_it():
    dead = [bool(dead_references([{"y": np.float32([value])}])) for value in (0.7, 0, np.nan)]
    assert dead == [False, True, True]


def test_a_mismatch_gives_count_share_and_worst_entry():
    (finding,) = compare({"y": changed(5)}, {"y": Y}).findings
    assert "1 of 12 entries (8.3%)" in finding.message
    assert "[1, 2]: 5, expected" in finding.message


def test_swapped_outputs_are_named():
    finding, _ = compare({"a": -Y, "b": Y}, {"a": Y, "b": -Y}).findings
    assert "a holds the values of b" in finding.remedy


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.floats(2e-4, 1e6), st.sampled_from([("error", 1e-4), ("sqnr", 200)]))
def test_the_limit_that_a_failure_suggests_does_pass(offset, floor):
    def findings(limit):
        tolerances = [Tolerance(floor[0], limit)]
        obtained = {"y": Y + np.float32(offset)}
        return compare(obtained, {"y": Y}, precision="quantized", tolerances=tolerances).findings

    (finding,) = findings(floor[1])
    assert findings(float(re.search(r"a limit of (\S+) would pass", finding.message)[1])) == []


def test_each_output_is_held_at_the_precision_that_computes_it():
    rounded = Y.astype(np.float16).astype(np.float32)
    found = compare({"a": rounded, "b": rounded}, {"a": Y, "b": Y}, computed_in={"a": "fp16"})
    assert [finding.message[0] for finding in found.findings] == ["b"]


def test_a_huge_scale_is_no_way_to_a_pass():
    with pytest.raises(UsageError, match="give the tolerance a reason"):
        rules(-Y, Y, tolerances=[Tolerance("error", scale=1e9)])


@pytest.mark.parametrize("others", [0, 1])
def test_a_samples_own_output_from_elsewhere_is_not_another_sample(others):
    random = np.random.default_rng(0)
    upstream, other, noise = random.standard_normal((3, 4096), np.float32)
    eager = upstream + noise * np.float32(2e-3)
    samples = [{"y": upstream}, {"y": other}][: 1 + others]
    obtained = {"y": eager + noise * np.float32(1e-2)}
    assert not compare(obtained, {"y": eager}, precision="fp16", samples=samples).findings
