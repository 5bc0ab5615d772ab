"""A timm classifier: one input, one output, top-5 agreement and stored goldens."""

from pathlib import Path

import timm
from hub_pins import RESNET18

import pytest_edgeconform as edge

program = edge.Program(
    "classifier",
    inputs={"pixels": "float32[1,3,224,224]"},
    outputs={"logits": "float32[1,1000]"},
    feed=lambda photo: photo.pixels(224),
    tolerances=[edge.Tolerance("top5", 1)],
    goldens=True,
)
recipe = edge.Recipe(
    name="resnet18",
    pin=RESNET18,
    load=lambda folder: edge.load_weights(
        timm.create_model("resnet18"), folder / "model.safetensors"
    ),
    programs=[program],
    samples=edge.photos(),
    backends=[
        "webgpu",
        "xnnpack",
        "litert-gpu",
        "litert-cpu",
        "onnx",
        "onnx-webgpu",
        "onnx-web",
        "litert-web",
    ],
)


class TestResNet18(edge.ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
