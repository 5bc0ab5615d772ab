"""Bad input gets one line that names the cause, and status 2."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.gate.samples import X, write_golden

BACKENDS = {"pte": "webgpu", "tflite": "litert-gpu", "onnx": "onnx"}
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
DAMAGE = {
    "is empty": lambda path, raw: path.write_bytes(b""),
    "truncated": lambda path, raw: path.write_bytes(raw[: len(raw) // 2]),
    "corrupt": lambda path, raw: path.write_bytes(b"\xff" * len(raw)),
    "Git LFS pointer": lambda path, raw: path.write_bytes(LFS),
    "is a folder": lambda path, raw: path.mkdir(),
    "is a pipe": lambda path, raw: os.mkfifo(path),
    "does not exist": lambda path, raw: None,
    "is a link to": lambda path, raw: path.symlink_to("nowhere"),
    "web page": lambda path, raw: path.write_bytes(b"\n<!DOCTYPE html><title>Sign in</title>"),
    "zip archive": lambda path, raw: path.write_bytes(Path("relu.npz").read_bytes()),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("format", BACKENDS)
def test_a_bad_model_file(edgeconform, format, cause):
    path = Path(f"bad.{format}")
    DAMAGE[cause](path, Path(f"models/net.{format}").read_bytes())
    for command in (
        ["inspect"],
        ["init"],
        ["check", "--backend", BACKENDS[format]],
        ["diff", path],
    ):
        message = edgeconform.refusal(*command, path)
        assert path.name in message
        assert cause in message


@pytest.mark.parametrize(
    "cause",
    ["is empty", "truncated", "Git LFS pointer", "is a folder", "is a pipe", "does not exist"],
)
def test_a_bad_golden(edgeconform, cause):
    DAMAGE[cause](Path("bad.npz"), Path("relu.npz").read_bytes())
    assert cause in edgeconform.refusal("check", "relu.onnx", "--backend=onnx", "--golden=bad.npz")


def test_a_golden_that_does_not_fit(edgeconform):
    write_golden("wide.npz", np.tile(X, 2))
    message = edgeconform.refusal("check", "relu.onnx", "--backend=onnx", "--golden=wide.npz")
    assert "wide.npz does not fit: its input x is float32[3,8]" in message


def test_content_decides_the_format_and_not_the_suffix(edgeconform):
    Path("models/net.tflite").rename("net.pte")
    assert edgeconform("check", "net.pte", "--backend=litert-gpu", "--static") == 0
    message = edgeconform.refusal("check", "net.pte", "--backend=webgpu")
    assert "is a .tflite file, but webgpu runs .pte files" in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("relu.onxx --backend onnx", "did you mean 'relu.onnx'"),
        ("relu.onnx", "--backend onnx | onnx-webgpu"),
        ("relu.onnx --backend onxx", "did you mean 'onnx'"),
        ("relu.onnx --backend onnx --precision fp8", "unknown value for precision"),
        ("relu.onnx --backend onnx --set timout=3", "did you mean 'timeout'"),
        ("relu.onnx --backend onnx --require runtim", "did you mean 'runtime'"),
        ("relu.onnx --backend onnx --ban Rellu", "did you mean 'Relu'"),
        ("relu.onnx --backend onnx --method mian", "did you mean 'main'"),
        ("relu.onnx --backend onnx --max-bytes big", "not a size"),
        ("relu.onnx --backend onnx --max-delegates 1", "is for .pte files"),
        ("relu.onnx --backend onnx --data relu.npz", "data files go with a .pte"),
        ("relu.onnx --backend onnx --audit", "--audit needs a --golden"),
        ("relu.onnx --backend onnx --static --golden relu.npz", "would never be compared"),
        ("relu.onnx --backend onnx --golden relu.npz --tolerance error=x", "not a number"),
        ("relu.onnx --backend onnx --golden relu.npz --nonfinite yy", "did you mean 'y'"),
        ("relu.onnx --backend onnx --golden relu.npz --quantized", "has no floor"),
        ("relu.onnx --backend onnx --golden relu.npz --tolerance error=inf", "a finite number"),
        ("relu.onnx --backend onnx --update", "give a gate file"),
        ("--static --audit", "no audit"),
        ("relu.onnx edgeconform.toml", "not both"),
        ("edgeconform.toml --max-rank 0", "set max_rank there"),
        ("", "edgeconform init"),
    ],
)
def test_bad_usage(edgeconform, arguments, cause):
    assert cause in edgeconform.refusal("check", *arguments.split())
