"""A local checkpoint, as two chained programs: a tuple from one, a dict from the other."""

from pathlib import Path

from patch_codec import CHECKPOINT, PatchCodec, patches

import pytest_edgeconform as edge


def programs(rows):
    codes = {"code": f"float32[{rows},8]", "mean": f"float32[{rows},1]"}
    image, dynamic = f"float32[{rows},48]", {"n": (2, 1024)} if rows == "n" else {}
    return [
        edge.Program(
            "encoder",
            {"patches": image},
            codes,
            module=lambda model: model.encoder,
            dynamic=dynamic,
            feed=lambda sample: patches(*sample),
        ),
        edge.Program(
            "decoder",
            codes,
            {"restored": image},
            module=lambda model: model.decoder,
            dynamic=dynamic,
            after="encoder",
            goldens=True,
        ),
    ]


recipe = edge.Recipe(
    name="codec",
    load=lambda: edge.load_weights(PatchCodec(), CHECKPOINT),
    params=[edge.Param("rows", "n", "n for any number of patches, or 96", choices=["n", "96"])],
    programs=programs,
    samples=lambda rows: {
        "coffee": (edge.photos()["coffee"], (32, 48)),
        "chelsea": (edge.photos()["chelsea"], (20, 28) if rows == "n" else (32, 48)),
    },
    # WebGPU's mean is right only at the largest size, and litert-torch takes no dynamic one.
    backends=["xnnpack", "onnx", "onnx-webgpu", "onnx-web"]
    + [
        edge.Target(name, params={"rows": "96"})
        for name in ("webgpu", "litert-gpu", "litert-cpu", "litert-web")
    ],
)


class TestCodec(edge.ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
