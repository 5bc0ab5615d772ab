"""Applies rewrites to a copy of a model, and makes sure that they change nothing else."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable

import torch

from pytest_edgeconform.rewrites.base import Rewrite, RewriteError

_ABSENT = object()


def rewritten(upstream: torch.nn.Module, rewrites: Iterable[Rewrite]) -> torch.nn.Module:
    model = copy.deepcopy(upstream)
    for rewrite in rewrites:
        before = {space: dict(vars(space)) for space in _shared_namespaces(upstream)}
        try:
            with torch.no_grad():
                rewrite.apply(model)
        finally:
            patched = [name for space, names in before.items() for name in _restore(space, names)]
        if patched:
            raise RewriteError(
                f"rewrite {rewrite.name} patched {', '.join(patched)}, which would change upstream "
                "too; set the attribute on the model's own modules instead"
            )
    return model.eval()


def _shared_namespaces(model: torch.nn.Module) -> set[object]:
    """The classes and Python modules that upstream's code looks its functions up in."""
    classes = {base for module in model.modules() for base in type(module).__mro__[:-1]}
    files = {sys.modules[cls.__module__] for cls in classes if cls.__module__ in sys.modules}
    return {*classes, *files, torch, torch.nn.functional, torch.Tensor}


def _restore(space: object, before: dict[str, object]) -> list[str]:
    """Undo the functions that were replaced in a namespace, or added to a class, and name them."""
    patched = []
    for name, value in list(vars(space).items()):
        old = before.get(name, _ABSENT)
        if old is _ABSENT and isinstance(space, type) and callable(value):
            delattr(space, name)
        elif old is not _ABSENT and old is not value and (callable(old) or callable(value)):
            setattr(space, name, old)
        else:
            continue
        patched.append(f"{getattr(space, '__name__', space)}.{name}")
    return patched
