"""A transformers classifier, fed by its own image processor: a keyword in, a ModelOutput out."""

from pathlib import Path

from hub_pins import VIT
from transformers import AutoImageProcessor, ViTForImageClassification

import pytest_edgeconform as edge
from pytest_edgeconform.rewrites import explicit_attention, fold_constants, fp16_safe_norm

# In fp16, the squares in its later LayerNorms overflow.
extra = {"litert-gpu": [fp16_safe_norm]}

program = edge.Program(
    "classifier",
    inputs={"pixel_values": "float32[1,3,224,224]"},
    outputs={"logits": "float32[1,1000]"},
    feed=lambda photo, snapshot: AutoImageProcessor.from_pretrained(snapshot)(
        photo.image(), return_tensors="np"
    ),
    tolerances=[edge.Tolerance("top1", 1)],
)
recipe = edge.Recipe(
    name="vit",
    pin=VIT,
    load=lambda folder: edge.from_pretrained(ViTForImageClassification, folder),
    rewrites=lambda backend: [explicit_attention, *extra.get(backend, []), fold_constants],
    programs=[program],
    samples=edge.photos("chelsea"),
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


class TestViT(edge.ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
