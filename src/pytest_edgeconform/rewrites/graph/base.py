"""A rewrite of the exported graph, and the stage that applies a list of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from torch.export import ExportedProgram
from torch.nn import Module

from pytest_edgeconform.rewrites.base import Inapplicable, Rewrite, RewriteError, Unmatched
from pytest_edgeconform.rewrites.graph.graph import Graph

#: Rewrites that still match after this many passes over the list are undoing each other.
_PASSES = 12


class Phase(IntEnum):
    """Where a rewrite stands in a list that the product puts together."""

    #: Writes a large op, such as attention, in small ones.
    EXPAND = auto()
    #: Changes what integers and booleans are computed in.
    TYPES = auto()
    #: Gives one op a form that the runtime takes.
    FORMS = auto()
    #: Lowers ranks, and writes broadcasts out.
    SHAPES = auto()
    #: Stores constants, and whatever else should see the graph as the others leave it.
    LAST = auto()


@dataclass(frozen=True)
class Need:
    """When some backends need a rewrite, given that it matches."""

    backends: Sequence[str]
    #: What goes wrong without it, as a clause: ``the GPU takes no tensor above rank 4``.
    why: str
    #: The ids of the rules that it cures. A version for which none holds does not need it.
    rules: Sequence[str] = ()
    #: Whether this graph needs it. ``None`` leaves that to a finding of one of ``rules``.
    when: Callable[[Graph], bool] | None = lambda graph: True
    #: The first series of the runtime that does without it, where no rule says so.
    before: str = ""


@dataclass(frozen=True)
class GraphRewrite(Rewrite):
    """``change`` edits the ``Graph`` that it is given and returns the number of places it changed.

    It must match nothing in its own result, because a list is applied until nothing matches.
    """

    needs: Sequence[Need] = ()
    phase: Phase = Phase.FORMS
    #: Whether the file takes and returns int32 where the model has int64.
    narrows: bool = False
    #: Globs of the modules that it is limited to; empty for all.
    modules: Sequence[str] = ()
    #: The values for which it is exact, as a clause, where a valid input may give others.
    limit: str = ""

    def within(self, *modules: str) -> GraphRewrite:
        """The same rewrite for the modules at these globs, and those below them, alone."""
        return replace(self, modules=modules)

    def apply(self, model: Module) -> int:
        raise RewriteError(
            f"rewrite {self.name} works on an exported program and not on a module; "
            f"list it in a recipe, or call rewrite_program(program, [{self.name}])"
        )

    def edit(self, graph: Graph) -> int:
        """Apply it once, and return the number of places it changed, which may be 0."""
        graph.within = self.modules
        try:
            count = self.change(graph)
        except Exception as error:
            cause = error if isinstance(error, RewriteError) else f"{type(error).__name__}: {error}"
            failure = Inapplicable(f"rewrite {self.name} cannot be applied: {cause}")
            failure.rewrite = self.name
            raise failure from error
        finally:
            graph.within = ()
        if count:
            graph.tidy()
        return count


def applying(graph: Graph, rewrites: Sequence[GraphRewrite]) -> Iterator[GraphRewrite]:
    """Apply the list, again and again until none matches. Yields each one that has just matched."""
    idle = 0
    for turn in range(_PASSES * len(rewrites)):
        rewrite = rewrites[turn % len(rewrites)]
        if rewrite.edit(graph):
            idle = 0
            yield rewrite
        elif (idle := idle + 1) == len(rewrites):
            return
    if restless := [rewrite.name for rewrite in rewrites if rewrite.edit(graph)]:
        raise RewriteError(f"the rewrites {', '.join(restless)} never come to an end together")


def unmatched(rewrite: Rewrite) -> Unmatched:
    """The error for a listed rewrite that matched nothing."""
    return Unmatched(
        f"rewrite {rewrite.name} matched nothing in the exported graph; "
        "remove it from the recipe, or name the programs that it affects"
    )


def rewrite_program(program: ExportedProgram, rewrites: Sequence[GraphRewrite]) -> ExportedProgram:
    """A copy of ``program`` with these graph rewrites, for an export script of your own.

    Raises ``RewriteError`` if one of them matches nothing.
    """
    graph = Graph(program)
    matched = {rewrite.name for rewrite in applying(graph, rewrites)}
    for rewrite in rewrites:
        if rewrite.name not in matched:
            raise unmatched(rewrite)
    return graph.program()
