"""A small 12-block ViT to plant faults in, and its files."""

import warnings

import torch
from torch import nn

from pytest_edgeconform import backends
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.conformance.judge import compare_once
from pytest_edgeconform.diagnosis.explain import explain
from pytest_edgeconform.formats.reader import read

WIDTH = 16
PIXELS = torch.randn(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class LayerScale(nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma = nn.Parameter(torch.rand(WIDTH) + 0.25)

    def forward(self, x):
        return x * self.gamma


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.proj = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x):
        return self.proj((self.q(x) @ self.k(x).transpose(1, 2) / 4).softmax(-1) @ self.v(x))


class Block(nn.Module):
    def __init__(self, scaled):
        super().__init__()
        self.norm1, self.attn, self.norm2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
        self.ls = LayerScale() if scaled else nn.Identity()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH))
        self.cap = None

    def forward(self, x):
        x = x + self.ls(self.attn(self.norm1(x)))
        return x + self.mlp(self.norm2(x if self.cap is None else x.clamp(max=self.cap)))


class ViT(nn.Module):
    def __init__(self, scaled):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 2, 2)
        self.blocks = nn.Sequential(*(Block(index in scaled) for index in range(12)))

    def forward(self, pixels):
        return self.blocks(self.patches(pixels).flatten(2).transpose(1, 2))


def vit(scaled=()):
    """The same weights on every call. The blocks in ``scaled`` have a LayerScale."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return ViT(scaled).eval().requires_grad_(False)


def lowered(module, folder, backend, example=PIXELS, **given):
    backend = backends.get(backend)
    settings, path = backend.settings(given), folder / f"net.{backend.format}"
    program = torch.export.export(module, (example,))
    job = Job(program, module, ("pixels",), ("tokens",), ({},), {}, settings, (), path)
    with warnings.catch_warnings(action="ignore"):
        lowerer = backend.load_lowerer()
        lowerer.preload(settings)
        origins = lowerer.lower(job)
    model = read(path)
    for node in model.nodes():
        node.origin = origins.get(node.id, node.origin)
    return Artifact(model, backend, settings, backend.policy)


def causes_of(artifact, inputs, expected):
    """The causes of a mismatch, by rule, and what was obtained. There must be a mismatch."""
    result, obtained = compare_once(artifact, inputs, expected)
    assert [finding.kind for finding in result.findings] == ["mismatch"], result.describe()
    causes = explain(artifact, inputs, obtained, expected, artifact.graph().name)
    assert {cause.kind for cause in causes} == {"cause"}
    return {cause.rule: cause for cause in reversed(causes)}, obtained
