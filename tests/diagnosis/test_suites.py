"""A failing test of a suite says at which stage and in which block the fault is."""

import re
import shlex

import numpy as np
import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.backends.executorch import xnnpack_taps
from pytest_edgeconform.backends.litert import taps as litert
from pytest_edgeconform.checks import distance
from pytest_edgeconform.cli.main import main
from pytest_edgeconform.formats.reader import read
from tests.diagnosis.planted import ONNX, mistranslate, run
from tests.diagnosis.vit import PIXELS, lowered, vit

LITERT = "Target('litert-gpu', precisions=['fp32'])"


def shows(result, *lines):
    result.stdout.fnmatch_lines([f"*{line}*" for line in lines])


def replay(result, capsys):
    """The exit status of the reproducer's command, its output, and the ops of its model."""
    words = shlex.split(re.search("replay it with: (.*)", result.stdout.str())[1])
    capsys.readouterr()
    return main(words[1:]), capsys.readouterr().out, list(read(words[2]).op_counts())


def test_a_bad_rewrite(pytester):
    result = run(pytester, f"{ONNX}, rewrites=[idle, tanh_gelu]", "-k", "rewrite or upstream")
    result.assert_outcomes(passed=1, failed=2)
    shows(result, "stage: rewrite. tanh_gelu is declared exact", "at blocks.7.mlp.1")
    shows(result, "stage: rewrite. The rewritten model", "at blocks.7.mlp.1")


def test_a_bad_port(pytester):
    result = run(pytester, f"{ONNX}, depth=2, program=PORTED", "-k", "upstream or shipped")
    result.assert_outcomes(failed=2)
    shows(result, *["stage: port", "before it calls blocks.1"] * 2)


def test_goldens_are_diagnosed_too(pytester):
    np.savez("theirs.npz", input_0=PIXELS.numpy(), output_0=np.eye(16, dtype=np.float32)[None])
    program = "PORTED | {'goldens': ['noise', Path('theirs.npz')]}"
    arguments = f"{ONNX}, depth=2, recorded=[{{}}], program={program}"
    result = run(pytester, arguments, "-k", "test_golden", "--edge-record-goldens")
    result.assert_outcomes(failed=2)
    shows(result, "stage: port", "theirs.npz", "stage: conversion")


def test_a_bad_export(pytester):
    result = run(pytester, "'portable', other_when_exported, depth=2", "-k", "exported or shipped")
    result.assert_outcomes(failed=2)
    shows(result, *["stage: export", "at blocks.1.mlp.1"] * 2)


def test_a_cpu_fallback(pytester):
    result = run(pytester, "'webgpu', running_sum", "-k", "coverage")
    result.assert_outcomes(failed=1)
    shows(result, "aten.cumsum* runs on the CPU: ?", "at blocks.7.mlp.1 (planted.py:")


@pytest.mark.gpu
def test_a_wrong_gpu_result_with_its_reproducer_and_its_cure(pytester, capsys, monkeypatch):
    result = run(pytester, f"{LITERT}, layer_scale", "-k", "shipped", "--edge-reproducer", "bugs")
    result.assert_outcomes(failed=1)
    shows(result, "stage: runtime", "gets wrong is MUL", "at blocks.7.ls (vit.py:", "remedy")
    status, output, ops = replay(result, capsys)
    assert (status, "does not match" in output, "MUL" in ops, len(ops) <= 3) == (1, *[True] * 3)
    monkeypatch.setattr(litert, "bisect", lambda *_: None)
    output = replay(result, capsys)[1]
    assert ("likely cause is a known fault" in output, "builds up" in output) == (True, False)

    advice = re.search(r"rewrites\.(\w+) is exact", result.stdout.str())[1]
    assert run(pytester, f"{LITERT}, layer_scale, rewrites=[{advice}]").ret == 0


def test_a_broken_rule_its_cure_and_which_rewrites_are_needed(pytester):
    result = run(pytester, "'webgpu', no_bias, depth=2", "-k", "rules")
    shows(result, "no bias", "at blocks.1.norm1 (vit.py:")
    advice = re.search(r"rewrites\.(\w+) is exact", result.stdout.str())[1]

    cured = f"'webgpu', no_bias, depth=2, rewrites=[idle, {advice}]"
    result = run(pytester, cured, "--edge-ablate")
    assert result.ret == 0
    summary = " ".join(result.stdout.str().split())
    assert "without idle, nothing breaks" in summary
    assert re.search(f"without {advice}, rules fails: .*no bias.*at blocks.1.norm1", summary)


