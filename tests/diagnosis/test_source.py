"""A file that somebody else exported, against the module that it should have come from."""

from contextlib import closing

import pytest
import torch
from torch import nn

from pytest_edgeconform.backends import plain
from pytest_edgeconform.checks.distance import error
from pytest_edgeconform.conformance.ranges import audit
from pytest_edgeconform.diagnosis.explain import explain, source_of
from pytest_edgeconform.diagnosis.modules import export_divergence, file_divergence
from tests.diagnosis.vit import PIXELS, lowered, vit

EXPORTS = {
    "dynamo": ("onnx", {}),
    "legacy": ("onnx", {"opset": 14}),
    **{name: (name, {}) for name in ("litert-cpu", "webgpu", "portable", "xnnpack")},
}


def transformer():
    """Its norms have weights and its activation is a ReLU, so that converters fold and fuse."""
    model, random = vit(), torch.Generator().manual_seed(0)
    del model.blocks[2:]
    for block in model.blocks:
        block.mlp[1] = nn.ReLU()
        for norm in (block.norm1, block.norm2):
            norm.weight.uniform_(0.5, 1.5, generator=random)
            norm.bias.normal_(0, 0.1, generator=random)
    return model


@pytest.fixture(scope="module", params=EXPORTS)
def artifact(request, tmp_path_factory):
    backend, settings = EXPORTS[request.param]
    folder = tmp_path_factory.mktemp(request.param)
    with closing(lowered(transformer(), folder, backend, **settings)) as opened:
        yield opened


def blamed(artifact, module, example=PIXELS):
    inputs, method = [example.numpy()], artifact.graph().name
    obtained, expected = {"y": artifact.run(inputs)[0]}, {"y": module(example).numpy()}
    source = source_of(module, artifact.model, inputs, method)
    causes = explain(artifact, inputs, obtained, expected, method, source)
    return {cause.rule: cause.where for cause in causes}


FAULTS = {
    "norm1": lambda block: setattr(block.norm1, "eps", 1e-3),
    "norm2": lambda block: setattr(block.norm2, "eps", 1e-2),
    "attn.v": lambda block: block.attn.v.weight.mul_(1.05),
    "mlp.0": lambda block: block.mlp[0].weight[:2].copy_(block.mlp[0].weight[[1, 0]]),
    "mlp.1": lambda block: block.mlp.__setitem__(1, nn.LeakyReLU(0.1)),
}


@pytest.mark.parametrize("path", FAULTS)
def test_the_module_that_differs_is_named(artifact, path):
    module = transformer()
    FAULTS[path](module.blocks[1])
    causes = blamed(artifact, module)
    assert causes == {"cause.conversion": (), "cause.first-module": (f"blocks.1.{path}",)}


def test_no_module_is_named_for_a_faithful_file(artifact):
    method = artifact.graph().name
    assert file_divergence(artifact.model, [PIXELS.numpy()], method, transformer(), {}) == []


def test_the_module_that_changes_the_shape_is_named(tmp_path):
    def pooled(size):
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 5, 1), nn.Tanh(), nn.AvgPool2d(size), nn.Sigmoid()
        return nn.Sequential(*layers).requires_grad_(False)

    with closing(lowered(pooled(2), tmp_path, "onnx", opset=17)) as file:
        causes = blamed(file, pooled(4))
    assert causes == {"cause.shape": (), "cause.conversion": (), "cause.first-module": ("2",)}


class MaskedLogits(nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.norm = nn.LayerNorm(8, eps).requires_grad_(False)

    def forward(self, x):
        return self.norm(x).masked_fill(torch.arange(8) == 3, -1e9)


def test_a_masked_logit_does_not_hide_the_module(tmp_path):
    with closing(lowered(MaskedLogits(1e-2).eval(), tmp_path, "onnx", opset=17)) as file:
        assert blamed(file, MaskedLogits(1e-5))["cause.first-module"] == ("norm",)


class Branching(nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.norm, self.other = nn.LayerNorm(8, eps).requires_grad_(False), nn.Tanh()

    def forward(self, x):
        return torch.cond(x.abs().sum() > 0, lambda x: self.norm(x), lambda x: self.other(x), [x])


@pytest.mark.parametrize("backend", ["onnx", "portable"])
def test_a_module_inside_a_branch_is_named(tmp_path, backend):
    with closing(lowered(Branching(1e-2).eval(), tmp_path, backend)) as file:
        assert blamed(file, Branching(1e-5))["cause.first-module"] == ("norm",)


def test_an_exported_graph_is_followed_into_a_branch():
    program = torch.export.export(Branching(1e-2), (PIXELS,))
    (cause,) = export_divergence(program, [PIXELS.numpy()], Branching(1e-5), {})
    assert cause.where == ("norm",)


class EveryXnnpackKind(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=(1, 2), dilation=(1, 2)),
            nn.ReLU6(),
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(8, 8, 3, padding=1, groups=8),
            nn.PReLU(8),
            nn.ConvTranspose2d(8, 6, 3, 2, 1, groups=2),
            nn.Hardswish(),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.LeakyReLU(0.2),
            nn.ConstantPad2d((1, 0, 2, 1), 0.5),
            nn.ELU(),
        )
        self.weight = nn.Parameter(torch.randn(8, 5))

    def forward(self, x):
        x = self.images(x)
        x = torch.cat([x[:, 1:4], x.abs().sqrt().neg() + x.mean((-1, -2), keepdim=True)], 1)
        x = nn.functional.gelu(x.reshape(-1, 8) @ self.weight, approximate="tanh")
        return (x.softmax(-1) ** 2).clamp(0.01, 0.1)


def test_the_cpu_evaluates_an_xnnpack_payload_as_xnnpack_does(tmp_path):
    torch.manual_seed(0)
    module, inputs = EveryXnnpackKind().eval().requires_grad_(False), [PIXELS.numpy()]
    with closing(lowered(module, tmp_path, "xnnpack")) as file:
        ours = plain.open_cpu(file.model).run(inputs, "forward")
        assert error(ours[0], file.run(inputs)[0]) < 1e-5
    assert audit(file.model, inputs, "forward").findings == []
    assert audit(file.model, [1e6 * inputs[0]], "forward").findings
