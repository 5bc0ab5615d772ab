"""What only a release or a report needs: a browser's reference data, and upstream at 1024."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers

from pytest_edgeconform import Build
from pytest_edgeconform.checks.metrics import METRICS
from pytest_edgeconform.formats.goldens import write_raw

from . import client, model
from .samples import Query

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

NATIVE_SIZE = 1024


def _queries(build: Build) -> dict[str, Query]:
    return dict(build.variant.samples(build.variant.program("decoder")))


def write_references(build: Build, folder: Path) -> None:
    """For each photo its pixels and the shipped encoder's outputs. For each prompt its tokens,
    ``sparse``, the shipped decoder's outputs and upstream's masks."""
    precision, upstream = build.variant.precisions[0], build.upstream
    for photo in build.variant.samples(build.variant.program("encoder")):
        outputs = build.runs.shipped("encoder", photo, precision)
        write_raw(folder / photo, upstream.inputs("encoder", photo), outputs)
    for name, query in _queries(build).items():
        masks = {"upstream_masks": upstream.expected("decoder", name)["masks"]}
        sparse = {"sparse": upstream.inputs("decoder", name)["sparse"]}
        write_raw(
            folder / name, sparse, {**build.runs.chained("decoder", name, precision), **masks}
        )
        tokens = client.tokens(query.prompt, build.variant.params["prompt_tokens"])
        size = {"width": query.prompt.width, "height": query.prompt.height}
        described = {**size, "tokens": [token._asdict() for token in tokens]}
        (folder / name / "tokens.json").write_text(json.dumps(described, indent=2), "utf-8")


def against_native_size(build: Build) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each prompt, how our masks stand to those of upstream's own pipeline at 1024."""
    native: Any = build.upstream.call(lambda snapshot: model.load(snapshot, NATIVE_SIZE))
    processor = transformers.Sam2ImageProcessor()
    precision, photo, embeddings = build.variant.precisions[0], None, None
    for name, query in _queries(build).items():
        with torch.no_grad():
            if query.photo is not photo:
                photo = query.photo
                pixels = processor(photo.image(), return_tensors="pt")["pixel_values"]
                embeddings = native.get_image_embeddings(pixels)
            prompt = model.upstream_prompt(query.prompt, NATIVE_SIZE)
            found = native(image_embeddings=embeddings, **prompt)
        ours, other = build.runs.chained("decoder", name, precision), _other_setting(build, name)
        masks, others, theirs = (
            _at_full_size(logits, query)
            for logits in (ours["masks"], other, found.pred_masks[:, 0].numpy())
        )
        best = int(found.iou_scores.argmax())
        overlaps = [METRICS["mask_iou"](mask, theirs[best]) for mask in masks]
        yield name, {
            "iou_same_index": overlaps[best],
            "iou_closest": max(overlaps),
            "iou_picked": overlaps[int(ours["iou_scores"].argmax())],
            "areas": (masks > 0).mean((1, 2)).tolist(),
            "upstream_areas": (theirs > 0).mean((1, 2)).tolist(),
            "iou_scores": ours["iou_scores"].ravel().tolist(),
            "upstream_iou_scores": found.iou_scores.ravel().tolist(),
            "other_no_memory_iou": METRICS["mask_iou"](others, masks),
            "other_no_memory_logits": METRICS["max_abs"](other, ours["masks"]),
        }  # fmt: skip


def _other_setting(build: Build, name: str) -> Array:
    """The shipped masks, had ``no_memory_embedding`` been set the other way."""
    precision = build.variant.precisions[0]
    inputs = {
        **build.upstream.inputs("decoder", name),
        **build.runs.shipped("encoder", name.rpartition("/")[0], precision),
    }
    no_memory = build.upstream.model().get_parameter("no_memory_embedding").detach().numpy()
    sign = np.float32(-1 if build.variant.params["no_memory_embedding"] == "add" else 1)
    inputs["image_embeddings"] = inputs["image_embeddings"] + sign * no_memory.reshape(1, -1, 1, 1)
    return build.runner("decoder")(**inputs)["masks"]


def _at_full_size(logits: Array, query: Query) -> Array:
    size = query.prompt.height, query.prompt.width
    return F.interpolate(torch.tensor(logits), size, mode="bilinear")[0].numpy()
