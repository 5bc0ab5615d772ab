"""Small networks, and recipes around them."""

import numpy as np
import torch
from torch import nn

from pytest_edgeconform import backends
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.cache import Cache
from pytest_edgeconform.recipes.recipe import Program, Recipe, Target
from pytest_edgeconform.recipes.steps import Workplace
from pytest_edgeconform.recipes.variant import Variant

SHAPE = "float32[1,3,8,8]"


def image(seed, scale=1):
    return scale * np.random.default_rng(seed).uniform(-1, 1, (1, 3, 8, 8)).astype(np.float32)


class Net(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3, padding=1)
        self.middle = middle or nn.ReLU()
        self.last = nn.Conv2d(8, 3, 1)

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


class Unsupported(nn.Module):
    """One op that ExecuTorch cannot translate, and one that Qualcomm's validator refuses."""

    def forward(self, x):
        x = torch.erf(x).reshape(2, 2, 2, 2, 2, 2, 8)
        return (x * x).reshape(1, 8, 8, 8)


def build(cache, backend="qnn", *, load=Net, calibration=None, policy=None, **settings):
    recipe = Recipe(
        name="net",
        load=lambda: load(),
        programs=[Program("net", {"x": SHAPE}, {"y": SHAPE})],
        samples={"unseen": image(100)},
        calibration=calibration or [image(seed) for seed in range(8)],
        backends=[Target(backend, settings, policy=policy or {})],
    )
    return Build(Variant(recipe, backends.get(backend)), Workplace(Cache(cache)))
