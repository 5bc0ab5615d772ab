"""A backbone at a size that it was not trained at, with two outputs and a metric on one."""

from pathlib import Path

from hub_pins import DINOV2
from transformers import Dinov2Model

import pytest_edgeconform as edge
from pytest_edgeconform.rewrites import explicit_attention, fold_constants, fold_layer_scale

both = edge.Target("litert-gpu", precisions=["fp16", "fp32"])
cause = "fp16 rounding: no value overflows, and the same file passes in fp32"

program = edge.Program(
    "backbone",
    inputs={"pixel_values": "float32[1,3,112,168]"},
    outputs={"last_hidden_state": "float32[1,97,384]", "pooler_output": "float32[1,384]"},
    feed=lambda photo: photo.pixels((112, 168)),
    tolerances=[edge.Tolerance("cosine", 0.999, outputs=["pooler_output"])],
)
recipe = edge.Recipe(
    name="dinov2",
    pin=DINOV2,
    load=lambda folder: edge.from_pretrained(Dinov2Model, folder),
    rewrites=[explicit_attention, fold_layer_scale, fold_constants],
    programs=[program],
    samples=edge.photos("coffee"),
    backends=[
        "webgpu",
        "xnnpack",
        both,
        "litert-cpu",
        "onnx",
        "onnx-webgpu",
        "onnx-web",
        "litert-web",
    ],
    known_failures=[
        edge.KnownFailure(
            "litert-gpu", ["shipped"], "is in range", cause, precision="fp16", max_error=0.08
        )
    ],
)


class TestDinov2(edge.ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
