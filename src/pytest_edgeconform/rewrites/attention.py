"""Rewrites of attention and of its masks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pytest_edgeconform import signatures
from pytest_edgeconform.rewrites.base import RewriteError, rewrite
from pytest_edgeconform.rewrites.calls import Scope, replace_calls
from pytest_edgeconform.rewrites.record import Record, tracing, wrap_method

#: Added to the score of a hidden key. It fits fp16, and gives a weight of exactly 0 to scores of
#: up to a quarter of its size.
_HIDDEN = -30_000.0


def _attend(
    scope: Scope,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout_p:
        raise scope.refuse("the attention has dropout, which is random")
    if enable_gqa:
        key, value = (repeat_heads(each, query.shape[-3]) for each in (key, value))
    scores = attention_scores(query, key, scale)
    if is_causal:
        if attn_mask is not None:
            raise scope.refuse("the attention is causal and also has a mask")
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is None:
        return scores.softmax(-1) @ value
    # GPU runtimes broadcast wrongly across ranks.
    mask = attn_mask[(None,) * (scores.dim() - attn_mask.dim())]
    if mask.dtype != torch.bool:
        if not tracing() and mask.isneginf().all(-1).any():
            raise scope.refuse("a mask of floats hides every key of a query; make it a bool mask")
        return (scores + mask).softmax(-1) @ value
    if not tracing() and (peak := scores.abs().max()) > -_HIDDEN / 4:
        raise scope.refuse(f"a score of {peak:.3g} is too large for a mask that fits fp16")
    visible = mask.to(scores.dtype)
    attended = (scores + hiding(visible)).softmax(-1) @ value
    # Torch gives zeros for a query that sees no key.
    return attended if is_causal else attended * visible.amax(-1, keepdim=True)


def attention_scores(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    """The scores before any mask. The query is scaled first, which keeps them in fp16's range."""
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return (query if scale == 1 else query * scale) @ key.transpose(-2, -1)


def hiding(visible: Tensor) -> Tensor:
    """What to add to the scores, given 1 for each key that is seen and 0 for each that is not."""
    return (visible - 1.0) * -_HIDDEN


def repeat_heads(tensor: Tensor, heads: int) -> Tensor:
    """``repeat_interleave`` over the heads, with no tensor of a higher rank."""
    *batch, own, length, size = tensor.shape
    return torch.cat([tensor] * int(heads // own), -2).reshape(*batch, heads, length, size)


explicit_attention = replace_calls(
    "explicit_attention",
    "torch's SDPA is lowered with tests for infinity and NaN, which GPU runtimes leave to the CPU",
    {"scaled_dot_product_attention": _attend},
)


class _Broadcast(Record):
    def call(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        names = list(signatures.signature(forward).parameters)
        given = dict(zip(names, args, strict=False)) | kwargs
        mask = given.get("attention_mask")
        if mask is None or mask.dim() != 2:
            return forward(*args, **kwargs)
        self.fired = True
        # Through float32: the WebGPU runtime neither compares integers nor casts them to bool.
        return forward(**given | {"attention_mask": mask.float()[:, None, None].abs() > 0.0})


@rewrite("transformers builds its mask with a gather and logical ops, which GPU runtimes refuse")
def broadcast_padding_mask(model: nn.Module) -> int:
    """Hands each transformers encoder a mask of rank 4, which it then uses as it is."""
    encoders: list[Any] = [
        module
        for module in model.modules()
        if getattr(module, "base_model", None) is module
        and "attention_mask" in signatures.signature(module.forward).parameters
    ]
    for encoder in encoders:
        parts = list(encoder.modules())
        if encoder.config._attn_implementation != "sdpa":
            why = "was not loaded with SDPA attention, the only one that takes a bool mask"
        elif any(getattr(part, "is_causal", False) for part in parts):
            why = "is causal"
        elif any(getattr(part, "sliding_window", None) for part in (*parts, encoder.config)):
            why = "attends within a sliding window"
        else:
            wrap_method(encoder, "forward", _Broadcast(model, "broadcast_padding_mask").call)
            continue
        raise RewriteError(
            f"rewrite broadcast_padding_mask cannot be applied: {type(encoder).__name__} {why}"
        )
    return len(encoders)
