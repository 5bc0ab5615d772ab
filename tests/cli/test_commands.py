"""``inspect``, ``diff``, ``init``, ``doctor``, ``pin`` and ``cache``."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.recipes.cache import Cache
from pytest_edgeconform.sources.pins import Pin
from tests.gate.samples import X, write_onnx

MODELS = ["models/net.pte", "models/net.tflite", "models/net.onnx"]


@pytest.mark.parametrize(
    ("path", "op"), [*zip(MODELS, ["aten.convolution.default", "CONV_2D", "Conv"], strict=True)]
)
def test_inspect(edgeconform, path, op):
    assert edgeconform("inspect", path, "--json") == 0
    summary = json.loads(edgeconform.out)
    (method,) = summary["methods"].values()
    assert method["inputs"][0]["type"] == "float32[1,3,8,8]"
    assert (op in summary["ops"], summary["size"]) == (True, Path(path).stat().st_size)
    assert edgeconform("inspect", path) == 0
    assert op in edgeconform.out
    assert "float32[1,2,8,8]" in edgeconform.out


def test_names_from_a_file_cannot_drive_the_terminal(edgeconform):
    model = onnx.load("relu.onnx")
    model.graph.input[0].name = model.graph.node[0].input[0] = "x\x1b[2J"
    onnx.save(model, "relu.onnx")
    assert edgeconform("inspect", "relu.onnx") == 0
    assert "x\\x1b[2J" in edgeconform.out


def test_diff_shows_io_ops_and_size(edgeconform):
    write_onnx("new.onnx", "t = Neg(x) y = Neg(t)", "(float[N, 4] x) => (float[N, 4] y)")
    assert edgeconform("diff", "relu.onnx", "relu.onnx") == 0
    assert edgeconform("diff", "relu.onnx", "new.onnx") == 1
    for line in ("float32[3,4] -> float32[N,4]", "ops Relu: 1 -> 0", "ops Neg: 0 -> 2", "size: "):
        assert line in edgeconform.out
    assert edgeconform("diff", "models/net.pte", "relu.onnx", "--json") == 1
    assert "delegates 0: VulkanBackend -> none" in json.loads(edgeconform.out)["changes"]


def test_diff_notices_new_weights(edgeconform):
    files = [write_onnx(f"{n}.onnx", "y = Add(x, w)", w=X * n) for n in (1, 2)]
    assert edgeconform("diff", *files) == 1
    assert "bytes: they differ" in edgeconform.out


def test_init_writes_a_gate_that_passes_until_a_model_changes(edgeconform):
    assert edgeconform("init", *MODELS, "--static", "-o", "gates/all.edge.toml") == 0
    assert edgeconform("check") == 0
    for backend in ("webgpu", "litert-gpu", "onnx"):
        assert f"passes the static checks on {backend}:" in edgeconform.out
    Path("relu.onnx").replace("models/net.onnx")
    assert edgeconform("check") == 1


def test_init_takes_dimensions_that_are_named_by_formulas(edgeconform):
    model = onnx.load("relu.onnx")
    for end, name in ((model.graph.input, "Max(1, s0)"), (model.graph.output, "14*(s0//14)")):
        end[0].type.tensor_type.shape.dim[0].dim_param = name
    onnx.save(model, "relu.onnx")
    assert edgeconform("init", "relu.onnx", "--static") == 0
    assert Path("edgeconform.toml").read_text().count("float32[?,4]") == 2
    assert edgeconform("check") == 0


def test_init_keeps_an_existing_file(edgeconform):
    Path("edgeconform.toml").write_text("mine")
    assert "--force" in edgeconform.refusal("init", "relu.onnx")
    assert Path("edgeconform.toml").read_text() == "mine"


def test_init_shows_faults_and_records_them_only_when_asked(edgeconform):
    arguments = ("init", "models/net.pte", "--backend=xnnpack", "--static", "--force")
    assert edgeconform(*arguments) == 0
    assert "expected XnnpackBackend" in edgeconform.out
    assert edgeconform("check") == 1
    assert edgeconform(*arguments, "--known-failures", 'the "old" export') == 0
    assert edgeconform("check") == 0
    assert 'the "old" export' in edgeconform.out


def test_init_hashes_cover_external_data(edgeconform):
    model = onnx.load(write_onnx("big.onnx", "y = Add(x, w)", w=X))
    onnx.save(model, "big.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert edgeconform("init", "big.onnx", "--hashes", "--static") == 0
    assert edgeconform("check") == 0
    np.zeros_like(X).tofile("w.bin")
    assert edgeconform("check") == 1
    assert "the sha256 of w.bin" in edgeconform.out


def test_init_and_doctor_with_no_runtime(edgeconform, monkeypatch):
    def refuse(*_):
        raise Unavailable("install the runtime")

    monkeypatch.setattr(Backend, "open", refuse)
    assert edgeconform("init", "relu.onnx") == 0
    assert "static = true" in Path("edgeconform.toml").read_text()
    assert edgeconform("doctor") == 0
    assert edgeconform.out.count("no; install the runtime") >= 8
    assert edgeconform("doctor", "--backend=onnx") == 2


@pytest.mark.parametrize("backend", ["onnx", "litert-cpu", "webgpu", "portable"])
def test_doctor_runs_a_probe(edgeconform, backend):
    assert edgeconform("doctor", "--backend", backend) == 0
    assert "run:   at level" in edgeconform.out
    assert "lower: its packages are installed" in edgeconform.out


def test_pin_prints_source_that_gives_the_pin(edgeconform, monkeypatch):
    pin = Pin("some/model", "a" * 40, {"model.safetensors": "b" * 64}, "mit")
    monkeypatch.setattr("pytest_edgeconform.cli.pin.pin_for", lambda *_: pin)
    assert edgeconform("pin", "some/model") == 0
    assert eval(edgeconform.out, {"Pin": Pin}) == pin


def test_cache_is_shown_and_pruned(edgeconform):
    def build(folder):
        (folder / "m.pte").write_bytes(bytes(10**6))
        return {}

    Cache(Path("cache")).put("key", build)
    assert edgeconform("cache", "--dir=cache", "--prune") == 0
    assert "1 lowering, 1.0 MB" in edgeconform.out
    assert edgeconform("cache", "--dir=cache", "--prune=0") == 0
    assert "0 lowerings" in edgeconform.out


def test_a_backend_from_another_package_names_its_own_install_command(edgeconform, monkeypatch):
    theirs = replace(backends.get("onnx"), runner="absent:open", run_extra="npu", package="acme")
    monkeypatch.setattr(backends, "get", lambda _: theirs)
    assert edgeconform("doctor", "--backend=acme") == 2
    assert "pip install 'acme[npu]'" in edgeconform.out
