"""The Metric3D recipe."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform import (
    CodePin,
    Param,
    Photo,
    Pin,
    Program,
    Recipe,
    Size,
    StandIn,
    Target,
    Tolerance,
)
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.recipes import depth
from pytest_edgeconform.recipes.recipe import PERMISSIVE
from pytest_edgeconform.report.pictures import depth_output_pictures
from pytest_edgeconform.rewrites import Rewrite, Scope, freeze, replace_calls

from . import model, standin
from .model import NETWORKS

CODE = CodePin(
    "YvanYin/Metric3D",
    "eb5b6fac0dc155e4e52f576e304fbf11655ff339",
    "13618fa2bf5c019252cb1098c78edbf46e594c35eea1584319285d5a0c59a3d1",
    paths=["hubconf.py", "mono"],
    licence="bsd-2-clause",
)


def weights(variant: str) -> Pin:
    files = {NETWORKS[variant].checkpoint: NETWORKS[variant].sha256}
    return Pin("JUGGHM/Metric3D", "80d2d1410afb4b23cd9d18c6be9144483d4b70b6", files, licence="none")


def _bilinear(scope: Scope, *args: Any, mode: str, **options: Any) -> Any:
    if mode != "bicubic":
        return NotImplemented
    options["mode"] = "bilinear"
    return functional.interpolate(*args, **options)


_WHY = "older TensorRT has no cubic Resize"
POSITION_EMBEDDINGS = {
    "bicubic": [],
    "frozen": [
        freeze(
            "depth_model.encoder*.interpolate_pos_encoding",
            name="freeze_position_embedding",
            reason=_WHY,
        )
    ],
    "bilinear": [
        replace_calls(
            "bilinear_position_embedding",
            _WHY,
            {"interpolate": _bilinear},
            within="depth_model.encoder",
            budget=[Tolerance("sqnr", 30)],
        )
    ],
}


def rewrites(variant: str, position_embedding: str, standin: bool) -> list[Rewrite]:
    if "vit" in variant:
        return [
            *([] if standin else [model.skip_nan_logging]),
            *POSITION_EMBEDDINGS[position_embedding],
        ]
    if POSITION_EMBEDDINGS[position_embedding]:
        raise UsageError(f"{variant} has no position embedding to make {position_embedding}")
    return []


def letterboxed(photo: Photo, size: Size) -> np.ndarray[Any, Any]:
    """The photo at its own aspect ratio, centred on the mean colour, as upstream prepares it."""
    colour = tuple(map(round, model.MEAN))
    image = ImageOps.pad(photo.image(), size[::-1], Image.Resampling.BILINEAR, colour)
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None]


def upstream_depth(net: Any, inputs: dict[str, Tensor]) -> Tensor:
    return depth.alive(model.Normalised(net)(inputs["image"]))


def programs(variant: str, size: Size | None, photos: str | None) -> list[Program]:
    network = NETWORKS[variant]
    size = size or network.size
    if size.height % network.stride or size.width % network.stride:
        raise UsageError(f"size={size}: {variant} needs multiples of {network.stride}")
    program = Program(
        variant,
        inputs={"image": f"float32[1,3,{size.height},{size.width}]"},
        outputs={"pred_depth": f"float32[1,1,{size.height},{size.width}]"},
        module=model.Normalised,
        feed=lambda photo: letterboxed(photo, size),
        reference=upstream_depth,
        tolerances=depth.DEPTH_METRICS,
        goldens=depth.golden_photos(photos),
        golden_step=14,
        pictures=depth_output_pictures,
    )
    return [program]


recipe = Recipe(
    name="metric3d",
    pin=weights,
    code=CODE,
    licences=[*PERMISSIVE, "none"],
    load=model.load,
    standin=StandIn(standin.DESCRIPTION, standin.load, pin=depth.DINOV2_SMALL),
    params=[
        Param("variant", "metric3d_vit_small", "upstream's hub entry", list(NETWORKS)),
        Param("size", None, "the input's size; default: the variant's", parse=Size.parse),
        Param(
            "position_embedding",
            "bicubic",
            "frozen and bilinear (lossy) have no cubic Resize",
            list(POSITION_EMBEDDINGS),
        ),
        depth.PHOTOS,
    ],
    programs=programs,
    rewrites=rewrites,
    samples=depth.sample_photos,
    backends=[Target("onnx", settings={"opset": 11}, policy={"opset": 11})],
    notes={
        "preprocessing": "RGB from 0 to 255, resized at its aspect ratio, padded with the mean",
        "postprocessing": "crop the padding; for metres, times the resized focal length over 1000",
        "differences from upstream": "normalisation is in the graph; no confidence or normals",
        "licence": "the weights state no licence, and this recipe allows that",
    },
    recorded=[{"standin": True}],
)
