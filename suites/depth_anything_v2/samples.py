"""The inputs: photos or noise, resized by us or by transformers' image processor."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from pytest_edgeconform import Photo, Size, photo_folder
from pytest_edgeconform import photos as shipped_photos
from pytest_edgeconform.recipes import depth
from pytest_edgeconform.sources.photos import IMAGENET_MEAN, IMAGENET_STD

from .model import PATCH

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: A photo, or the seed of a random input.
type Sample = Photo | int

CALIBRATION_LIMIT = 100


def scored(photos: str | None, quick: bool) -> Mapping[str, Sample]:
    return {"random": 0} if quick else depth.sample_photos(photos)


def calibrating(calibration: str | None, quick: bool) -> list[Sample]:
    if quick:
        return [1]
    if not calibration:
        others = shipped_photos("astronaut", "rocket").values()
        return [crop for photo in others for crop in photo.crops()]
    # From all over the folder: the first files of a data set are often of one class.
    found = list(photo_folder(calibration).values())
    count = min(len(found), CALIBRATION_LIMIT)
    return [found[place * len(found) // count] for place in range(count)]


def input_size(size: Size, preprocess: str, first: Sample) -> Size:
    """A file has one size. The processor keeps the aspect ratio, so the first photo decides it."""
    if preprocess == "resize" or not isinstance(first, Photo):
        return size
    return Size(*_processed(first.image(), size, None).shape[2:])


def pixels(sample: Sample, size: Size, preprocess: str, snapshot: Path | None) -> Array:
    """``snapshot`` holds the processor's own settings, if there are real weights."""
    if not isinstance(sample, Photo):
        return np.random.default_rng(sample).standard_normal((1, 3, *size), np.float32)
    if preprocess == "resize":
        return sample.pixels(size)
    whole = _processed(sample.image(), size, snapshot)
    if whole.shape[2:] == size:
        return whole
    cropped = ImageOps.fit(sample.image(), size[::-1], Image.Resampling.BICUBIC)
    return _processed(cropped, size, snapshot)


def source_image(inputs: Array) -> Image.Image:
    """What the model was given, without its normalisation."""
    rgb = inputs[0].transpose(1, 2, 0) * IMAGENET_STD + IMAGENET_MEAN
    return Image.fromarray((rgb.clip(0, 1) * 255).round().astype(np.uint8))


def _processed(image: Image.Image, size: Size, snapshot: Path | None) -> Array:
    from transformers import DPTImageProcessorPil

    if snapshot:
        processor = DPTImageProcessorPil.from_pretrained(snapshot)
    else:
        processor = DPTImageProcessorPil(
            keep_aspect_ratio=True,
            ensure_multiple_of=PATCH,
            image_mean=IMAGENET_MEAN,
            image_std=IMAGENET_STD,
        )
    return np.asarray(processor(image, size=size._asdict(), return_tensors="np")["pixel_values"])
