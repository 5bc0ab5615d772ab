"""Large values in an output hide no fault in the rest of it, and their rounding raises no alarm."""

import re

import numpy as np
import pytest

from pytest_edgeconform.checks.compare import compare
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.errors import UsageError

DTYPES = {"fp32": np.float32, "fp16": np.float16}
SEEDS = range(5)


def draw(seed, shape, dtype=np.float64, sample=0):
    """A linear layer's output, which has the rounding of a sum in ``dtype``."""
    random = np.random.default_rng(seed)
    weights, inputs = random.normal(size=(*shape, 64)) / 8, random.normal(size=(2, 64))
    return weights.astype(dtype) @ inputs[sample].astype(dtype)


def sigmoid(z):
    return 1 / (1 + np.exp(-z.clip(-11)))


def softmax(z):
    powers = np.exp(z - z.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def put(array, index, values):
    array = array.copy()
    array[index] = values[index] if np.ndim(values) else values
    return array


# Each takes the values of the loud part, which stay right, and those of the quiet part.
MIXED = {
    "one masked logit": ((1, 40), lambda loud, z: put(z, np.s_[:, 7], np.finfo(z.dtype).min)),
    "most logits masked": ((2, 200), lambda loud, z: put(z, np.s_[:, 20:], loud - 1e4)),
    "boxes above scores": (
        (1, 14, 60),
        lambda loud, z: put(sigmoid(2 * z - 4), np.s_[:, :4], loud * 100 + 320),
    ),
    "boxes beside a score": (
        (50, 5),
        lambda loud, z: put(sigmoid(z), np.s_[:, :4], loud * 100 + 320),
    ),
    "a massive channel": ((12, 48), lambda loud, z: put(z, np.s_[:, 3], loud * 50 + 3000)),
    "a massive entry": ((12, 48), lambda loud, z: put(z, np.s_[0, 3], 3000)),
    "an offset": ((1, 256), lambda loud, z: 3 * z + 1000),
    "an offset for each column": (
        (8, 64),
        lambda loud, z: 4 * z + np.linspace(-1000, 1000, 64, dtype=z.dtype),
    ),
    "sky": ((24, 24), lambda loud, z: put(z / 2 + 2.5, np.s_[:15], loud + 400)),
    "a loud row": ((4, 64), lambda loud, z: put(z, 0, loud * 300)),
    "a quiet row": ((4, 64), lambda loud, z: put(loud * 300, 2, z)),
}
HONEST = {
    "dead channels": lambda z: put(z, np.s_[:, 30:], 0),
    "nearly dead channels": lambda z: 100 * np.maximum(z - 2, 0),
    "a channel that cancels": lambda z: put(100 * z, np.s_[:, 3], (z + 3) - 3 - z),
    "a tail that underflows": lambda z: put(z, np.s_[:, 3:], z * 1e-4 * 1e-5),
    "softmax": lambda z: softmax(4 * z),
    "sigmoid": lambda z: sigmoid(4 * z - 5),
    "a sum that is always 1": lambda z: softmax(z).sum(-1),
    "values that cross zero": lambda z: 1000 * z,
    "equal rows": lambda z: np.repeat(30 * z[:1], 20, 0),
}


def judge(obtained, expected, **options):
    as_stored = (np.asarray(array, np.float32) for array in (obtained, expected))
    return compare(*({"y": array} for array in as_stored), **options)


def outputs(kind, seed, dtype, fault=lambda z, other: z):
    """What a file in ``dtype`` gives with this fault in its quiet part, and the truth."""
    shape, mix = MIXED[kind]
    z, truth = draw(seed, shape, dtype), draw(seed, shape)
    return mix(z, fault(z, draw(seed, shape, dtype, 1))), mix(*[truth.astype(np.float32)] * 2)


def masked_as(obtained, expected):
    """The reference with the mask that the narrower dtype can hold."""
    return np.where(expected < -1e38, obtained, expected)


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("kind", MIXED)
class TestLargeBesideSmall:
    def test_rounding_passes(self, kind, precision):
        for seed in SEEDS:
            obtained, expected = outputs(kind, seed, DTYPES[precision])
            assert not judge(obtained, masked_as(obtained, expected), precision=precision).findings

    @pytest.mark.parametrize(
        "fault",
        [lambda z, other: 0 * z, lambda z, other: -z, lambda z, other: other],
        ids=["zeros", "negated", "another sample"],
    )
    def test_a_fault_in_the_small_values_fails(self, kind, precision, fault):
        for seed in SEEDS:
            obtained, expected = outputs(kind, seed, DTYPES[precision], fault)
            found = judge(obtained, masked_as(obtained, expected), precision=precision)
            assert [finding.rule for finding in found.findings] == ["compare.values"]


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("kind", HONEST)
def test_small_values_that_are_only_rounded_pass_with_room_to_spare(kind, precision):
    for seed in SEEDS:
        pair = (HONEST[kind](draw(seed, (24, 40), t)) for t in (DTYPES[precision], np.float64))
        _, part = judge(*pair, precision=precision).measurements
        assert part.value < part.limit / 2


def test_a_quiet_sample_is_not_hidden_by_a_loud_one():
    quiet, options = draw(0, (1, 6)), {"precision": "fp16", "scales": {"y": 1000}}
    assert not judge(quiet.astype(np.float16), quiet, **options).findings
    (finding,) = judge(0 * quiet, quiet, **options).findings
    assert "in this sample" in finding.message


@pytest.mark.parametrize("precision", DTYPES)
def test_another_samples_answer_does_not_pass_behind_offsets_that_all_samples_share(precision):
    offsets = draw(1, (1, 200)) * {"fp32": 2e4, "fp16": 150}[precision]
    first, second = (np.float32(offsets + draw(0, (1, 200), sample=n)) for n in (0, 1))
    options = {"precision": precision, "samples": [{"y": first}, {"y": second}]}
    assert not judge(first.astype(DTYPES[precision]), first, **options).findings
    (finding,) = judge(second, first, **options).findings
    assert "what varies between the samples" in finding.message


def test_the_rounding_of_an_added_mask_excuses_nothing_else():
    logits = draw(0, (1, 6)) - [0, 0, 0, 1e4, 1e4, 0]
    rounded = logits.astype(np.float16)
    assert not judge(rounded, logits, precision="fp16").findings
    assert judge(put(rounded, np.s_[0, 1], rounded + 1), logits, precision="fp16").findings


def test_one_wrong_entry_beside_a_mask_is_found_in_a_large_output():
    logits = put(np.random.default_rng(0).normal(size=(8, 50_000)), np.s_[:, 0], -1e9)
    (finding,) = judge(put(logits, np.s_[5, 40_001], logits + 0.1), logits).findings
    assert "[5, 40001]" in finding.message


def test_what_should_be_zero_beside_a_mask_must_be():
    mask = np.triu(np.full((6, 6), -1e9), 1)
    (finding,) = judge(put(mask, np.s_[4, 1], -5), mask).findings
    assert "the entries near zero" in finding.message


def test_a_fault_in_the_large_values_themselves_fails():
    depth = draw(0, (24, 24)) / 2 + 2.5
    sky, flat = (put(depth, np.s_[:9], values) for values in (depth + 200, 202.5))
    (finding,) = judge(flat, sky, precision="fp16").findings
    assert re.search(r"entries of magnitude 20[\d.]+ to 20[\d.]+", finding.message)


def test_the_finding_names_the_part_and_error_keeps_its_meaning():
    expected = outputs("boxes above scores", 0, np.float32)[1]
    found = judge(put(expected, np.s_[:, 9], 0), expected, precision="fp16")
    assert "in the slice [:, 9, :]" in found.findings[0].message
    error, part = found.measurements
    assert (error.metric, error.passed, part.metric, part.passed) == (
        "error", True, "part_error", False,
    )  # fmt: skip
    assert error.value == pytest.approx(expected[:, 9].max() / expected.max())


def test_an_output_that_is_off_as_a_whole_is_reported_once():
    expected = draw(0, (4, 64))
    assert len(judge(-expected, expected).findings) == 1


@pytest.mark.parametrize("expected", [np.float32(2), np.zeros((0, 3)), np.zeros(4)])
def test_outputs_with_no_parts_pass(expected):
    assert not judge(expected * (1 + 2e-5), expected).findings


class TestLimits:
    expected = put(draw(0, (1, 40)), np.s_[:, 7], -1e9)
    obtained = put(expected * 1.01, np.s_[:, 7], -1e9)

    def passes(self, *tolerances, precision="fp32"):
        options = {"tolerances": tolerances, "precision": precision}
        return not judge(self.obtained, self.expected, **options).findings

    def test_a_looser_limit_on_error_loosens_the_parts_as_much(self):
        assert not self.passes(Tolerance("error", 2e-4, "a long sum"))
        assert self.passes(Tolerance("error", 3e-3, "a long sum"))
        assert self.passes(Tolerance("error", reason="a long sum", scale=3e10))

    def test_the_limit_that_a_failure_suggests_can_be_declared_with_a_reason(self):
        (finding,) = judge(self.obtained, self.expected).findings
        limit = float(re.search(r"a limit of (\S+) would pass", finding.message)[1])
        assert self.passes(Tolerance("part_error", limit, "a coarse table"))
        with pytest.raises(UsageError, match=r"on the part_error of y .* a reason"):
            self.passes(Tolerance("part_error", limit))

    def test_a_tighter_limit_needs_no_reason_and_a_bare_report_keeps_the_default(self):
        assert self.passes(precision="fp16")
        assert not self.passes(Tolerance("part_error", 1e-3), precision="fp16")
        assert not self.passes(Tolerance("part_error"))

    @pytest.mark.parametrize("precision", ["quantized", "lossy"])
    def test_parts_of_an_approximation_are_held_only_on_request(self, precision):
        assert self.passes(Tolerance("sqnr", 20), precision=precision)
        assert not self.passes(Tolerance("part_error", 1e-3), precision=precision)
