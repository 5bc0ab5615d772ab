"""A rewrite: a named change to one model instance, with a reason and a claim."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.errors import EdgeError, UsageError

if TYPE_CHECKING:
    from torch.nn import Module


class RewriteError(EdgeError):
    """A rewrite matched nothing, or met a case that it cannot do exactly."""


class Unmatched(RewriteError):
    """A rewrite matched nothing."""


class Inapplicable(RewriteError):
    """The graph rewrite named ``rewrite`` met a case that it cannot do."""

    rewrite = ""


@dataclass(frozen=True)
class Rewrite:
    """``change`` edits the model that it is given and returns the number of places it changed.

    The model is a private copy that shares no tensor with upstream. A rewrite is exact unless it
    has a ``budget``, the tolerances that it must then stay within.
    """

    name: str
    reason: str
    change: Callable[[Any], int]
    budget: Sequence[Tolerance] = ()
    #: The programs that it affects, and so is tested on; empty for all.
    programs: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.budget and all(tolerance.limit is None for tolerance in self.budget):
            raise UsageError(f"the budget of rewrite {self.name} has no limit in it")

    @property
    def exact(self) -> bool:
        return not self.budget

    def only(self, *programs: str) -> Self:
        """The same rewrite for these programs of a recipe alone."""
        return replace(self, programs=programs)

    def with_budget(self, *budget: Tolerance) -> Self:
        """The same rewrite as a lossy one, which must stay within these tolerances."""
        return replace(self, budget=budget)

    def apply(self, model: Module) -> int:
        count = self.change(model)
        if not count:
            raise Unmatched(
                f"rewrite {self.name} matched nothing in {type(model).__name__}; "
                "remove it from the recipe, or point it at the right modules"
            )
        return count


def rewrite(
    reason: str, *, budget: Sequence[Tolerance] = (), programs: Sequence[str] = ()
) -> Callable[[Callable[[Any], int]], Rewrite]:
    """Make a function into a ``Rewrite`` of the same name."""
    return lambda change: Rewrite(change.__name__, reason, change, budget, programs)
