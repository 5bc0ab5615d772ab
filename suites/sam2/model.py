"""Upstream's SAM 2 at another size, the two parts that ship, and upstream's way through them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import Sam2Config, Sam2Model

from pytest_edgeconform import from_pretrained
from pytest_edgeconform.fuzz import Prompt


def load(snapshot: Path, size: int) -> torch.nn.Module:
    config = Sam2Config.from_pretrained(snapshot)
    config.image_size = config.prompt_encoder_config.image_size = size
    config.vision_config.backbone_config.image_size = [size, size]
    config.vision_config.backbone_feature_sizes = [[size // s, size // s] for s in (4, 8, 16)]
    return from_pretrained(Sam2Model, snapshot, config=config)


class Encoder(torch.nn.Module):
    def __init__(self, model: Any, no_memory_embedding: str) -> None:
        super().__init__()
        self.vision_encoder = model.vision_encoder
        self.adds = no_memory_embedding == "add"
        self.no_memory = torch.nn.Buffer(model.no_memory_embedding.reshape(1, -1, 1, 1).clone())

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        hr0, hr1, embeddings = self.vision_encoder(pixels).fpn_hidden_states
        return embeddings + self.no_memory if self.adds else embeddings, hr0, hr1


class Decoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.mask_decoder = model.mask_decoder

    def forward(
        self,
        image_embeddings: Tensor,
        image_pe: Tensor,
        sparse: Tensor,
        dense: Tensor,
        hr0: Tensor,
        hr1: Tensor,
    ) -> tuple[Tensor, ...]:
        decoder = self.mask_decoder
        details = [decoder.conv_s0(hr0), decoder.conv_s1(hr1)]
        masks, iou, _, score = decoder(image_embeddings, image_pe, sparse, dense, True, details)
        return masks.flatten(0, 1), iou, score


def upstream_encode(model: Any, inputs: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
    """Upstream's embedding, and the two levels as they enter its ``conv_s0`` and ``conv_s1``."""
    levels: list[Tensor] = []
    decoder = model.mask_decoder
    with (
        decoder.conv_s0.register_forward_pre_hook(lambda _, args: levels.append(args[0])),
        decoder.conv_s1.register_forward_pre_hook(lambda _, args: levels.append(args[0])),
    ):
        return model.get_image_embeddings(inputs["pixels"])[-1], *levels


def upstream_prompt(prompt: Prompt, size: int) -> dict[str, Tensor]:
    """A prompt as upstream takes it: in the order given, with no padding."""
    scale = torch.tensor([size / prompt.width, size / prompt.height], dtype=torch.float64)
    given = {}
    if prompt.points:
        points = torch.tensor([[[point[:2] for point in prompt.points]]], dtype=torch.float64)
        given["input_points"] = (points * scale).float()
        given["input_labels"] = torch.tensor([[[int(point.positive) for point in prompt.points]]])
    if prompt.box:
        box = torch.tensor([[prompt.box]], dtype=torch.float64)
        given["input_boxes"] = (box * scale.repeat(2)).float()
    return given


def upstream_decoder(
    model: Any, inputs: Mapping[str, Tensor], size: int
) -> Callable[[Prompt], tuple[Tensor, ...]]:
    """Upstream's decode of prompts on one image. It reads neither the tables nor ``sparse``."""
    decoder = model.mask_decoder
    levels = [decoder.conv_s0(inputs["hr0"]), decoder.conv_s1(inputs["hr1"])]

    def decode(prompt: Prompt) -> tuple[Tensor, ...]:
        embeddings = [*levels, inputs["image_embeddings"]]
        found = model(image_embeddings=embeddings, **upstream_prompt(prompt, size))
        return found.pred_masks[:, 0], found.iou_scores, found.object_score_logits

    return decode


def upstream_decode(
    model: Any, inputs: Mapping[str, Tensor], sample: Any, size: int
) -> tuple[Tensor, ...]:
    return upstream_decoder(model, inputs, size)(sample.prompt)


def tables(model: Any) -> dict[str, Tensor]:
    encoder = model.prompt_encoder
    kinds = ("point_embed_bg", "point_embed_fg", "box_tl", "box_br")
    no_mask = encoder.no_mask_embed.weight.reshape(1, -1, 1, 1)
    found = {
        "gaussian": model.shared_image_embedding.positional_embedding,
        **dict(zip(kinds, encoder.point_embed.weight, strict=True)),
        "not_a_point": encoder.not_a_point_embed.weight[0],
        "img_pos": model.get_image_wide_positional_embeddings(),
        "dense": no_mask.expand(1, -1, *encoder.image_embedding_size),
    }
    return {f"prompt_{name}.bin": table.detach() for name, table in found.items()}
