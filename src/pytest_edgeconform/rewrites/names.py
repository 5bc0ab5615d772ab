"""Changes what a name means in the ``forward`` of chosen modules, and nowhere else."""

from __future__ import annotations

import types
from collections.abc import Iterable
from typing import Any

from torch import nn

from pytest_edgeconform.rewrites.base import RewriteError


def rebind(modules: Iterable[nn.Module], **names: Any) -> int:
    """Give each module its own ``forward``, in which these global names have other values.

    This replaces a helper function that upstream calls, without patching upstream's file. Apply it
    before any rewrite that wraps the same ``forward``. Returns the number of modules.
    """
    count = 0
    for module in modules:
        old: Any = getattr(module.forward, "__func__", None)
        if old is None or (unused := names.keys() - old.__code__.co_names):
            why = "is already wrapped" if old is None else f"does not use {', '.join(unused)}"
            raise RewriteError(f"cannot rebind names in {type(module).__name__}.forward: it {why}")
        scope = old.__globals__ | names
        new = types.FunctionType(old.__code__, scope, None, old.__defaults__, old.__closure__)
        new.__kwdefaults__ = old.__kwdefaults__
        module.forward = types.MethodType(new, module)
        count += 1
    return count
