"""A detector, with a limit of its own on each output: classes must agree, and boxes overlap."""

from pathlib import Path

from hub_pins import DETR
from transformers import DetrForObjectDetection

import pytest_edgeconform as edge
from pytest_edgeconform.rewrites import explicit_attention, flatten_constant_operand, fold_constants

drift = edge.Metric(
    "drift_px", lambda ours, theirs: (abs(ours - theirs) * [288, 192, 288, 192]).max()
)
both = edge.Target("litert-gpu", precisions=["fp16", "fp32"])
cause = "fp16 rounding: no value overflows, and the same file passes in fp32"
extra = {"litert-gpu": [flatten_constant_operand], "litert-web": [flatten_constant_operand]}

program = edge.Program(
    "detector",
    inputs={"pixel_values": "float32[1,3,192,288]"},
    outputs={"logits": "float32[1,100,92]", "pred_boxes": "float32[1,100,4]"},
    feed=lambda photo: photo.pixels((192, 288)),
    tolerances=[
        edge.Tolerance("top1", 1, outputs=["logits"]),
        edge.Tolerance(drift, 4, outputs=["pred_boxes"]),
    ],
)
recipe = edge.Recipe(
    name="detr",
    pin=DETR,
    load=lambda folder: edge.from_pretrained(
        DetrForObjectDetection, folder, unexpected=["*.num_batches_tracked"]
    ),
    rewrites=lambda backend: [explicit_attention, *extra.get(backend, []), fold_constants],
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
            "litert-gpu", ["shipped"], "is in range", cause, precision="fp16", max_error=0.12
        )
    ],
)


class TestDetr(edge.ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
