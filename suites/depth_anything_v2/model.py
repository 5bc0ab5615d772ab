"""transformers' Depth Anything, with its weights or a stand-in's, and its rewrites."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Backbone

from pytest_edgeconform import from_pretrained
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.recipes.depth import seed_head
from pytest_edgeconform.rewrites import Record, freeze, rewrite, wrap_method

PATCH = 14


def load(snapshot: Path) -> nn.Module:
    return from_pretrained(DepthAnythingForDepthEstimation, snapshot)


def load_standin(snapshot: Path, weights: str) -> nn.Module:
    if weights != "small":
        raise UsageError(f"weights={weights} has no stand-in; only small has one")
    backbone = from_pretrained(
        Dinov2Backbone, snapshot, out_indices=[3, 6, 9, 12], reshape_hidden_states=False
    )
    config = DepthAnythingConfig(
        backbone_config=backbone.config,
        patch_size=PATCH,
        reassemble_hidden_size=384,
        reassemble_factors=[4, 2, 1, 0.5],
        neck_hidden_sizes=[48, 96, 192, 384],
        fusion_hidden_size=64,
        head_hidden_size=32,
    )
    net = DepthAnythingForDepthEstimation(config)
    net.backbone.load_state_dict(backbone.state_dict())
    seed_head(net.neck, net.head, last=net.head.conv3, gain=0.01)
    return net  # type: ignore[no-any-return]


freeze_position_embedding = freeze(
    "backbone.embeddings.interpolate_pos_encoding",
    name="freeze_position_embedding",
    reason="its bicubic resize would stay on the CPU",
)


@rewrite("torch's SDPA splits the delegate at every layer")
def eager_attention(net: Any) -> int:
    net.set_attn_implementation("eager")
    return int(net.backbone.config._attn_implementation == "eager")


def _unmasked(
    record: Record,
    upstream: Callable[..., Any],
    *args: Any,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    def hides_nothing() -> None:
        if attention_mask is not None and attention_mask.any():
            raise record.refuse("the attention mask hides some tokens")

    # Checked on every eager run, and so before any export.
    record.constant((), hides_nothing)
    record.fired = True
    return upstream(*args, attention_mask=None, **options)


@rewrite("transformers builds an all-zero mask while it is exported, with ops that stay on the CPU")
def skip_attention_mask(net: Any) -> int:
    record = Record(net, "skip_attention_mask")
    wrap_method(net.backbone.encoder, "forward", partial(_unmasked, record))
    return 1
