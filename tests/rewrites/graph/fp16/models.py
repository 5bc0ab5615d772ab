"""Small models that each fail in fp16 in one way, with their inputs."""

import torch
from torch import nn
from torch.nn import functional


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def seeded(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return make().eval()


def masked(scores, mask):
    return (scores + (1 - mask) * torch.finfo(torch.float32).min).softmax(-1)


MASKED = randn(2, 2, 8, 8), torch.tensor([[1.0] * 5 + [0] * 3, [0] * 8]).reshape(2, 1, 1, 8)


def attend(queries, keys, values):
    return (queries @ keys.mT * 0.25).softmax(-1) @ values


#: Keys with a large part in common, which makes large scores that differ little.
ATTENDED = randn(1, 2, 32, 64), randn(1, 2, 32, 64, seed=1) + 60, randn(1, 2, 32, 64, seed=2)


class RootMeanSquare(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


class Stream(nn.Module):
    """Blocks that each add about ``gain`` to a residual stream."""

    def __init__(self, gain, norm=RootMeanSquare):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(norm(), nn.Linear(32, 32)) for _ in range(2))
        self.last = norm()
        for _, linear in self.blocks:
            linear.weight.data *= gain

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return self.last(x)


class Cancelling(nn.Module):
    """In ``wide``, a sum that grows large and comes back. The layers around it are harmless."""

    def __init__(self):
        super().__init__()
        self.first, self.wide, self.last = (
            nn.Linear(16, 1024),
            nn.Linear(1024, 16),
            nn.Linear(16, 8),
        )
        self.wide.weight.data = (
            torch.where(torch.arange(1024) < 512, 0.03, -0.03) + self.wide.weight.data
        )
        self.first.bias.data += 3
        self.wide.bias.data -= self.wide.weight.data @ self.first.bias.data

    def forward(self, x):
        hidden = functional.relu(self.first(x))
        return self.last(self.wide(hidden))


class Stem(nn.Module):
    """Filters that ignore brightness, and a norm that magnifies whatever they leave."""

    def __init__(self):
        super().__init__()
        self.patches, self.norm = nn.Conv2d(3, 32, 8, 8, bias=False), nn.LayerNorm(32)
        weight = self.patches.weight.data
        weight += torch.linspace(-0.03, 0.03, 8).reshape(8, 1)
        weight -= weight.mean((2, 3), keepdim=True)

    def forward(self, pixels):
        return self.norm(self.patches(pixels).flatten(2).mT)


#: A bright image with faint detail. fp16 holds each of its values.
SMOOTH = (2 + randn(1, 3, 32, 32) / 20).half().float()
