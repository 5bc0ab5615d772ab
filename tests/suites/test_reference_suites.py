"""The reference suites, run whole."""

import json

import pytest

from tests.suites.runs import passes


def test_sam2_is_released(tmp_path):
    passes("suites/sam2", "--backend=webgpu", "--edge-reproducible", "--edge-out", tmp_path)
    release = tmp_path / "sam2" / "webgpu"
    assert {path.name for path in release.glob("*.pte")} == {"sam2_encoder.pte", "sam2_decoder.pte"}
    assert len(list(release.glob("*.bin"))) == 8
    assert (release / "reference" / "coffee" / "box" / "tokens.json").exists()
    assert json.loads((release / "validation.json").read_text())["validated"]


def test_sam2_with_8_tokens():
    run = passes(
        "suites/sam2", "--backend=webgpu", "--edge-param=prompt_tokens=8", "-k=not encoder"
    )
    assert "padding" in run


@pytest.mark.parametrize(
    "command",
    [
        "suites/depth_anything_v2 --backend=webgpu",
        "suites/depth_anything_v2 --backend=qnn",
        pytest.param(
            "suites/depth_anything_3 --backend=litert-gpu --edge-param=size=252",
            marks=pytest.mark.gpu,
        ),
        "suites/metric3d --backend=onnx",
    ],
)
def test_depth_on_stand_ins(command):
    assert "stand-in weights" in passes(*command.split(), "--edge-standin")


@pytest.mark.gpu
@pytest.mark.browser
def test_part_of_the_matrix():
    cells = "codec or (minilm and not onnx and (webgpu or litert-gpu)) or (resnet18 and xnnpack)"
    assert "minilm" in passes("examples/models", "-k", cells, known_failures=True)
