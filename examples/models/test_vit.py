"""A transformers classifier, fed by its own image processor: a keyword in, a ModelOutput out."""

from pathlib import Path

from transformers import AutoImageProcessor, ViTForImageClassification

from pytest_edgeconform import (
    ConformanceSuite,
    Pin,
    Program,
    Recipe,
    Tolerance,
    from_pretrained,
    photos,
)
from pytest_edgeconform.rewrites import explicit_attention, fold_constants

recipe = Recipe(
    name="vit",
    pin=Pin(
        "google/vit-base-patch16-224",
        "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
        {
            "config.json": None,
            "preprocessor_config.json": None,
            "model.safetensors": "1cea07110a4a47edc51420b2dda6f3b8b58e7256e8f44b4ea6aa9696162ccb5d",
        },
    ),
    load=lambda folder: from_pretrained(ViTForImageClassification, folder),
    rewrites=[explicit_attention, fold_constants],
    programs=[
        Program(
            "classifier",
            inputs={"pixel_values": "float32[1,3,224,224]"},
            outputs={"logits": "float32[1,1000]"},
            feed=lambda photo, snapshot: AutoImageProcessor.from_pretrained(snapshot)(
                photo.image(), return_tensors="np"
            ),
            tolerances=[Tolerance("top1", 1)],
        )
    ],
    samples=photos("chelsea"),
    backends=["webgpu", "xnnpack", "litert-gpu", "litert-cpu", "onnx", "onnx-webgpu"],
)


class TestViT(ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
