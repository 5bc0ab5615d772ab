import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.cli.main import main
from pytest_edgeconform.errors import Unavailable
from tests.gate.samples import X, write_golden, write_onnx

RELU = ("check", "relu.onnx", "--backend", "ONNX")
STATIC = {"pte": "webgpu", "tflite": "litert-gpu", "onnx": "onnx"}


@pytest.fixture
def no_runtime(monkeypatch):
    def refuse(*_):
        raise Unavailable("no runtime here; install it")

    monkeypatch.setattr(Backend, "open", refuse)


def test_a_match_gives_its_level_and_error(edgeconform):
    assert edgeconform(*RELU, "--golden=relu.npz", "--require=runtime", "--json") == 0
    (artifact,) = json.loads(edgeconform.out)["artifacts"]
    checks = {check["check"]: check for check in artifact["checks"]}
    assert list(checks) == [
        "coverage",
        "rules",
        "load",
        "golden",
        "repeat",
        "generated",
        "evidence",
    ]
    assert artifact["level"] == "runtime"
    assert checks["golden"]["measurements"][0]["value"] == 0


def test_a_mismatch_fails_unless_a_tolerance_allows_it(edgeconform):
    golden = write_golden("off.npz", error=0.01)
    assert edgeconform(*RELU, "--golden", golden) == 1
    assert "relu.onnx does not match its reference on onnx" in edgeconform.out
    assert edgeconform(*RELU, "--golden", golden, "--tolerance=error=0.01") == 0


def test_a_golden_that_proves_nothing_is_no_pass(edgeconform):
    assert edgeconform(*RELU, "--golden", write_golden("dead.npz", -np.abs(X))) == 2
    assert "a match proves nothing" in edgeconform.out


def test_with_no_golden_it_says_so_and_meets_no_required_level(edgeconform):
    assert edgeconform(*RELU) == 0
    assert "with no golden, its numbers were not checked" in edgeconform.out
    assert edgeconform(*RELU, "--require=reference") == 2
    assert "its numbers were not all checked, but level reference is required" in edgeconform.out


def test_a_golden_with_only_some_outputs_must_declare_it_and_meets_no_required_level(edgeconform):
    write_onnx(
        "m.onnx", "a = Neg(x) y = Relu(x)", "(float[3, 4] x) => (float[3, 4] a, float[3, 4] y)"
    )
    check = ("check", "m.onnx", "--backend=onnx", "--golden")
    assert edgeconform(*check, "relu.npz") == 2
    assert "the golden has no value for output a" in edgeconform.out
    check = (*check[:-1], "--uncompared=a", "--golden")
    assert edgeconform(*check, "relu.npz") == 0
    assert "not compared, as declared: output a" in edgeconform.out
    assert edgeconform(*check, "relu.npz", "--require=runtime") == 2
    assert edgeconform(*check, write_golden("off.npz", error=1), "--reproducer=case") == 1
    assert "stage: conversion" in edgeconform.out


def test_a_level_that_is_too_weak(edgeconform):
    assert edgeconform(*RELU, "--golden=relu.npz", "--require=device") == 2
    assert "checked at level runtime, but level device is required" in edgeconform.out


@pytest.mark.parametrize(
    "option", ["--ban=relu", "--max-rank=1", "--max-bytes=0.01kB", "--opset=17"]
)
def test_policy_options(edgeconform, option):
    assert edgeconform(*RELU, "--static", option) == 1


@pytest.mark.usefixtures("no_runtime")
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("models/net.pte --backend webgpu", 0),
        ("models/net.tflite --backend litert-gpu", 0),
        ("models/net.pte --backend webgpu --golden goldens/net_a.npz", 2),
        ("models/net.pte --backend webgpu --set runner=mine", 2),
        ("relu.onnx --backend onnx", 2),
        ("relu.onnx --backend onnx-webgpu", 0),
        ("relu.onnx --backend onnx --ban Relu", 1),
    ],
)
def test_with_no_runtime_only_an_accelerators_profile_can_pass_a_file(
    edgeconform, arguments, status
):
    assert edgeconform("check", *arguments.split()) == status
    assert "no runtime here; install it" in edgeconform.out + edgeconform.err


def test_the_runtime_settles_what_the_profile_cannot_judge(edgeconform):
    write_onnx("own.onnx", "y = mine.Unheard(x)")
    assert edgeconform("check", "own.onnx", "--backend=onnx", "--static") == 2
    assert edgeconform("check", "own.onnx", "--backend=onnx") == 1
    assert "Unheard" in edgeconform.out


