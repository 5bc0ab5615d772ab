"""The Depth Anything 3 recipe."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from pytest_edgeconform import (
    CodePin,
    Param,
    Pin,
    Program,
    Recipe,
    Size,
    StandIn,
    Target,
    Tolerance,
)
from pytest_edgeconform.recipes import depth
from pytest_edgeconform.report.pictures import depth_output_pictures
from pytest_edgeconform.rewrites import (
    Rewrite,
    fold_layer_scale,
    resize_by_matmul,
    split_qkv,
    zero_stuff_conv_transpose,
)

from . import model, rewrites

PATCH = 14

WEIGHTS = Pin(
    "depth-anything/DA3-SMALL",
    "e08cab65ca0ec38e7826075418411ab90cab4da3",
    {
        "config.json": "a486e29e82b7ab4a7d4cefc1ea4526cfe2ae438a572c8ca98917cfbcde7447d2",
        "model.safetensors": "364492e38a3a06d221ac75da7f6621ada3f2361cd24fde11ba79091e9f40efcf",
    },
    licence="apache-2.0",
)
CODE = CodePin(
    "ByteDance-Seed/Depth-Anything-3",
    "2c21ea849ceec7b469a3e62ea0c0e270afc3281a",
    "30b58fa893660c89069a63516716d6afed1a3e0451d7da36ddc4e07a5feff595",
    paths=["depth_anything_3"],
    root="src",
    licence="apache-2.0",
)

RESIZES = {"matmul": resize_by_matmul, "unaligned": rewrites.drop_align_corners}
UV_EMBEDDINGS = {"separable": rewrites.separate_uv_embedding, "drop": rewrites.drop_uv_embedding}

FP16_ARITHMETIC = Tolerance(
    "error",
    6e-2,
    "twelve blocks and an exponential in fp16; set from the stand-in, unmeasured on real weights",
    precision="fp16",
)
FP16_WEIGHTS = Tolerance("error", 5e-3, "the weights are rounded to float16", precision="fp32")
#: For both lossy rewrites together, which may lose no more than the worse of them is allowed.
BOTH_LOSSY = [replace(limit, precision="lossy") for limit in rewrites.drop_align_corners.budget]


def whole_patches(text: str) -> Size:
    size = Size.parse(text)
    if size.height % PATCH or size.width % PATCH:
        raise ValueError(f"each side must be a multiple of {PATCH}")
    return size


def upstream_depth(net: Any, inputs: dict[str, Tensor]) -> Tensor:
    return depth.alive(net(inputs["image"][:, None])["depth"])


def programs(size: Size, photos: str | None) -> list[Program]:
    full = Program(
        "depth",
        file="da3_small_gpu",
        inputs={"image": f"float32[1,3,{size.height},{size.width}]"},
        outputs={"depth": f"float32[1,1,{size.height},{size.width}]"},
        module=model.Monocular,
        feed=lambda photo: photo.pixels(size),
        reference=upstream_depth,
        tolerances=[FP16_ARITHMETIC, *BOTH_LOSSY, *depth.DEPTH_METRICS],
        goldens=depth.golden_photos(photos),
        golden_step=4,
        pictures=depth_output_pictures,
    )
    half = replace(
        full,
        name="depth_float16",
        file="da3_small_gpu_fp16",
        settings={"weights": "float16"},
        tolerances=[FP16_WEIGHTS, *full.tolerances],
    )
    return [full, half]


def chosen_rewrites(resize: str, uv_embedding: str) -> list[Rewrite]:
    return [
        rewrites.constant_rope_length,
        split_qkv,
        fold_layer_scale,
        rewrites.freeze_position_embedding,
        rewrites.concatenate_camera_token,
        zero_stuff_conv_transpose,
        RESIZES[resize],
        UV_EMBEDDINGS[uv_embedding],
    ]


recipe = Recipe(
    name="depth_anything_3",
    pin=WEIGHTS,
    code=CODE,
    load=model.load,
    standin=StandIn(
        "Depth Anything 3 Small with DINOv2-small's backbone weights and a seeded head",
        model.load_standin,
        pin=depth.DINOV2_SMALL,
        code=replace(CODE, distribution="depth-anything-3"),
    ),
    params=[
        Param("size", Size(448, 448), "the input's size, in multiples of 14", parse=whole_patches),
        Param("resize", "matmul", "the head's resizes; unaligned is lossy", list(RESIZES)),
        Param("uv_embedding", "separable", "the head's; drop is lossy", list(UV_EMBEDDINGS)),
        depth.PHOTOS,
    ],
    programs=programs,
    rewrites=chosen_rewrites,
    samples=depth.sample_photos,
    backends=[Target("litert-gpu", precisions=["fp16", "fp32"], profiles=["conservative"])],
    notes={
        "preprocessing": "RGB, bilinear resize with no padding, ImageNet normalisation",
        "postprocessing": "none; the result is relative depth",
        "differences from upstream": "one view and no camera; no confidence, rays or camera pose",
    },
    recorded=[{"size": 252, "standin": True}],
)
