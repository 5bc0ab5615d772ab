"""The rewrites that are particular to SAM 2. All are exact."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pytest_edgeconform.rewrites import (
    Rewrite,
    RewriteError,
    Scope,
    freeze,
    rebind,
    replace_calls,
    rewrite,
)

#: A token's mean distance from the pad is above 0.5 if it is real, and below 0.001 if it is a pad
#: that has been through fp16. Below this it counts as a pad, and above twice this as real.
PAD_MARGIN = 0.1
#: Large enough to give a weight of exactly 0, and small enough for fp16.
HIDDEN = -1e4
#: The most rows that a texture has on a default WebGPU device. Each holds four channels.
TEXTURE_ROWS = 8192

frozen_position_embedding = freeze(
    "vision_encoder.backbone._get_pos_embed",
    name="frozen_position_embedding",
    reason="the bicubic resize of a weight does not lower",
).only("encoder")


@rewrite("a max pool over a batch of windows stays on the CPU", programs=["encoder"])
def pool_windows_as_one_image(model: Any) -> int:
    def pool(windows: Tensor, stride: int | tuple[int, int]) -> Tensor:
        count, height, width, channels = windows.shape
        down, across = (stride, stride) if isinstance(stride, int) else stride
        if height % down or width % across:
            raise RewriteError(
                f"windows of {height} by {width} cannot be pooled as one image at stride {stride}"
            )
        stacked = windows.reshape(1, count * height, width, channels).permute(0, 3, 1, 2)
        pooled = F.max_pool2d(stacked, (down, across)).permute(0, 2, 3, 1)
        return pooled.reshape(count, height // down, width // across, channels)

    blocks = model.vision_encoder.backbone.blocks
    return rebind([block.attn for block in blocks if block.attn.query_stride], do_pool=pool)


def _partition(image: Tensor, side: int) -> tuple[Tensor, tuple[int, int]]:
    image = F.pad(image, (0, 0, 0, -image.shape[2] % side, 0, -image.shape[1] % side))
    _, height, width, channels = image.shape
    strips = image.reshape(-1, side, width // side, side * channels)
    return strips.transpose(1, 2).reshape(-1, side, side, channels), (height, width)


def _unpartition(
    windows: Tensor, side: int, padded: tuple[int, int], size: tuple[int, int]
) -> Tensor:
    channels = windows.shape[-1]
    strips = windows.reshape(-1, padded[1] // side, side, side * channels)
    return strips.transpose(1, 2).reshape(-1, *padded, channels)[:, : size[0], : size[1]]


@rewrite("cutting an image into windows takes tensors of rank 6", programs=["encoder"])
def windows_at_rank_4(model: Any) -> int:
    blocks = model.vision_encoder.backbone.blocks
    return rebind(blocks, window_partition=_partition, window_unpartition=_unpartition)


def _slice_without_batch(_: Scope, input: Tensor, index: Any) -> Any:
    """The converter then merges the reshapes on either side, and no tensor of rank 5 is left."""
    if input.dim() != 5 or len(input) != 1 or not isinstance(index, tuple):
        return NotImplemented
    if not all(isinstance(part, slice) for part in index) or index[0] != slice(None):
        return NotImplemented
    return input.flatten(0, 1)[index[1:]].unsqueeze(0)


masks_at_rank_4 = replace_calls(
    "masks_at_rank_4",
    "the masks are picked from a tensor of rank 5",
    {"__getitem__": _slice_without_batch},
    within="mask_decoder",
).only("decoder")


def _attention(name: str, reason: str, attend: Callable[..., Tensor]) -> Rewrite:
    def interface(
        _: Any, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> tuple[Tensor, None]:
        attended = attend(query, key, value, options["attention_mask"], options["scaling"])
        return attended.transpose(1, 2).contiguous(), None

    class Always:
        get_interface = staticmethod(lambda *_: interface)

    def change(model: Any) -> int:
        found = [
            module for module in model.modules() if type(module).__name__.endswith("Attention")
        ]
        return rebind(found, ALL_ATTENTION_FUNCTIONS=Always)

    return Rewrite(name, reason, change)


def _et_vk(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    import executorch.backends.vulkan.custom_ops_lib  # noqa: F401 - it registers the op

    if mask is not None:
        mask = mask.expand(*query.shape[:3], key.shape[2])
    attended: Tensor = torch.ops.et_vk.sdpa(query, key, value, mask, scale)
    return attended


def _eager(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    scores = query @ key.transpose(2, 3) * scale
    return (scores if mask is None else scores + mask).softmax(-1) @ value


et_vk_attention = _attention("et_vk_attention", "torch's SDPA splits the delegate", _et_vk)
eager_attention = _attention("eager_attention", "torch's SDPA splits the delegate", _eager)


@rewrite("upstream has one pad, and more would be attended to", programs=["decoder"])
def hide_repeated_pads(model: Any) -> int:
    decoder = model.mask_decoder
    transformer = decoder.transformer
    transformer.pad = torch.nn.Buffer(model.prompt_encoder.not_a_point_embed.weight[0].clone())
    own_tokens = 2 + decoder.num_mask_tokens
    bias: list[Tensor] = []

    def find_pads(module: Any, _: Any, given: dict[str, Any]) -> None:
        distance = (given["point_embeddings"][:, :, own_tokens:] - module.pad).abs().mean(-1)
        # Not a clamp to 0 and 1, for which LiteRT's GPU has no kernel.
        is_pad = (1 - (distance / PAD_MARGIN - 1).relu()).relu()
        repeated = is_pad[..., 1:] * is_pad[..., :-1]
        bias[:] = [F.pad(repeated * HIDDEN, (own_tokens + 1, 0)).unsqueeze(2)]

    def hide(_: Any, args: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return args, given | {"attention_similarity": bias[0]}

    transformer.register_forward_pre_hook(find_pads, with_kwargs=True)
    # Chosen by their role: by key length, they would be confused with those over the image.
    over_tokens = [
        attention
        for layer in transformer.layers
        for attention in (layer.self_attn, layer.cross_attn_image_to_token)
    ]
    for attention in over_tokens:
        attention.register_forward_pre_hook(hide, with_kwargs=True)
    return len(over_tokens)


def _by_head(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> Tensor:
    attend = partial(F.scaled_dot_product_attention, attn_mask=mask, scale=scale)
    windows, heads, length, width = key.shape
    if windows * heads * max(length, width) <= 4 * TEXTURE_ROWS:
        return attend(query, key, value)
    apart = ([part[:, head : head + 1] for part in (query, key, value)] for head in range(heads))
    return torch.cat([attend(*parts) for parts in apart], 1)


one_head_at_a_time = _attention(
    "one_head_at_a_time",
    "LiteRT.js puts a matmul over all windows and heads in a texture past WebGPU's size limit",
    _by_head,
).only("encoder")
