"""Upstream's network with its weights or a stand-in's, and the part of it that is exported."""

import importlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.recipes.code import importable
from pytest_edgeconform.recipes.depth import seed_head
from pytest_edgeconform.sources.weights import load_weights, read_checkpoint

#: Aliases of one shared LayerNorm, which the checkpoint holds under its first name only.
ALIASES = ["model.head.scratch.output_conv2_aux.[123].2.*"]

#: From the keys of transformers' DINOv2 checkpoint to those of the original, in this order.
_RENAMES = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention": "attn",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


@contextmanager
def _factory(code: Path) -> Iterator[Any]:
    """Upstream's module that reads a config and builds what it describes."""
    with importable(code):
        try:
            yield importlib.import_module("depth_anything_3.cfg")
        except ModuleNotFoundError as error:
            raise Unavailable(
                f"Depth Anything 3 needs {error.name}: pip install addict einops omegaconf"
            ) from error


def small_config(code: Path) -> Any:
    with _factory(code) as factory:
        return factory.load_config(str(code / "depth_anything_3/configs/da3-small.yaml"))


def load(snapshot: Path, code: Path) -> nn.Module:
    config = json.loads((snapshot / "config.json").read_text())["config"]
    with _factory(code) as factory:
        net: nn.Module = factory.create_object(config)
    load_weights(nn.ModuleDict({"model": net}), snapshot / "model.safetensors", missing=ALIASES)
    return net


def load_standin(snapshot: Path, code: Path) -> nn.Module:
    with _factory(code) as factory:
        net = factory.create_object(small_config(code))
    load_weights(
        net.backbone.pretrained,
        _original_layout(read_checkpoint(snapshot / "model.safetensors")),
        missing=["camera_token", "blocks.*.attn.[qk]_norm.*"],
        unexpected=["mask_token"],
    )
    # The head ends in an exponential, which would overflow at the usual gain.
    seed_head(net.head, last=net.head.scratch.output_conv2[-1], gain=0.01)
    return net  # type: ignore[no-any-return]


def _original_layout(state: dict[str, Tensor]) -> dict[str, Tensor]:
    for old, new in _RENAMES.items():
        state = {key.replace(old, new): value for key, value in state.items()}
    for key in [key for key in state if ".query." in key]:
        parts = [state.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        state[key.replace("query", "qkv")] = torch.cat(parts)
    return state


class Monocular(nn.Module):
    """The backbone with no camera given, and the head's depth."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.backbone, self.head = net.backbone, net.head

    def forward(self, image: Tensor) -> Tensor:
        features, _ = self.backbone(image[:, None], cam_token=None)
        depth: Tensor = self.head(features, *image.shape[2:], patch_start_idx=0)["depth"]
        return depth
