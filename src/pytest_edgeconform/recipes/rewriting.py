"""Applies rewrites to a copy of a model, and makes sure that they change nothing else."""

import copy
from collections.abc import Iterable

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from pytest_edgeconform.recipes.shared import Shared, shared_by
from pytest_edgeconform.rewrites.base import Rewrite, RewriteError
from pytest_edgeconform.rewrites.wide import widen


def copied(model: torch.nn.Module) -> torch.nn.Module:
    """A deep copy, even with a computed tensor such as ``nn.utils.weight_norm`` leaves behind."""
    held = (value for module in model.modules() for value in vars(module).values())
    computed = (one for one in held if isinstance(one, torch.Tensor) and not one.is_leaf)
    return copy.deepcopy(model, {id(one): one.detach().clone() for one in computed})


def rewritten(
    upstream: torch.nn.Module, rewrites: Iterable[Rewrite], *, wide: bool = False
) -> torch.nn.Module:
    """A copy of ``upstream`` with ``rewrites``. A ``wide`` copy is made float64 first."""
    model = copied(upstream)
    if wide:
        widen(model)
    for rewrite in rewrites:
        if patched := _apply(rewrite, model, shared_by(upstream)):
            raise RewriteError(
                f"rewrite {rewrite.name} patched {', '.join(patched)}, which would change upstream "
                "too; set the attribute on the model's own modules instead"
            )
    return model.eval()


def _apply(rewrite: Rewrite, model: torch.nn.Module, shared: Shared) -> list[str]:
    """Undo what the rewrite changes outside ``model``, and name what it is to blame for."""
    runs: list[None] = []
    with register_module_forward_pre_hook(lambda *_: runs.append(None)):
        before = shared.state()
        try:
            with torch.no_grad():
                rewrite.apply(model)
        finally:
            changes = shared.changes(before)
            for change in changes:
                change.put(change.old)
    # A model that runs may set a flag of its own, as when it warns once. The numbers then decide.
    return [] if runs else list(dict.fromkeys(change.place for change in changes))