def test_a_failure_that_no_rewrite_cures_makes_none_needed(pytester):
    arguments = "'webgpu', no_bias, depth=2, rewrites=[idle]"
    result = run(pytester, arguments, "--edge-ablate", "-k", "ablation")
    assert "without idle, nothing breaks" in " ".join(result.stdout.str().split())


def test_a_bad_conversion(pytester, monkeypatch):
    mistranslate(monkeypatch, backends.get("webgpu").load_lowerer())
    result = run(pytester, "'webgpu', tanh, depth=2", "-k", "shipped", "--edge-cache", "cache")
    result.assert_outcomes(failed=1)
    shows(result, "stage: conversion. ", "at blocks.1.mlp.1")


def test_a_prebuilt_file_names_the_module_that_differs(pytester):
    model = vit()
    del model.blocks[2:]
    model.blocks[1].norm2.eps = 1e-2
    lowered(model, pytester.path, "onnx", opset=17)
    program = "{'prebuilt': Path('net.onnx').resolve()}"
    result = run(pytester, f"'onnx', depth=2, program={program}", "-k", "shipped")
    result.assert_outcomes(failed=1)
    shows(result, "stage: conversion. ", "at blocks.1.norm2")


def test_an_opaque_delegate_is_searched_by_lowering_parts(pytester, monkeypatch, capsys):
    mistranslate(monkeypatch, backends.get("xnnpack").load_lowerer())
    # As with a payload that has an op which only its own runtime knows.
    monkeypatch.delitem(xnnpack_taps._FUNCTIONS, "sigmoid")
    options = "-k", "shipped", "--edge-cache", "cache", "--edge-reproducer", "bugs"
    result = run(pytester, "'xnnpack', tanh, depth=2", *options)
    result.assert_outcomes(failed=1)
    shows(result, "stage: conversion or runtime", "wrong is aten.tanh", "at blocks.1.mlp.1 (vit.py")
    status, output, ops = replay(result, capsys)
    assert (status, "does not match" in output, len(ops)) == (1, True, 1)


def test_a_quantized_program_ranks_its_layers(pytester, capsys):
    arguments = (
        "Target('xnnpack', {'quantize': 'int8'}), outlier, depth=2, calibration=[-PIXELS], "
        "program={'tolerances': [Tolerance('sqnr', 40)]}"
    )
    result = run(pytester, arguments, "-k", "shipped", "--edge-reproducer", "bugs")
    result.assert_outcomes(failed=1)
    shows(
        result, "stage: quantization", "lose most SQNR", " blocks.1.mlp* loses", "at blocks.1.mlp"
    )
    status, output, _ = replay(result, capsys)
    assert (status, "expected at least 40" in output) == (1, True)


@pytest.mark.parametrize("backend", [ONNX, "'xnnpack'"], ids=["onnx", "opaque"])
def test_the_audit_on_request(pytester, backend):
    options = "--edge-audit", "-k", "fp16_range"
    result = run(pytester, f"{backend}, large_values, depth=2", *options)
    result.assert_outcomes(failed=1)
    shows(result, "fp16 overflow: the sum of squares*65504", "at blocks.1.norm2", "fp16_safe_norm")
    result = run(pytester, f"{backend}, large_values, depth=2, rewrites=[fp16_safe_norm]", *options)
    result.assert_outcomes(passed=1)
    shows(result, "headroom")


def test_a_diagnosis_that_fails_leaves_the_verdict(pytester, monkeypatch):
    monkeypatch.setattr(distance, "worst", lambda *_: 1 / 0)
    pytester.makefile("", bugs="a file, where a folder is needed")
    options = "-k", "upstream or shipped", "--edge-reproducer", "bugs"
    result = run(pytester, f"{ONNX}, depth=2, program=PORTED", *options)
    result.assert_outcomes(failed=2)
    shows(result, *["does not match its reference", "could not find the stage: division"] * 2)
    shows(result, "no reproducer was saved")
    assert "Traceback" not in result.stdout.str()
