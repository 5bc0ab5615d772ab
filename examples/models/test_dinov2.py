"""A backbone at a size that it was not trained at, with two outputs and a metric on one."""

from pathlib import Path

from transformers import Dinov2Model

from pytest_edgeconform import (
    ConformanceSuite,
    Pin,
    Program,
    Recipe,
    Tolerance,
    from_pretrained,
    photos,
)
from pytest_edgeconform.rewrites import explicit_attention, fold_constants, fold_layer_scale

recipe = Recipe(
    name="dinov2",
    pin=Pin(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        {
            "config.json": None,
            "model.safetensors": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        },
    ),
    load=lambda folder: from_pretrained(Dinov2Model, folder),
    rewrites=[explicit_attention, fold_layer_scale, fold_constants],
    programs=[
        Program(
            "backbone",
            inputs={"pixel_values": "float32[1,3,112,168]"},
            outputs={"last_hidden_state": "float32[1,97,384]", "pooler_output": "float32[1,384]"},
            feed=lambda photo: photo.pixels((112, 168)),
            tolerances=[Tolerance("cosine", 0.999, outputs=["pooler_output"])],
        )
    ],
    samples=photos("coffee"),
    backends=["webgpu", "xnnpack", "litert-gpu", "litert-cpu", "onnx", "onnx-webgpu"],
)


class TestDinov2(ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
