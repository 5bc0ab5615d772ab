"""Notes what a recipe's functions change outside any model, before there is one to look at."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.recipes.shared import Change, Shared, shared_by

#: What the functions that fill a recipe's fields have changed in this process, with their names.
_PATCHED: list[tuple[str, Change]] = []


@contextmanager
def _changes_by(function: Callable[..., Any]) -> Iterator[list[Change]]:
    """Yields a list, which gets what the block changes in any module's class or by name."""
    classes: set[type] = set()
    pending = torch.nn.Module.__subclasses__()
    while pending:
        if (cls := pending.pop()) not in classes:
            classes.add(cls)
            pending += type.__subclasses__(cls)
    shared = Shared(classes, [(getattr(function, "func", function), "")])
    before, imported = shared.state(), len(sys.modules)
    found: list[Change] = []
    yield found
    # What an import patches is part of upstream, and no later call would patch it again.
    fresh = len(sys.modules) != imported
    for change in shared.changes(before):
        home = getattr(change.new, "__module__", None)
        if not fresh or home not in list(sys.modules)[imported:]:
            found.append(change)


@contextmanager
def noting_patches(function: Callable[..., Any], recipe: str) -> Iterator[None]:
    """Note what the block, which calls a function of ``recipe``, changes."""
    with _changes_by(function) as changes:
        yield
    what = f"the function {getattr(function, '__name__', function)} of {recipe}"
    _PATCHED.extend((what, change) for change in changes)


def require_unpatched(model: torch.nn.Module) -> None:
    """Raise if one of the noted changes is to something that ``model`` depends on."""
    for what, change in _PATCHED:
        if shared_by(model).covers(change):
            raise UsageError(
                f"{what} edits upstream: it changes {change.place}, for the reference too. Make "
                "the change in a rewrite, on the model's own modules"
            )


class Loads:
    """Keeps what one recipe's ``load`` patches in this process from the models of the others."""

    def __init__(self) -> None:
        self._changes: dict[int, list[Change]] = {}
        self._current = 0

    @contextmanager
    def only(self, load: Callable[..., Any]) -> Iterator[None]:
        """Put the patches of ``load`` alone in force, for a block that calls it."""
        own = self._changes.setdefault(id(load), [])
        if self._current != id(load):
            for change in reversed(self._changes.get(self._current, [])):
                change.put(change.old)
            for change in own:
                change.put(change.new)
            self._current = id(load)
        with _changes_by(load) as changes:
            yield
        own += changes
