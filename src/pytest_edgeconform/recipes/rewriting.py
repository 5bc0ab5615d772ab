"""Applies rewrites to a copy of a model, and makes sure that they change nothing else."""

from __future__ import annotations

import copy
from collections.abc import Iterable

import torch

from pytest_edgeconform.recipes.shared import shared_by
from pytest_edgeconform.rewrites.base import Rewrite, RewriteError
from pytest_edgeconform.rewrites.wide import widen


def rewritten(
    upstream: torch.nn.Module, rewrites: Iterable[Rewrite], *, wide: bool = False
) -> torch.nn.Module:
    """A copy of ``upstream`` with ``rewrites``. A ``wide`` copy is made float64 first."""
    model = copy.deepcopy(upstream)
    if wide:
        widen(model)
    for rewrite in rewrites:
        shared = shared_by(upstream)
        before = shared.state()
        try:
            with torch.no_grad():
                rewrite.apply(model)
        finally:
            patched = shared.restore(before)
        if patched:
            raise RewriteError(
                f"rewrite {rewrite.name} patched {', '.join(patched)}, which would change upstream "
                "too; set the attribute on the model's own modules instead"
            )
    return model.eval()
