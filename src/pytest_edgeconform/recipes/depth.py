"""What recipes for depth models share: stand-in weights, metrics, samples and pictures."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.params import Param
from pytest_edgeconform.sources import photos as photo_files
from pytest_edgeconform.sources.pins import Pin

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Conv2d, Module

    from pytest_edgeconform.formats.graph import Array

#: The backbone of every stand-in. A seeded backbone would hide errors that trained weights show.
DINOV2_SMALL = Pin(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    {
        "config.json": "1809f83e3bdb1609a501a610ad4a742f4fd8ae44d72ca4aa0df52d1f2ac8628d",
        "model.safetensors": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    },
    licence="apache-2.0",
)

#: Reported for every comparison of depth maps, and not gated.
DEPTH_METRICS = tuple(
    map(
        Tolerance,
        ("correlation", "mean_rel", "abs_rel", "abs_rel_aligned", "delta1", "delta1_aligned"),
    )
)

PHOTOS = Param("photos", None, "a folder of photos, in place of the shipped ones", local=True)

#: The largest share of a live depth map's pixels that may have one value.
_ALIVE = 0.5


def sample_photos(photos: str | Path | None) -> dict[str, photo_files.Photo]:
    """The samples of a recipe that has the parameter ``PHOTOS``."""
    return photo_files.photo_folder(photos) if photos else photo_files.photos()


def golden_photos(photos: str | Path | None) -> list[str]:
    """The samples that have a stored golden; a user's own photos have none."""
    return [] if photos else list(photo_files.photos())


def seed_head(*parts: Module, last: Conv2d, gain: float = 1.0) -> None:
    """Give a neck and a head weights with which depth varies; torch's own give almost all zeros.

    ``last`` is the final convolution. Its weights are made non-negative and scaled by ``gain``.
    """
    import torch

    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for layer in (layer for part in parts for layer in part.modules()):
            if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d | torch.nn.Linear):
                torch.nn.init.kaiming_normal_(layer.weight, generator=generator)
                if layer.bias is not None:
                    layer.bias.uniform_(0, 0.1, generator=generator)
        last.weight.abs_().mul_(gain)


def alive(depth: Tensor) -> Tensor:
    """``depth``, unless most of it is one value, which would let a comparison pass too easily."""
    values, counts = depth.unique(return_counts=True)
    share = int(counts.max()) / depth.numel()
    if share > _ALIVE:
        raise EdgeError(
            f"the depth map is {float(values[counts.argmax()]):g} in {share:.0%} of its pixels, "
            "so a match with it would prove little"
        )
    return depth


def depth_image(depth: Array, like: Array | None = None) -> Image.Image:
    """A map in grey, black at the least value of ``like`` (default: its own), white at the most."""
    bounds = depth if like is None else like
    finite = bounds[np.isfinite(bounds)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    shade = np.nan_to_num((depth.reshape(depth.shape[-2:]) - low) / (high - low or 1)).clip(0, 1)
    return Image.fromarray((shade * 255).round().astype(np.uint8))
