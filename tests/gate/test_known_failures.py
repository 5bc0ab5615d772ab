from pathlib import Path

import pytest

from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.errors import Unavailable
from tests.gate.samples import write_golden, write_onnx

BANNED = """
[[artifact]]
path = "m.onnx"
backend = "onnx"
static = true
banned_ops = ["Neg", "Abs"]
[[artifact.known_failures]]
check = "coverage"
rule = "coverage.banned-op"
op = "neg"
count = 1
reason = "until the next export"
"""


@pytest.mark.parametrize(
    ("body", "outcome", "text"),
    [
        ("y = Neg(x)", "xfailed", "until the next export"),
        ("y = Relu(x)", "failed", "no longer occurs"),
        ("t = Neg(x) y = Abs(t)", "failed", "Abs is banned"),
        ("t = Neg(x) y = Neg(t)", "failed", "recorded in 1 places, and is now in 2"),
    ],
    ids=["known", "gone", "another-op", "another-place"],
)
def test_it_covers_just_the_fault_that_it_names(pytester, body, outcome, text):
    write_onnx("m.onnx", body)
    Path("edgeconform.toml").write_text(BANNED)
    result = pytester.runpytest("-ra")
    result.assert_outcomes(passed=1, **{outcome: 1})
    assert text in result.stdout.str()


def test_it_does_not_excuse_a_file_that_cannot_be_read(pytester):
    Path("m.onnx").touch()
    Path("edgeconform.toml").write_text(BANNED)
    result = pytester.runpytest("-rN")
    result.assert_outcomes(failed=2)
    assert result.stdout.str().count("is empty") == 1


def gate(path, goldens, **known):
    keys = "".join(f'{key} = "{value}"\n' for key, value in known.items())
    Path("edgeconform.toml").write_text(
        f'[[artifact]]\npath = "{path}"\nbackend = "onnx"\ngolden = {goldens}\n'
        f'[[artifact.known_failures]]\nreason = "why"\n{keys}'
    )


def test_a_known_mismatch_is_held_to_its_golden_and_its_text(edgeconform):
    known = {"check": "golden", "rule": "compare.values", "golden": "off.npz"}
    goldens = ["relu.npz", write_golden("off.npz", error=1)]
    gate("relu.onnx", goldens, **known, match="y: error")
    assert edgeconform("check") == 0
    assert "apart from its known failures" in edgeconform.out
    assert edgeconform("check", "--static") == 0
    gate("relu.onnx", goldens, **known, match="z: error")
    assert edgeconform("check") == 1
    gate("relu.onnx", goldens, **known)
    write_golden("relu.npz", error=1)
    assert edgeconform("check") == 1


def test_a_known_mismatch_has_a_ceiling_even_where_none_is_stated(edgeconform):
    gate("relu.onnx", [write_golden("off.npz", error=1)], check="golden", rule="compare.values")
    assert edgeconform("check") == 0
    write_onnx("relu.onnx", "r = Relu(x) y = Neg(r)")
    assert edgeconform("check") == 1
    assert "better than zeros" in edgeconform.out


def test_a_known_refusal_to_load_covers_the_checks_that_need_the_load(repo, pytester):
    write_onnx("m.onnx", "y = mine.Unheard(x)")
    gate("m.onnx", ["relu.npz"], check="load", rule="onnx.load")
    pytester.runpytest("-k", "not rules").assert_outcomes(passed=1, xfailed=4)


def test_a_known_refusal_is_not_stale_where_there_is_no_runtime(edgeconform, monkeypatch):
    gate("models/net.pte", [], check="load", rule="webgpu.load")
    text = Path("edgeconform.toml").read_text()
    Path("edgeconform.toml").write_text(text.replace('"onnx"\ngolden = []', '"webgpu"'))

    def refuse(*_):
        raise Unavailable("no runtime")

    monkeypatch.setattr(Backend, "open", refuse)
    assert edgeconform("check") == 0
