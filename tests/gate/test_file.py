"""What a gate file may say, and the error for each thing that it may not."""

from pathlib import Path

import pytest

from tests.gate.samples import write_golden, write_onnx

RELU = '[[artifact]]\npath = "relu.onnx"\nbackend = "onnx"\n'
GOLDEN = RELU + 'golden = "relu.npz"\n'
KNOWN = '[[artifact.known_failures]]\nrule = "coverage.rank"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing\n", "gates nothing"),
        (RELU.replace("[[artifact]]", "[artifact]"), "start each model's table with [[artifact]]"),
        (RELU.replace("artifact", "artifacts"), "did you mean 'artifact'"),
        (
            RELU + RELU + "baned_ops = []",
            "artifact 2: unknown key 'baned_ops'; did you mean 'banned_ops'",
        ),
        ("max_rank = 4\n" + RELU, "max_rank belongs in an [[artifact]] table"),
        (
            RELU + KNOWN + "resaon = 'x'",
            "known_failures 1: unknown key 'resaon'; did you mean 'reason'",
        ),
        ("format_version = 2\n" + RELU, "has format_version 2; this release reads the number 1"),
        (RELU + "max_rank = ", "is not valid TOML"),
        (RELU + 'max_rank = "4"', "Expected `int`, got `str` - at `max_rank`"),
        ('[[artifact]]\npath = "relu.onnx"', "missing required field `backend`"),
        (RELU.replace('"onnx"', '"onnxx"'), "did you mean 'onnx'"),
        (
            RELU.replace("relu.onnx", "model/*.onnx"),
            "matches nothing; did you mean 'models/net.onnx'",
        ),
        (RELU.replace("relu.onnx", r"models\decoder.onnx"), "a backslash starts an escape"),
        (RELU.replace("relu.onnx", r"models\net.onnx"), "a backslash starts an escape"),
        (RELU + 'golden = "rleu.npz"', "did you mean 'relu.npz'"),
        (RELU + 'banned_ops = ["Rleu"]', "did you mean 'Relu'"),
        (RELU + 'inputs = ["flaot32[3,4]"]', "did you mean 'float32'"),
        (RELU + "settings = { timout = 3 }", "did you mean 'timeout'"),
        (RELU + 'precision = "fp8"', "unknown value for precision"),
        (RELU + 'sha256 = "abc"', "not 64 hexadecimal digits"),
        (RELU.replace("relu", "**/*") + f'sha256 = "{"0" * 64}"', "cannot hold for 2 files"),
        (RELU.replace("relu", "**/*") + 'manifest = "m.json"', "share the manifest"),
        (RELU + f'sha256 = {{ "gone.onnx" = "{"0" * 64}" }}', "gone.onnx, which does not exist"),
        (GOLDEN + "static = true", "would never be compared"),
        (RELU + "tolerances = [{ limit = 1e-5 }]", "need a golden"),
        (GOLDEN + "tolerances = [{ limit = 0.1 }]", "give the tolerance a reason"),
        (GOLDEN + 'tolerances = [{ limit = 0, outputs = ["yy"] }]', "did you mean 'y'"),
        (RELU + KNOWN + 'check = "coverage"\nreason = " "', "needs a reason"),
        (RELU + KNOWN + 'check = "coverag"\nreason = "x"', "did you mean 'coverage'"),
        (RELU + KNOWN + 'check = "golden"\nreason = "x"', "unknown check 'golden'"),
        (RELU + KNOWN + 'check = "load"\nreason = "x"\nprecision = "fp16"', "unknown precision"),
    ],
)
def test_a_mistake_gets_one_line_with_its_cause(edgeconform, text, cause):
    Path("edgeconform.toml").write_text(text)
    assert cause in edgeconform.refusal("check")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_in_any_letter_case(edgeconform, encoding):
    text = r"""[[artifact]]
    path = ['.\models\net.onnx', "models\\*.onnx"]
    backend = "ONNX"
    precision = "FP32"
    inputs = ["Float32[1, 3, 8, 8]"]
    banned_ops = ["CONV"]
    """
    Path("edgeconform.toml").write_text(text, encoding, newline="\r\n")
    assert edgeconform("check", "--static") == 1
    assert edgeconform.out.count("FAILED") == 1
    assert "Conv is banned" in edgeconform.out


def test_paths_are_relative_to_the_file_and_stem_pairs_models_with_goldens(edgeconform):
    write_onnx("sub[1]/a[1].onnx")
    write_golden("sub[1]/a[1]_x.npz")
    write_onnx("sub[1]/b.onnx")
    write_golden("sub[1]/b_x.npz", error=1)
    text = RELU.replace("relu", "*") + 'golden = "{stem}_*.npz"'
    Path("sub[1]/edgeconform.toml").write_text(text)
    assert edgeconform("check") == 1
    assert "a[1].onnx conforms" in edgeconform.out
    assert "b.onnx does not conform" in edgeconform.out
