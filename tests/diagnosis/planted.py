"""Recipes of the ViT with one fault in one block, and a way to run their suites."""

import torch
from torch import nn

from pytest_edgeconform import Program, Recipe, rewrite
from tests.diagnosis.vit import PIXELS, WIDTH, vit

ONNX = "Target('onnx', {'opset': 17})"
SUITE = """
from pathlib import Path
from pytest_edgeconform import ConformanceSuite, Target, Tolerance
from pytest_edgeconform.rewrites import *
from tests.diagnosis.planted import *

class TestViT(ConformanceSuite):
    recipe = planted({})
"""


def run(pytester, arguments, *options):
    """Run the suite of ``planted(arguments)``."""
    pytester.makepyfile(test_vit=SUITE.format(arguments))
    return pytester.runpytest("-W", "ignore", "--edge-no-search", *options)


def planted(backend, plant=None, *, depth=12, program=(), **fields):
    """``plant`` edits upstream's block 7, or block 1 of a shorter model."""

    def load():
        model = vit(scaled=[7] if plant is layer_scale else ())
        del model.blocks[depth:]
        if plant:
            plant(model.blocks[7 if depth == 12 else 1])
        return model

    io = {"pixels": "float32[1,3,8,8]"}, {"tokens": f"float32[1,16,{WIDTH}]"}
    fields = {"samples": {"noise": PIXELS}, "recorded": (), **fields}
    return Recipe("vit", load, [Program("net", *io, **dict(program))], [backend], **fields)


def layer_scale(block):
    assert not isinstance(block.ls, nn.Identity)


def no_bias(block):
    block.norm1.bias = None
    block.norm1.weight *= 2


def tanh(block):
    block.mlp[1] = nn.Tanh()


def outlier(block):
    block.mlp[0].bias[0] = -300  # It stretches the range, and the GELU then drops it.


def large_values(block):
    block.attn.proj.weight *= 4000


class RunningSum(nn.Module):
    def forward(self, x):
        return x.cumsum(-1)


def running_sum(block):
    block.mlp[1] = RunningSum()


class OtherWhenExported(nn.Module):
    def forward(self, x):
        return x.tanh() if torch.compiler.is_exporting() else x.relu()


def other_when_exported(block):
    block.mlp[1] = OtherWhenExported()


@rewrite("it is not exact, though it says so")
def tanh_gelu(model):
    model.blocks[7].mlp[1] = nn.GELU("tanh")
    model.blocks[7].mlp[2].weight *= 1.01
    return 1


@rewrite("nothing needs it")
def idle(model):
    model.blocks[0].ls = nn.Sequential()
    return 1


class Port(nn.Module):
    """It scales the input of the second block, as upstream does not."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixels):
        x = self.model.patches(pixels).flatten(2).transpose(1, 2)
        return self.model.blocks[1](1.5 * self.model.blocks[0](x))


PORTED = {"module": Port, "reference": lambda model, inputs: model(**inputs)}


def mistranslate(monkeypatch, lowerer):
    """Make a converter write a sigmoid for each tanh."""
    lower, aten = lowerer.lower, torch.ops.aten

    def faulty(job):
        for node in job.program.graph.find_nodes(op="call_function", target=aten.tanh.default):
            node.target = aten.sigmoid.default
        job.program.graph_module.recompile()
        return lower(job)

    monkeypatch.setattr(lowerer, "lower", faulty)
