"""The suites as a user runs them, with the options that their default runs leave out."""

import io

import huggingface_hub
import numpy as np
import onnx
import pytest
from PIL import Image

from pytest_edgeconform import Size
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats import goldens
from pytest_edgeconform.recipes.checks import claims, shipped
from suites.depth_anything_3.recipe import recipe as da3
from suites.depth_anything_v2 import samples
from suites.metric3d.recipe import recipe as metric3d
from tests.depth import small

#: Without --edge-standin it takes the stand-in for real weights, so that it can be released.
SHORT_V2 = """
from dataclasses import replace
from suites.depth_anything_v2 import test_depth_anything_v2 as suite
from tests.depth import small

class TestShort(suite.TestDepthAnythingV2):
    recipe = replace(small.V2, pin=small.V2.standin.pin, load=small.V2.standin.load)
"""


def options(**params):
    return ["--edge-standin", *(f"--edge-param={key}={value}" for key, value in params.items())]


@pytest.mark.parametrize("suite", ["depth_anything_v2", "depth_anything_3", "metric3d"])
def test_without_weights_a_suite_fails_with_one_message(pytester, monkeypatch, suite):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(pytester.path / "hub"))
    backend = ["--edge-backend=webgpu"] if suite == "depth_anything_v2" else []
    result = pytester.runpytest(f"--edge-suite={suite}", *backend)
    outcomes = result.parseoutcomes()
    assert outcomes.get("failed", 0) + outcomes.get("errors", 0) == 1
    assert "passed" not in outcomes
    result.stdout.fnmatch_lines(["cannot get *", "*--edge-snapshot *=DIR", "*--edge-standin*"])


def sizes_of_pictures(folder):
    names = ("source", "golden_depth", "prediction_depth")
    return {Image.open(io.BytesIO((folder / f"{name}.png").read_bytes())).size for name in names}


def test_a_release_has_pictures_and_can_be_checked_again_with_other_options(pytester):
    pytester.makepyfile(SHORT_V2)
    released = pytester.path / "out/depth_anything_v2/webgpu"
    release = pytester.runpytest(
        "--edge-backend=webgpu", "--edge-param=size=28x42", "--edge-out=out"
    )
    assert release.ret == 0
    assert sizes_of_pictures(released / "pictures/coffee") == {(42, 28)}

    chosen = {"size": 28, "preprocess": "processor"}
    with small.build(small.V2, **chosen) as build:
        inputs = build.upstream.inputs("depth", "coffee")
        for sample in ("coffee", "chelsea"):
            expected = build.upstream.expected("depth", sample)
            goldens.write_npz(pytester.path / f"{sample}.npz", inputs, expected)
    again = options(**chosen, pte=released / "depth_v2s.pte", pictures="maps")
    again += ["--edge-backend=webgpu", "-k=test_golden or test_pictures or test_contract"]
    pytester.runpytest(*again, "--edge-param=golden=coffee.npz").assert_outcomes(passed=3)
    assert sizes_of_pictures(pytester.path / "maps/webgpu/chelsea") == {(42, 28)}
    pytester.runpytest(*again, "--edge-param=golden=chelsea.npz").assert_outcomes(2, failed=1)


def test_a_size_that_is_no_multiple_of_the_patch_shows_in_the_contract():
    with small.build(small.V2, size="256x300") as build:
        program = build.variant.program("depth")
    assert program.inputs == {"pixel_values": "float32[1,3,256,300]"}
    assert program.outputs == {"predicted_depth": "float32[1,252,294]"}


def test_quick_mode_scores_one_random_input_and_calibrates_on_another():
    with small.build(small.V2, size=28, quick=True) as build:
        program = build.variant.program("depth")
        assert list(build.variant.samples(program)) == ["random"]
        assert len(build.upstream.calibration(program)) == 1
        assert claims.eager(build, "depth", "random").passed


def test_calibration_takes_a_hundred_photos_from_all_over_its_folder(tmp_path):
    for number in range(250):
        (tmp_path / f"class{number // 50}").mkdir(exist_ok=True)
        Image.new("L", (8, 20), number).save(tmp_path / f"class{number // 50}/{number}.JPEG")
    chosen = samples.calibrating(str(tmp_path), quick=False)
    assert len({photo.path for photo in chosen}) == 100
    assert len({photo.path.parent for photo in chosen}) == 5
    assert samples.pixels(chosen[0], Size(28, 42), "processor", None).shape == (1, 3, 28, 42)


@pytest.mark.parametrize(
    ("recipe", "params", "message"),
    [
        (small.V2, {"size": 13}, "at least one patch"),
        (da3, {"size": "252x250"}, "multiple of 14"),
        (metric3d, {"size": 42}, "multiples of 28"),
        (
            metric3d,
            {"variant": "metric3d_convnext_tiny", "position_embedding": "frozen"},
            "has no position embedding",
        ),
    ],
)
def test_parameters_that_cannot_work_are_named(recipe, params, message):
    with pytest.raises(UsageError, match=message), small.build(recipe, **params) as build:
        _ = build.variant.rewrites, build.variant.programs


@pytest.mark.parametrize("choice", ["bicubic", "frozen", "bilinear"])
def test_metric3d_has_a_cubic_resize_unless_it_is_rewritten(choice):
    with small.build(metric3d, size="56x84", position_embedding=choice) as build:
        result = shipped.shipped(build, "metric3d_vit_small", "coffee", "fp32")
        nodes = onnx.load(build.files.model("metric3d_vit_small").path).graph.node
        image = build.upstream.inputs("metric3d_vit_small", "coffee")["image"]
    assert result.passed, result.describe()
    cubic = any(attribute.s == b"cubic" for node in nodes for attribute in node.attribute)
    assert cubic is (choice == "bicubic")
    assert np.ptp(image) > 200
