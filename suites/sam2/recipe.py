"""The SAM 2 recipe."""

from typing import TYPE_CHECKING, Any

from pytest_edgeconform import (
    Param,
    Photo,
    Pin,
    Program,
    Recipe,
    Rewrite,
    Target,
    Tolerance,
    photo_folder,
)
from pytest_edgeconform import photos as shipped_photos
from pytest_edgeconform.checks.compare import Outputs
from pytest_edgeconform.checks.findings import Picture
from pytest_edgeconform.report.pictures import mask_pictures
from pytest_edgeconform.rewrites import (
    attention_as_products,
    centre_attention,
    convolve_differences,
    explicit_attention,
    split_long_sums,
    split_qkv,
    split_sums_finely,
)

from . import client, model, rewrites
from .samples import Query, queries

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

PINS = {
    "sam2.1": Pin(
        "facebook/sam2.1-hiera-tiny",
        "de431c4043854a71d8101e17995dfe596bf101a5",
        {
            "model.safetensors": "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
            "config.json": "860aff9751b139d83a4ad7df1e5535416fded533e0ead02625edbefcb9953cce",
        },
        "apache-2.0",
    ),
    "sam2": Pin(
        "facebook/sam2-hiera-tiny",
        "7c218beaf0bb87874785f32b582f640134fc1c09",
        {
            "model.safetensors": "1449035ba6ba2ed524c646da989e5cb3a9b93b97f1c1b2d474e598c3b748d99f",
            "config.json": None,
        },
        "apache-2.0",
    ),
}

#: Without these, running sums in fp16 leave an error of 3e-2 in both programs.
FOR_FP16 = [
    centre_attention,
    convolve_differences.only("encoder"),
    split_long_sums.only("encoder"),
    split_sums_finely.only("decoder"),
]


def _size(text: str) -> int:
    if not text.isdecimal() or int(text) % 32 or not int(text):
        raise ValueError("the size is one number, a multiple of 32")
    return int(text)


def _token_count(text: str) -> int:
    if int(text) < 2:
        raise ValueError("the shortest prompt, a click and its pad, takes 2 tokens")
    return int(text)


def _feed_decoder(
    sample: Query, tables: dict[str, Array], size: int, prompt_tokens: int
) -> dict[str, Array]:
    return {
        "image_pe": tables["prompt_img_pos.bin"],
        "sparse": client.encode(sample.prompt, tables, size, prompt_tokens),
        "dense": tables["prompt_dense.bin"],
    }


def _pictures(sample: Query, obtained: Outputs, expected: Outputs) -> list[Picture]:
    best = int(expected["iou_scores"].argmax())
    ours, theirs = (side["masks"][0, best] for side in (obtained, expected))
    image, prompt = sample.photo.image(), sample.prompt
    return list(mask_pictures(image, ours, theirs, points=prompt.points, box=prompt.box))


def programs(size: int, prompt_tokens: int, photos: str | None) -> list[Program]:
    def level(stride: int, channels: int = 256) -> str:
        return f"float32[1,{channels},{size // stride},{size // stride}]"

    pictures: dict[str, Photo] = photo_folder(photos) if photos else shipped_photos()
    prompts = queries(pictures, not photos, prompt_tokens - 1)
    encoder = Program(
        "encoder",
        file="sam2_encoder",
        inputs={"pixels": level(1, channels=3)},
        outputs={"image_embeddings": level(16), "hr0": level(4), "hr1": level(8)},
        module=model.Encoder,
        reference=model.upstream_encode,
        samples=pictures,
        feed=lambda photo: photo.pixels(size),
    )
    decoder = Program(
        "decoder",
        file="sam2_decoder",
        after="encoder",
        inputs={
            "image_embeddings": level(16),
            "image_pe": level(16),
            "sparse": f"float32[1,1,{prompt_tokens},256]",
            "dense": level(16),
            "hr0": level(4),
            "hr1": level(8),
        },
        outputs={
            "masks": level(4, channels=3),
            "iou_scores": "float32[1,1,3]",
            "object_score_logits": "float32[1,1,1]",
        },
        module=model.Decoder,
        reference=model.upstream_decode,
        samples=prompts,
        feed=_feed_decoder,
        # The logits are what is gated: a mask can keep its outline while they are far off.
        tolerances=[
            Tolerance("mask_iou", outputs=["masks"]),
            Tolerance("max_abs", outputs=["masks"]),
        ],
        goldens=[] if photos else ["coffee/click", "chelsea/click"],
        pictures=_pictures,
    )
    return [encoder, decoder]


def chosen_rewrites(backend: str, attn: str) -> list[Rewrite]:
    chosen = [rewrites.frozen_position_embedding, rewrites.hide_repeated_pads]
    if backend == "webgpu":
        chosen.append(rewrites.pool_windows_as_one_image)
    if attn == "eager":
        chosen.append(rewrites.eager_attention)
    elif backend == "webgpu":
        chosen.append(rewrites.et_vk_attention)
    elif backend.startswith("onnx"):
        # torch.onnx fails on the reshape that follows torch's SDPA with a mask.
        chosen.append(explicit_attention.only("decoder"))
    elif backend == "litert-gpu":
        # The rewrites for fp16 work on attention's two matrix products.
        chosen += [explicit_attention.only("decoder"), attention_as_products.only("encoder")]
    if backend == "litert-web":
        chosen.append(rewrites.one_head_at_a_time)
    if backend in ("litert-gpu", "litert-web"):
        chosen += [rewrites.windows_at_rank_4, split_qkv.only("encoder"), rewrites.masks_at_rank_4]
    if backend == "litert-gpu":
        chosen += FOR_FP16
    return chosen


def notes(size: int, no_memory_embedding: str) -> dict[str, Any]:
    differences = [f"the image size is {size}, not 1024", "there is no mask prompt"]
    if no_memory_embedding == "omit":
        differences.append("no_memory_embedding is not added")
    return {
        "preprocessing": f"RGB, bilinear resize to {size}x{size}, ImageNet normalisation",
        "prompt": "positive points, negative points, box corners, then not-a-point pads",
        "postprocessing": "bilinear resize of the logits with align_corners=False, cut at 0",
        "differences from upstream": differences,
    }


recipe = Recipe(
    name="sam2",
    pin=lambda weights: PINS[weights],
    load=model.load,
    programs=programs,
    rewrites=chosen_rewrites,
    tables=model.tables,
    notes=notes,
    backends=[
        "webgpu",
        "xnnpack",
        "onnx",
        Target("litert-gpu", precisions=["fp32", "fp16"]),
        # On a browser's software GPU, one run of the encoder takes minutes.
        Target("onnx-web", settings={"timeout": 3600}),
        Target("litert-web", settings={"timeout": 3600}),
    ],
    params=[
        Param("weights", "sam2.1", "which release of the tiny model", list(PINS)),
        Param("size", 512, "the side of the image", parse=_size),
        Param("prompt_tokens", 3, "the tokens that the decoder takes", parse=_token_count),
        Param("no_memory_embedding", "add", "upstream adds it", ["add", "omit"]),
        Param("attn", "et_vk", "et_vk means torch's SDPA off WebGPU", ["et_vk", "eager"]),
        Param("photos", None, "a folder of photos, in place of ours", local=True),
        Param("earlier_tables", None, "a folder of tables that ours must match", local=True),
    ],
    recorded=[{}, {"prompt_tokens": 8, "backend": "webgpu"}],
)
