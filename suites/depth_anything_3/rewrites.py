"""The rewrites that are particular to Depth Anything 3."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.rewrites import Record, Scope, freeze, replace_calls, rewrite, wrap_method

freeze_position_embedding = freeze(
    "backbone.pretrained.interpolate_pos_encoding",
    name="freeze_position_embedding",
    reason="the accelerator refuses a resize of a constant",
)

constant_rope_length = replace_calls(
    "constant_rope_length",
    "positions.max() stops torch.export; no position is past the number of tokens",
    {"max": lambda scope, positions: positions.shape[1] - 1},
    within="backbone.pretrained.rope",
)


def _concatenate(scope: Scope, tokens: Tensor, index: Any, token: Tensor) -> Any:
    if index != (slice(None), slice(None), 0):
        return NotImplemented
    return tokens.copy_(torch.cat([token[:, :, None], tokens[:, :, 1:]], dim=2))


concatenate_camera_token = replace_calls(
    "concatenate_camera_token",
    "an index assignment becomes a SELECT_V2 with a broadcast, which the accelerator refuses",
    {"__setitem__": _concatenate},
    within="backbone",
)


def _add_uv(record: Record, upstream: Callable[..., Tensor], x: Tensor, *size: int) -> Tensor:
    half = x.shape[1] // 2

    def lines() -> tuple[Tensor, Tensor]:
        across, down = upstream(torch.zeros_like(x[:1]), *size).split(half, dim=1)
        row, column = across[:, :, :1], down[:, :, :, :1]
        if max((across - row).abs().max(), (down - column).abs().max()) > 1e-7:
            raise record.refuse("the UV embedding is not one row and one column")
        return row, column

    row, column = record.constant((x.shape, size), lines)
    record.fired = True
    # Added to the whole tensor, the two would be folded into one constant of its full size.
    return torch.cat([x[:, :half] + row, x[:, half:] + column], dim=1)


@rewrite("the head's UV position embedding needs BROADCAST_TO, or 8 MB if it is stored whole")
def separate_uv_embedding(net: Any) -> int:
    wrap_method(net.head, "_add_pos_embed", partial(_add_uv, Record(net, "separate_uv_embedding")))
    return 1


def _budget(correlation: float, mean_rel: float) -> list[Tolerance]:
    return [Tolerance("correlation", correlation), Tolerance("mean_rel", mean_rel)]


@rewrite("the head's UV position embedding needs BROADCAST_TO", budget=_budget(0.9, 0.1))
def drop_uv_embedding(net: Any) -> int:
    had, net.head.pos_embed = net.head.pos_embed, False
    return int(had)


def _unaligned(scope: Scope, *args: Any, align_corners: bool | None, **options: Any) -> Any:
    if not align_corners:
        return NotImplemented
    options["align_corners"] = False
    return functional.interpolate(*args, **options)


drop_align_corners = replace_calls(
    "drop_align_corners",
    "older GPU delegates refuse align_corners",
    {"interpolate": _unaligned},
    budget=_budget(0.85, 0.2),
)
