"""A small image codec, standing for a model of your own. Run this file to train it again."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

from pytest_edgeconform import photos

CHECKPOINT = Path(__file__).parent / "data" / "patch_codec.safetensors"


def patches(photo, size):
    """A photo's patches of 4 by 4 pixels, one in each row, with values from 0 to 1."""
    pixels = torch.from_numpy(photo.pixels(size, normalise=False)) / 255
    return nn.functional.unfold(pixels, 4, stride=4)[0].T


class Encoder(nn.Sequential):
    def forward(self, patches):
        mean = patches.mean(-1, keepdim=True)
        return super().forward(patches - mean), mean


class Decoder(nn.Sequential):
    def forward(self, code, mean):
        return {"restored": super().forward(code) + mean}


class PatchCodec(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder(nn.Linear(48, 64), nn.GELU(), nn.Linear(64, 8), nn.Tanh())
        self.decoder = Decoder(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 48))

    def forward(self, patches):
        return self.decoder(*self.encoder(patches))


if __name__ == "__main__":
    torch.manual_seed(0)
    data = torch.cat([patches(photo, 256) for photo in photos("astronaut", "rocket").values()])
    codec = PatchCodec()
    optimiser = torch.optim.Adam(codec.parameters(), 3e-3)
    for batch in data[torch.randint(len(data), (1000, 128))]:
        optimiser.zero_grad()
        nn.functional.mse_loss(codec(batch)["restored"], batch).backward()
        optimiser.step()
    save_file(codec.state_dict(), CHECKPOINT)