def test_a_fault_in_one_file_outranks_a_file_that_cannot_be_read(edgeconform):
    files = ["gone.onnx", "relu.onnx", write_onnx("neg.onnx", "y = Neg(x)")]
    assert edgeconform("check", *files, "--backend=onnx", "--static", "--ban=Neg") == 1
    assert "no reference: 1, does not conform: 1, could not be checked: 1" in edgeconform.out


def test_with_no_argument_it_runs_every_gate_file_below(edgeconform):
    table = '[[artifact]]\npath = "{}"\nbackend = "onnx"\nmax_rank = 2\n'
    Path("edgeconform.toml").write_text(table.format("relu.onnx"))
    assert edgeconform("check", "--static") == 0
    Path("models/more.edge.toml").write_text(table.format("net.onnx"))
    assert edgeconform("check", "--static") == 1
    assert "no gate file has an artifact for qnn" in edgeconform.refusal("check", "--backend=qnn")


def test_a_reproducer_is_saved_for_a_mismatch(edgeconform):
    golden = write_golden("off.npz", error=1)
    assert edgeconform(*RELU, "--golden", golden, "--reproducer=case") == 1
    assert "replay it with:" in edgeconform.out
    assert "stage: conversion" in edgeconform.out
    assert edgeconform(*shlex.split(edgeconform.out.split("replay it with: edgeconform")[1])) == 1
    assert edgeconform(*RELU, "--golden", golden, "--reproducer=relu.npz") == 1
    assert "the reproducer cannot be written" in edgeconform.out


def test_the_audit_finds_an_overflow_that_fp32_hides(edgeconform):
    write_onnx("square.onnx", "y = Mul(x, x)")
    for scale, status in ((1, 0), (300, 1)):
        np.savez("square.npz", input_0=X * scale, output_0=(X * scale) ** 2)
        arguments = ("square.onnx", "--backend=onnx", "--golden=square.npz", "--audit")
        assert edgeconform("check", *arguments) == status
    assert "65504" in edgeconform.out


def test_the_report_holds_passes_faults_and_errors(edgeconform):
    files = ("relu.onnx", "gone.onnx", "models/net.onnx")
    options = ("--backend=onnx", "--static", "--ban=Conv", "--report=r.html", "--markdown=r.md")
    assert edgeconform("check", *files, *options) == 1
    for page in map(Path.read_text, (Path("r.html"), Path("r.md"))):
        assert all(text in page for text in ("relu.onnx", "Conv is banned", "does not exist"))
    assert edgeconform(*RELU, "--static", "--report=models") == 2
    assert "cannot write the report" in edgeconform.err


def test_a_rank_that_the_file_leaves_open_is_no_pass(edgeconform):
    ends = "(float[3, 4] x, int64[N] shape) => (float[3, 4] y)"
    write_onnx("open.onnx", "t = Reshape(x, shape) s = Shape(x) y = Reshape(t, s)", ends)
    assert edgeconform("check", "open.onnx", "--backend=onnx", "--static", "--max-rank=4") == 2
    assert "whose rank the file leaves open" in edgeconform.out


def test_a_static_run_leaves_the_required_level_to_a_full_one(edgeconform):
    table = '[[artifact]]\npath = "relu.onnx"\nbackend = "onnx"\nrequire = "runtime"'
    Path("edgeconform.toml").write_text(table)
    assert edgeconform("check", "--static") == 0
    assert edgeconform("check", "--static", "--require=runtime") == 2
    assert edgeconform("check") == 2


def test_a_fault_of_ours_is_status_2_and_no_traceback(repo, monkeypatch, capsys):
    monkeypatch.delenv("EDGECONFORM_DEBUG", raising=False)
    monkeypatch.setattr(Backend, "open", lambda *_: 1 / 0)
    assert main(RELU) == 2
    assert "internal error (ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize("format", STATIC)
def test_a_static_check_imports_nothing_heavy(repo, format):
    script = (
        "import sys; from pytest_edgeconform.cli.main import main; "
        "assert main(sys.argv[1:]) == 0; print(*sys.modules)"
    )
    arguments = ["check", f"models/net.{format}", "--backend", STATIC[format], "--static"]
    loaded = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    heavy = {"torch", "numpy", "pytest", "msgspec", "onnx", "onnxruntime", "ai_edge_litert"}
    assert not heavy & set(loaded.splitlines()[-1].split())
