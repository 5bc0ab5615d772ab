"""One exported program on its way through a recipe's graph rewrites."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_edgeconform.rewrites.base import Rewrite
from pytest_edgeconform.rewrites.graph.base import GraphRewrite, applying, unmatched
from pytest_edgeconform.rewrites.graph.graph import Graph


class Edit(NamedTuple):
    """One application of a rewrite, with the graph as it found it and as it left it."""

    rewrite: GraphRewrite
    before: Graph
    after: Graph


class Staged:
    """``graph`` with ``rewrites``. Each step is kept, so that each claim can be tested alone."""

    def __init__(self, graph: Graph, rewrites: Sequence[GraphRewrite]) -> None:
        self.edits: list[Edit] = []
        self.final, working = graph, graph.copy()
        for rewrite in applying(working, rewrites):
            self.edits.append(Edit(rewrite, self.final, working.copy()))
            self.final = self.edits[-1].after

    def edits_by(self, rewrite: Rewrite) -> list[Edit]:
        """Raises ``RewriteError`` if the rewrite matched nothing."""
        if found := [edit for edit in self.edits if edit.rewrite.name == rewrite.name]:
            return found
        raise unmatched(rewrite)
