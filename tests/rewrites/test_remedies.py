"""Each silent fault of the WebGPU runtime that has a remedy: found without it, and gone with it."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from pytest_edgeconform import Program, Recipe, backends, rewrites
from pytest_edgeconform.checks.compare import describe
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import shipped
from pytest_edgeconform.recipes.variant import Variant
from tests.rewrites.helpers import Net, noise, randomised

INTEGERS = torch.tensor([3, -1, 2, -4], dtype=torch.int32)


def weighted(function, *shape):
    return Net(function, weight=nn.Parameter(torch.empty(shape)))


def rms_norm(net, x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * net.weight


FAULTS = {
    "layer-norm-bias": ("add_zero_bias", nn.LayerNorm(8, bias=False), noise(2, 8)),
    "layer-norm-dims": ("flatten_layer_norm", nn.LayerNorm([2, 4]), noise(3, 2, 4)),
    "resize-scale": ("resize_by_matmul", nn.Upsample(None, 1.7, "bilinear"), noise(1, 1, 5, 5)),
    "nearest-rounding": ("resize_by_matmul", nn.Upsample((82, 4)), noise(1, 1, 2, 4)),
    "integer-arithmetic": ("integers_as_floats", Net(lambda net, x: x * x + 3), INTEGERS),
    "mixed-dtypes": (
        "integers_as_floats",
        Net(lambda net, x: functional.pad(x, (1, 3), value=7)),
        INTEGERS,
    ),
    "negative-index": ("wrap_negative_indices", weighted(lambda n, x: n.weight[x], 5), INTEGERS),
    "rms-norm-weight": ("unit_rms_weight", weighted(rms_norm, 1), noise(3, 8)),
    "pow-negative-base": ("signed_pow", Net(lambda net, x: (x - 0.5) ** x), INTEGERS.float()),
    "softmax-masked-line": (
        "shift_softmax",
        nn.Softmax(-1),
        noise(2, 4) + torch.tensor([[0], [torch.finfo().min]]),
    ),
    "group-norm-cancellation": ("centre_group_norm", nn.GroupNorm(1, 2), noise(1, 2, 8, 8) + 100),
}


def faults(model, x, *applied):
    with torch.no_grad():
        program = Program("net", {"x": describe(x.numpy())}, {"y": describe(model(x).numpy())})
    recipe = Recipe("net", lambda: model, [program], ["webgpu"], {"x": x}, rewrites=applied)
    with Build(Variant(recipe, backends.get("webgpu"))) as build:
        artifact = build.runs.artifact("net")
        found = artifact.check_coverage().findings + artifact.check_rules(static=True).findings
        try:
            return found or shipped.shipped(build, "net", "x", "fp32").findings
        except Refused as refusal:
            return refusal.findings


@pytest.mark.parametrize("rule", FAULTS)
def test_the_remedy_cures_the_fault(rule):
    remedy, model, x = FAULTS[rule]
    named = {finding.rule: finding.rewrite for finding in faults(randomised(model), x)}
    assert named[f"webgpu.{rule}"] == remedy
    assert faults(model, x, getattr(rewrites, remedy)) == []
