"""Changes what a name means in the ``forward`` of chosen modules, and nowhere else."""

import inspect
import types
from collections.abc import Iterable, Mapping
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
        if old is None or (unused := names.keys() - inspect.unwrap(old).__code__.co_names):
            why = "is already wrapped" if old is None else f"does not use {', '.join(unused)}"
            raise RewriteError(f"cannot rebind names in {type(module).__name__}.forward: it {why}")
        module.forward = types.MethodType(_rebound(old, names), module)
        count += 1
    return count


def _rebound(old: Any, names: Mapping[str, Any]) -> Any:
    """A copy of a function with other globals, inside copies of its decorators."""
    scope, cells = old.__globals__ | names, old.__closure__
    if inner := getattr(old, "__wrapped__", None):
        if not any(cell.cell_contents is inner for cell in cells or ()):
            raise RewriteError(f"cannot rebind names through the decorator of {old.__qualname__}")
        scope, inner_copy = old.__globals__, _rebound(inner, names)
        cells = tuple(types.CellType(inner_copy) if c.cell_contents is inner else c for c in cells)
    new: Any = types.FunctionType(old.__code__, scope, None, old.__defaults__, cells)
    new.__kwdefaults__ = old.__kwdefaults__
    if inner:
        new.__wrapped__ = inner_copy
    return new
