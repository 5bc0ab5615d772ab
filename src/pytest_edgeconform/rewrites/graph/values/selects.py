"""Gives ``where`` the shapes at which LiteRT's GPU accelerator takes it."""

from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU
from pytest_edgeconform.rewrites.graph.nodes import is_fixed
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant


def _is_uniform(branch: Tensor) -> bool:
    return is_constant(branch) and branch.unique().numel() == 1


def _where(mask: Tensor, *branches: Tensor) -> Any:
    shape = torch.broadcast_shapes(mask.shape, *(branch.shape for branch in branches))
    if is_fixed(*shape) and mask.numel() < shape.numel() and all(map(_is_uniform, branches)):
        # The converter would make scalars of the branches, and broadcast the mask in their place.
        chosen, other = (branch.flatten()[0] for branch in branches)
        return torch.where(mask, chosen, other).expand(shape)

    def fits(branch: Tensor) -> bool:
        return branch.shape == shape or (is_constant(branch) and branch.numel() == 1)

    # The accelerator lines up the last axis of any rank but 1, and the last two of rank 3.
    aligned = mask.dim() == len(shape) or mask.numel() == 1
    aligned |= mask.dim() > 1 and mask.shape[0] == 1
    if not is_fixed(*shape) or (aligned and all(map(fits, branches))):
        return NotImplemented
    if not aligned:
        mask = mask[(None,) * (len(shape) - mask.dim())]
    return torch.where(mask, *(each if fits(each) else each.expand(shape) for each in branches))


align_selects = GraphRewrite(
    "align_selects",
    "LiteRT's GPU accelerator broadcasts no branch of a where, and misreads a mask of lower rank",
    by_op({aten.where.self: _where}),
    needs=[
        Need(
            LITERT_GPU,
            "the GPU broadcasts no branch of a where, and misreads a mask of lower rank",
            ["litert.select-broadcast", "litert.mask-rank"],
        )
    ],
    phase=Phase.FORMS,
)
