"""A local checkpoint, as two chained programs: a tuple from one, a dict from the other."""

from pathlib import Path

from patch_codec import CHECKPOINT, PatchCodec, patches

from pytest_edgeconform import (
    ConformanceSuite,
    Param,
    Program,
    Recipe,
    Target,
    load_weights,
    photos,
)


def programs(rows):
    codes = {"code": f"float32[{rows},8]", "mean": f"float32[{rows},1]"}
    image, dynamic = f"float32[{rows},48]", {"n": (2, 1024)} if rows == "n" else {}
    return [
        Program(
            "encoder",
            {"patches": image},
            codes,
            module=lambda model: model.encoder,
            dynamic=dynamic,
            feed=lambda sample: patches(*sample),
        ),
        Program(
            "decoder",
            codes,
            {"restored": image},
            module=lambda model: model.decoder,
            dynamic=dynamic,
            after="encoder",
            goldens=True,
        ),
    ]


recipe = Recipe(
    name="codec",
    load=lambda: load_weights(PatchCodec(), CHECKPOINT),
    params=[Param("rows", "n", "n for any number of patches, or 96", choices=["n", "96"])],
    programs=programs,
    samples=lambda rows: {
        "coffee": (photos()["coffee"], (32, 48)),
        "chelsea": (photos()["chelsea"], (20, 28) if rows == "n" else (32, 48)),
    },
    # WebGPU's mean is right only at the largest size, and litert-torch takes no dynamic one.
    backends=["xnnpack", "onnx", "onnx-webgpu"]
    + [Target(name, params={"rows": "96"}) for name in ("webgpu", "litert-gpu", "litert-cpu")],
)


class TestCodec(ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
