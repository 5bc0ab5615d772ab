"""The float ops that the Vulkan lowering adds to ATen's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_LARGEST = torch.finfo(torch.float32).max

#: The ops that write into an argument.
MUTATING = ("update_cache.default", "sdpa_with_kv_cache.default")


def conv_with_clamp(*args: Any) -> Tensor:
    """An open bound is stored as the largest double, which float32 cannot hold."""
    *convolution, low, high = args
    low = -torch.inf if low is None or low < -_LARGEST else low
    high = torch.inf if high is None or high > _LARGEST else high
    convolution[-1] = int(convolution[-1])
    return torch.convolution(*convolution).clamp_(low, high)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def sdpa(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, mask, scale=scale)


def update_cache(value: Tensor, cache: Tensor, position: int) -> Tensor:
    cache.narrow(1, int(position), value.shape[1]).copy_(value)
    return cache.new_zeros(1)


def sdpa_with_kv_cache(
    q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, position: int, *rest: Any
) -> Tensor:
    """Causal attention over all that is cached. Tensors are batch, sequence, heads, size.

    The runtime adds a mask to its causal one, whatever ``is_causal`` says.
    """
    update_cache(k, keys, position)
    update_cache(v, values, position)
    start, end = int(position), int(position) + q.shape[1]
    visible = torch.ones(q.shape[1], end, dtype=torch.bool).tril(start)
    if (mask := rest[1]) is not None:
        visible = mask[: q.shape[1], :end].masked_fill(~visible, -torch.inf)
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, keys[:, :end], values[:, :end]))
    attended = functional.scaled_dot_product_attention(
        q, k, v, visible, scale=rest[-1], enable_gqa=True
    )
    return attended.transpose(1, 2)


def _rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    real, imaginary = x[..., 0::2], x[..., 1::2]
    return torch.stack((real * cos - imaginary * sin, real * sin + imaginary * cos), -1).flatten(-2)


def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Sequence[Tensor]:
    cos, sin = (table.reshape(-1, 1, table.shape[-1])[: q.shape[1]] for table in (cos, sin))
    return [_rotate_pairs(x, cos, sin) for x in (q, k)]


def rotary_interleaved(x: Tensor, table: Tensor) -> Tensor:
    table = table.reshape(-1, x.shape[-1])[: x.shape[-2]]
    return _rotate_pairs(x, table[:, 0::2], table[:, 1::2])


def rotary_halves(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, start: int) -> Sequence[Tensor]:
    cos, sin = (table.narrow(0, int(start), q.shape[1]).unsqueeze(1) for table in (cos, sin))

    def rotate(x: Tensor) -> Tensor:
        turned, kept = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
        first, second = turned.chunk(2, -1)
        return torch.cat((turned * cos + torch.cat((-second, first), -1) * sin, kept), -1)

    return [rotate(q), rotate(k)]


def grid_priors(x: Tensor, stride: int, offset: float) -> Tensor:
    rows, columns = ((torch.arange(size) + offset) * stride for size in x.shape[-2:])
    return torch.cartesian_prod(rows, columns).flip(-1)


def select_as_symint(x: Tensor, dim: int, index: int) -> int:
    return int(x.select(int(dim), int(index)).flatten()[0])


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "et_vk.apply_rotary_emb.default": rotary,
    "et_vk.apply_rotary_emb_hf.default": rotary_halves,
    "et_vk.apply_rotary_emb_interleaved.default": rotary_interleaved,
    "et_vk.conv_with_clamp.default": conv_with_clamp,
    "et_vk.grid_priors.default": grid_priors,
    "et_vk.rms_norm.default": rms_norm,
    "et_vk.sdpa.default": sdpa,
    "et_vk.select_as_symint.default": select_as_symint,
    "et_vk.swiglu.default": swiglu,
    "sdpa_with_kv_cache.default": sdpa_with_kv_cache,
    "update_cache.default": update_cache,
}
