import hashlib
import json
import shutil
from pathlib import Path

import pytest

from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.formats import reader
from tests.gate.samples import DOWNSTREAM, write_golden, write_onnx

pytestmark = pytest.mark.usefixtures("repo")


def gate(*tables, name="edgeconform.toml"):
    text = ""
    for table in tables:
        keys = {"path": "relu.onnx", "backend": "onnx"} | table
        text += "[[artifact]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items())
    Path(name).write_text(text)


def ids(pytester, *options):
    lines = pytester.runpytest("--collect-only", "-q", *options).outlines
    return [line for line in lines if "::" in line]


def test_one_test_for_each_file_and_check(pytester):
    gpu = {"path": "models/*.tflite", "backend": "litert-gpu", "precision": ["fp16", "fp32"]}
    gate({"golden": "relu.npz", "inputs": []}, gpu, {"static": True}, name="a.edge.toml")
    Path("other.toml").write_text("not = 'ours'")
    assert [name.removeprefix("a.edge.toml::") for name in ids(pytester)] == [
        "relu.onnx::contract[onnx]",
        "relu.onnx::coverage[onnx]",
        "relu.onnx::rules[onnx]",
        "relu.onnx::load[onnx-fp32]",
        "relu.onnx::golden[onnx-fp32-relu.npz]",
        "relu.onnx::repeat[onnx-fp32]",
        "relu.onnx::generated[onnx-fp32]",
        "relu.onnx::coverage[onnx-2]",
        "relu.onnx::rules[onnx-2]",
        "models/net.tflite::coverage[litert-gpu]",
        "models/net.tflite::rules[litert-gpu]",
        "models/net.tflite::load[litert-gpu-fp16]",
        "models/net.tflite::generated[litert-gpu-fp16]",
        "models/net.tflite::load[litert-gpu-fp32]",
        "models/net.tflite::generated[litert-gpu-fp32]",
    ]
    chosen = ids(pytester, "--edge-backend=LiteRT-GPU", "--edge-setting=precision=fp32")
    assert [name.split("::")[2] for name in chosen][2:3] == ["load[litert-gpu-fp32]"]
    assert len(chosen) == 4
    one = "a.edge.toml::models/net.tflite::rules[litert-gpu]"
    pytester.runpytest(one).assert_outcomes(passed=1)


def test_a_failure_is_a_message_and_not_a_traceback(pytester):
    gate({"static": True, "outputs": ["float32[3,5]"]})
    result = pytester.runpytest()
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*breaks its contract on onnx*", "*expected float32[[]3,5[]]"])
    assert ".py:" not in result.stdout.str()


def test_a_typo_stops_collection_with_one_line(pytester):
    gate({"max_rnak": 4})
    result = pytester.runpytest()
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["*artifact 1: unknown key 'max_rnak'; did you mean 'max_rank'?"])
    assert ".py:" not in result.stdout.str()


def test_a_misspelt_setting_is_refused(pytester):
    gate({})
    result = pytester.runpytest("--edge-setting=precison=fp16")
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["*did you mean 'precision'?"])


def test_the_audit_and_the_reproducer(pytester):
    gate({"golden": write_golden("off.npz", error=1), "repeat": False})
    result = pytester.runpytest("--edge-audit", "--edge-reproducer=cases", "-v")
    result.assert_outcomes(passed=5, failed=1)
    result.stdout.fnmatch_lines(["*audit*PASSED*", "*stage: conversion*", "*replay it with*"])
    assert list(Path("cases").glob("*/golden.npz"))


def test_the_required_level(pytester):
    gate({"golden": "relu.npz", "repeat": False}, {"path": "models/net.onnx", "static": True})
    result = pytester.runpytest("--edge-require=runtime")
    result.assert_outcomes(passed=8, failed=1)
    result.stdout.fnmatch_lines(["FAILED *net.onnx::evidence*"])
    pytester.runpytest("--edge-require=device", "-k", "evidence").assert_outcomes(failed=2)


def test_hashes(pytester):
    digest = hashlib.sha256(Path("relu.onnx").read_bytes()).hexdigest()
    gate({"static": True, "sha256": digest.upper()})
    pytester.runpytest().assert_outcomes(passed=3)
    write_onnx("relu.onnx", "y = Tanh(x)")
    pytester.runpytest().assert_outcomes(passed=2, failed=1)


def test_a_manifest_must_exist_and_shows_what_changed(pytester, edgeconform):
    gate({"static": True, "manifest": "manifests/{stem}.json"})
    without_syrupy = ("-p", "no:syrupy")
    pytester.runpytest(*without_syrupy).assert_outcomes(passed=2, failed=1)
    assert edgeconform("check", "--update") == 0
    pytester.runpytest(*without_syrupy).assert_outcomes(passed=3)
    write_onnx("relu.onnx", "y = Tanh(x)")
    pytester.runpytest().stdout.fnmatch_lines(["*ops Relu: 1 -> 0", "*ops Tanh: 0 -> 1"])
    pytester.runpytest("--snapshot-update").assert_outcomes(passed=3)
    assert json.loads(Path("manifests/relu.json").read_text())["ops"] == {"Tanh": 1}


def test_each_file_is_read_once_and_its_runtime_ends_before_the_next(pytester, monkeypatch):
    events, read, open_runner = [], reader.read, Backend.open

    def reading(path, data):
        events.append(f"read {path.stem}")
        return read(path, data)

    def opening(self, model, *rest):
        runner = open_runner(self, model, *rest)
        events.append(f"open {model.path.stem}")
        close = runner.close
        runner.close = lambda: (events.append(f"close {model.path.stem}"), close())
        return runner

    monkeypatch.setattr(reader, "read", reading)
    monkeypatch.setattr(Backend, "open", opening)
    both = [write_onnx("a.onnx"), write_onnx("b.onnx")]
    gate({"path": both, "golden": "relu.npz"}, {"path": both, "static": True, "max_rank": 2})
    pytester.runpytest().assert_outcomes(passed=16)
    assert events == ["read a", "open a", "close a", "read b", "open b", "close b"]


def test_under_xdist_with_junit_properties(pytester):
    gate({"golden": ["relu.npz", write_golden("off.npz", error=1)], "repeat": False})
    result = pytester.runpytest_subprocess("-n2", "--junitxml=j.xml", "--edge-report=r.html")
    result.assert_outcomes(passed=5, failed=1)
    result.stdout.fnmatch_lines(["*= edgeconform =*", "*FAILED*runtime*golden, 1 of 2*"])
    assert "off.npz" in Path("r.html").read_text()
    assert 'name="edge.y.error' in Path("j.xml").read_text()


def test_the_downstream_example(pytester):
    shutil.copytree(DOWNSTREAM, pytester.path, dirs_exist_ok=True)
    pytester.runpytest("-k", "not fp16 and not gpu-fp32").assert_outcomes(passed=19)
