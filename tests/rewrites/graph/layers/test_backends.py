"""The planned rewrites make a model of awkward layers pass, through the real converters."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from pytest_edgeconform import Program, Recipe, backends, rewrites
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import shipped
from pytest_edgeconform.recipes.variant import Variant
from tests.rewrites.graph.layers.helpers import planned
from tests.rewrites.helpers import Net, noise, randomised


def awkward(net, x):
    x = net.norm(net.up(functional.pad(x, (1, 1, 1, 1), "replicate")))
    x = functional.interpolate(functional.adaptive_avg_pool2d(x, 5), size=6, mode="bicubic")
    windows = x.roll(1, 2).reshape(2, 4, 2, 3, 2, 3).permute(0, 2, 4, 1, 3, 5).softmax(3)
    lines = net.line(functional.softplus(windows).reshape(8, 4, 9)).unfold(2, 3, 2)
    rows = functional.normalize(lines.var(1).flatten(1), dim=-1)
    return (rows @ rows[:3].t() - rows.mean())[:, None].repeat(1, 2, 1)


@pytest.mark.parametrize(
    ("backend", "converter"), [("webgpu", "executorch"), ("litert-gpu", "litert_converter")]
)
def test_the_plan_is_enough(backend, converter):
    pytest.importorskip(converter)
    parts = {
        "up": nn.ConvTranspose2d(4, 4, 3, 2, 1, 1),
        "norm": nn.GroupNorm(2, 4, affine=False),
        "line": nn.Conv1d(4, 4, 3, groups=2),
    }
    model, x = randomised(Net(awkward, **parts)), noise(2, 4, 3, 4)
    with torch.no_grad():
        chosen = [getattr(rewrites, name) for name in planned(backend, model, x)]
    recipe = Recipe("net", lambda: model, [Program("net")], [backend], {"x": x}, rewrites=chosen)
    with Build(Variant(recipe, backends.get(backend))) as build:
        artifact = build.runs.artifact("net")
        assert artifact.check_coverage().findings == []
        assert artifact.check_rules(static=True).findings == []
        if backend == "webgpu":
            assert shipped.shipped(build, "net", "x", "fp32").findings == []
