"""A detector, with a limit of its own on each output: classes must agree, and boxes overlap."""

from pathlib import Path

from transformers import DetrForObjectDetection

from pytest_edgeconform import (
    ConformanceSuite,
    Metric,
    Pin,
    Program,
    Recipe,
    Tolerance,
    from_pretrained,
    photos,
)
from pytest_edgeconform.rewrites import explicit_attention, fold_constants

drift = Metric("drift_px", lambda ours, theirs: (abs(ours - theirs) * [288, 192, 288, 192]).max())

recipe = Recipe(
    name="detr",
    pin=Pin(
        "facebook/detr-resnet-50",
        "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
        {
            "config.json": None,
            "model.safetensors": "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
        },
    ),
    load=lambda folder: from_pretrained(
        DetrForObjectDetection, folder, unexpected=["*.num_batches_tracked"]
    ),
    rewrites=[explicit_attention, fold_constants],
    programs=[
        Program(
            "detector",
            inputs={"pixel_values": "float32[1,3,192,288]"},
            outputs={"logits": "float32[1,100,92]", "pred_boxes": "float32[1,100,4]"},
            feed=lambda photo: photo.pixels((192, 288)),
            tolerances=[
                Tolerance("top1", 1, outputs=["logits"]),
                Tolerance(drift, 4, outputs=["pred_boxes"]),
            ],
        )
    ],
    samples=photos("coffee"),
    backends=["webgpu", "xnnpack", "litert-gpu", "litert-cpu", "onnx", "onnx-webgpu"],
)


class TestDetr(ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
