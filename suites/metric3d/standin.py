"""A substitute for Metric3D's architecture, with its entry point, its contract and its resize."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from pytest_edgeconform.recipes.depth import seed_head
from pytest_edgeconform.sources.weights import from_pretrained

BLOCKS = 2
DESCRIPTION = (
    f"not Metric3D's architecture, but the first {BLOCKS} blocks of DINOv2-small and a seeded head"
)


class Encoder(nn.Module):
    def __init__(self, dinov2: Any) -> None:
        super().__init__()
        self.embeddings, self.norm = dinov2.embeddings, dinov2.layernorm
        self.blocks = nn.Sequential(*dinov2.encoder.layer[:BLOCKS])

    def forward(self, image: Tensor) -> Tensor:
        patches: Tensor = self.norm(self.blocks(self.embeddings(image)))[:, 1:]
        grid = [side // self.embeddings.patch_size for side in image.shape[2:]]
        return patches.transpose(1, 2).reshape(1, -1, *grid)


class StandInNet(nn.Module):
    def __init__(self, dinov2: Any) -> None:
        super().__init__()
        last = nn.Conv2d(32, 1, 3, padding=1)
        decoder = nn.Sequential(nn.Conv2d(dinov2.config.hidden_size, 32, 1), nn.ReLU(), last)
        seed_head(decoder, last=last)
        self.depth_model = nn.ModuleDict({"encoder": Encoder(dinov2), "decoder": decoder})

    def inference(self, data: dict[str, Tensor]) -> tuple[Tensor]:
        coarse = self.depth_model["decoder"](self.depth_model["encoder"](data["input"]))
        return (functional.interpolate(coarse, data["input"].shape[2:], mode="bilinear"),)


def load(snapshot: Path) -> nn.Module:
    from transformers import Dinov2Model

    # Opset 11 has no form of torch's fused attention.
    return StandInNet(from_pretrained(Dinov2Model, snapshot, attn_implementation="eager"))
