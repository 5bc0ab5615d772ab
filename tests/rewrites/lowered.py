"""Takes a model through a recipe to the WebGPU checks."""

import torch

from pytest_edgeconform import Program, Recipe, backends
from pytest_edgeconform.checks.compare import describe
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import shipped
from pytest_edgeconform.recipes.variant import Variant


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
