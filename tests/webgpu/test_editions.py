"""What each later version of the runtime changed, and that it changed no more."""

from itertools import pairwise

import pytest

from pytest_edgeconform.profiles.executorch import every_edition
from pytest_edgeconform.profiles.webgpu import profile
from tests.webgpu.graphs import bools, dynamic, f32, findings, i32, op, program, rules, size
from tests.webgpu.twins import binary, conv, layer_norm, unary

SERIES = ("1.5", "1.6", "1.7")
LARGE = 64 * 65_535 + 4
VARYING = {"inputs": dynamic, "outputs": dynamic}


def skip_connection():
    x, once, twice = (f32(8, 4) for _ in range(3))
    steps = op("tanh", x, once), op("sin", once, twice), op("add.Tensor", x, twice, 1, f32(8, 4))
    return program(*steps, **VARYING)


def wide_convolution(window):
    side = 1500 + window - 1
    return conv(f32(1, 1, side, side), f32(2, 1, window, window), f32(1, 2, 1500, 1500))


def masked_cache(mask):
    new, caches = [f32(1, 2, 2, 8) for _ in "qkv"], [f32(1, 9, 2, 8) for _ in "kv"]
    options = (0, 2, mask, 0.0, False, None)
    return op("sdpa_with_kv_cache.default", *new, *caches, *options, f32(1, 2, 2, 8))


#: The first series that runs it, or none; the program; and the rule that it breaks until then.
CASES = [
    ("1.6", op("arange.start_step", 0, 4, 1, i32(4)), "unregistered-op"),
    ("1.6", binary("et_vk:swiglu")(f32(4)), "unregistered-op"),
    ("1.6", op("linear", f32(2, 3, 4), f32(5, 4), None, f32(2, 3, 5)), "rank"),
    ("1.6", unary("slice_copy.Tensor", 0, 0, LARGE, 1)(f32(LARGE)), "dispatch-limit"),
    ("1.6", wide_convolution(3), "dispatch-limit"),
    (None, wide_convolution(1), "dispatch-limit"),
    ("1.6", skip_connection(), "dynamic-join"),
    ("1.7", unary("erf")(f32(4)), "unregistered-op"),
    ("1.7", op("any.dim", bools(3, 5), -1, False, bools(3)), "unregistered-op"),
    ("1.7", op("sum.dim_IntList", bools(3, 5), (1,), False, None, i32(3)), "dtype"),
    ("1.7", op("eq.Scalar", i32(4), 3, bools(4)), "integer-arithmetic"),
    (None, binary("add.Tensor", 1)(i32(4)), "integer-arithmetic"),
    ("1.7", op("expand_copy", f32(1, 4), (3, -1), False, f32(3, 4)), "expand-size"),
    ("1.7", op("expand_copy", bools(1, 4), (3, 4), False, bools(3, 4)), "dtype"),
    ("1.7", op("full", (4,), 7, i32(4)), "dtype"),
    ("1.7", unary("clone", None)(bools(3)), "packed-bytes"),
    (None, unary("bitwise_not")(bools(3)), "packed-bytes"),
    ("1.7", conv(f32(1, 2, 4), f32(2, 2, 1), f32(1, 2, 4), transposed=True), "conv1d"),
    ("1.7", masked_cache(f32(2, 9)), "kv-cache"),
    (None, masked_cache(f32(2, 4)), "kv-cache"),
    ("1.7", program(unary("permute_copy", (0, 1))(f32(8, 4)), **VARYING), "dynamic-op"),
    (None, program(unary("flip", (0,))(f32(8, 4)), **VARYING), "dynamic-op"),
    (None, layer_norm(weight=f32(8)), "layer-norm-bias"),
]


@pytest.mark.parametrize(("fixed", "subject", "rule"), CASES)
def test_a_rule_holds_until_the_version_that_mends_it(fixed, subject, rule):
    expected = [[] if fixed and series >= fixed else [rule] for series in SERIES]
    assert [rules(subject, version=series) for series in SERIES] == expected


def test_a_new_op_has_rules_of_its_own():
    assert rules(unary("erf")(i32(4)), version="1.7") == ["dtype"]
    assert rules(op("et_vk:swiglu", f32(2, 4), f32(4), f32(2, 4)), version="1.6") == ["broadcast"]
    growing = op("arange.start_step", 0, size(), 1, i32(4))
    assert [rules(growing, version=series) for series in SERIES[1:]] == [["scalar-type"], []]


def test_a_later_version_can_be_stricter():
    merged = op("unsqueeze_copy", f32(4), 0.0, f32(1, 4))
    assert [rules(merged, version=series) for series in SERIES] == [[], [], ["scalar-type"]]


def test_an_op_of_a_later_version_names_that_version():
    (finding,) = findings(unary("erf")(f32(4)), version="1.6.0")
    assert "came only with ExecuTorch 1.7" in finding.message


def test_the_title_says_what_was_only_read():
    titles = [profile({"max_buffer_mib": 1, "version": one}).title for one in ("1.5.1", "1.7.0")]
    assert titles == ["runtime profile 1.5", "runtime profile 1.7, read and not run"]


def test_no_edition_loses_a_change():
    changes = [edition.facts["webgpu_changes"].keys() for edition in every_edition()]
    assert all(before <= after for before, after in pairwise(changes))
