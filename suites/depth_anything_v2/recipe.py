"""The Depth Anything V2 recipe."""

from pathlib import Path
from typing import Any

from torch import Tensor

from pytest_edgeconform import (
    Param,
    Pin,
    Program,
    Recipe,
    Rewrite,
    Size,
    StandIn,
    Target,
    Tolerance,
)
from pytest_edgeconform.recipes import depth
from pytest_edgeconform.report.pictures import depth_output_pictures

from . import model, samples
from .model import PATCH

_FILES = ("config.json", "model.safetensors", "preprocessor_config.json")
PINS = {
    "small": Pin(
        "depth-anything/Depth-Anything-V2-Small-hf",
        "5426e4f0f36572d16453bbda7a8389317b1bef99",
        {
            "config.json": "c56698d3643dde1f83ea2212759e6b31a22b8f827246a36dd007ee8a22b3ff75",
            "model.safetensors": "3152477ce0d8d6978d76b995120de97cb5b928701fd0f817769f59e249a16b70",
            "preprocessor_config.json": (
                "d41175c0d889477ca8fc67191e540faef14baf6275157b3fdecf78469e6bbf84"
            ),
        },
        "apache-2.0",
    ),
    # The recipe's allow-list refuses these two.
    "base": Pin(
        "depth-anything/Depth-Anything-V2-Base-hf",
        "b1958afc87fb45a9e3746cb387596094de553ed8",
        dict.fromkeys(_FILES),
        "cc-by-nc-4.0",
    ),
    "large": Pin(
        "depth-anything/Depth-Anything-V2-Large-hf",
        "7581137eff8d4e94f6e796d3baea0e9fa79b22d2",
        dict.fromkeys(_FILES),
        "cc-by-nc-4.0",
    ),
}

_UNMEASURED = "the default is set from the stand-in; the floor for real weights is unmeasured"


def _size(text: str) -> Size:
    if min(size := Size.parse(text)) < PATCH:
        raise ValueError(f"each side must be at least one patch, {PATCH}")
    return size


def upstream_depth(net: Any, inputs: dict[str, Tensor]) -> Tensor:
    return depth.alive(net(**inputs).predicted_depth)


def programs(
    backend: str,
    size: Size,
    preprocess: str,
    min_sqnr: float,
    min_correlation: float,
    quick: bool,
    photos: str | None,
    golden: Path | None,
    pte: Path | None,
) -> list[Program]:
    size = samples.input_size(size, preprocess, next(iter(samples.scored(photos, quick).values())))
    height, width = (side - side % PATCH for side in size)
    # Depth is far from zero, so a flat map scores up to 15 dB: SQNR alone cannot gate it.
    floors = [
        Tolerance(metric, least, _UNMEASURED, precision="quantized")
        for metric, least in (("sqnr", min_sqnr), ("correlation", min_correlation))
    ]
    program = Program(
        "depth",
        file="depthanything_v2_small_qnn" if backend == "qnn" else "depth_v2s",
        inputs={"pixel_values": f"float32[1,3,{size.height},{size.width}]"},
        outputs={"predicted_depth": f"float32[1,{height},{width}]"},
        feed=lambda sample, snapshot, standin: samples.pixels(
            sample, size, preprocess, None if standin else snapshot
        ),
        reference=upstream_depth,
        tolerances=[*floors, *depth.DEPTH_METRICS],
        goldens=[*([] if quick else depth.golden_photos(photos)), *([golden] if golden else [])],
        golden_step=4,
        prebuilt=pte,
        pictures=depth_output_pictures,
    )
    return [program]


def rewrites(attn: str) -> list[Rewrite]:
    always = [model.freeze_position_embedding, model.skip_attention_mask]
    return [*always, model.eager_attention] if attn == "eager" else always


def notes(preprocess: str) -> dict[str, str]:
    resize = {
        "resize": "bilinear resize to the input's size",
        "processor": "bicubic resize that keeps the aspect ratio, by transformers' processor",
    }
    return {
        "preprocessing": f"RGB, {resize[preprocess]}, ImageNet normalisation",
        "postprocessing": "relative inverse depth; min-max normalise it for display",
        "differences from upstream": "one fixed input size",
    }


recipe = Recipe(
    name="depth_anything_v2",
    pin=lambda weights: PINS[weights],
    load=model.load,
    standin=StandIn(
        "Depth Anything V2 Small with DINOv2-small's backbone weights and a seeded head",
        model.load_standin,
        pin=depth.DINOV2_SMALL,
    ),
    params=[
        Param("weights", "small", "base and large are non-commercial, and refused", list(PINS)),
        Param("size", Size(224, 224), "the input's size", parse=_size),
        Param("attn", "eager", "sdpa splits the delegate", ["eager", "sdpa"]),
        Param("preprocess", "resize", "processor keeps the aspect ratio", ["resize", "processor"]),
        Param("min_sqnr", 15.0, "the least SQNR of a quantized file, in dB"),
        Param("min_correlation", 0.75, "its least correlation with the float model"),
        Param("quick", False, "one random input in place of photos, and another to calibrate"),
        depth.PHOTOS,
        Param("calibration", None, "a folder of photos to calibrate on", local=True),
        Param("golden", None, "a golden with its own inputs", parse=Path, local=True),
        Param("pte", None, "a file built earlier, to check", parse=Path, local=True),
        Param("pictures", None, "a folder to save the depth maps in", parse=Path, local=True),
    ],
    programs=programs,
    rewrites=rewrites,
    samples=samples.scored,
    calibration=samples.calibrating,
    backends=["webgpu", Target("qnn", params={"size": 256})],
    notes=notes,
    recorded=[{"standin": True}],
)
