"""A timm classifier: one input, one output, top-5 agreement and stored goldens."""

from pathlib import Path

import timm

from pytest_edgeconform import (
    ConformanceSuite,
    Pin,
    Program,
    Recipe,
    Tolerance,
    load_weights,
    photos,
)

recipe = Recipe(
    name="resnet18",
    pin=Pin(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        {"model.safetensors": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"},
    ),
    load=lambda folder: load_weights(timm.create_model("resnet18"), folder / "model.safetensors"),
    programs=[
        Program(
            "classifier",
            inputs={"pixels": "float32[1,3,224,224]"},
            outputs={"logits": "float32[1,1000]"},
            feed=lambda photo: photo.pixels(224),
            tolerances=[Tolerance("top5", 1)],
            goldens=True,
        )
    ],
    samples=photos(),
    backends=["webgpu", "xnnpack", "litert-gpu", "litert-cpu", "onnx", "onnx-webgpu"],
)


class TestResNet18(ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
