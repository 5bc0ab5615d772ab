"""A backbone at a size that it was not trained at, with two outputs and a metric on one."""

from pathlib import Path

from hub_pins import DINOV2
from transformers import Dinov2Model

import pytest_edgeconform as edge
from pytest_edgeconform import rewrites

both = edge.Target("litert-gpu", precisions=["fp16", "fp32"])
common = [rewrites.explicit_attention, rewrites.fold_layer_scale, rewrites.fold_constants]
# Without these, running sums in fp16 leave an error of 5e-2.
for_fp16 = [rewrites.centre_attention, rewrites.convolve_differences, rewrites.split_sums_finely]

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
    rewrites=lambda backend: common + (for_fp16 if backend == "litert-gpu" else []),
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
)


class TestDinov2(edge.ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
