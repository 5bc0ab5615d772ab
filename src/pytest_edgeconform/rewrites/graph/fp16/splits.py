"""Decides whose sums to split, and how finely, from what each adds to the error."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from glob import escape

from pytest_edgeconform.diagnosis.fp16.ranking import Ranking
from pytest_edgeconform.diagnosis.fp16.simulation import Cause, Rounding
from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.fp16 import sums
from pytest_edgeconform.rewrites.graph.normal import aten

#: A split is worth its ops if it takes away this share of the variance that is left.
_WORTH, _WORTH_FINELY = 0.01, 0.1
#: Past this many globs a recipe's line is hard to read, and ``split_long_sums`` is not limited.
_GLOBS = 3
#: The most pieces that ``split_sums_finely`` may add, as each is a dispatch on the GPU.
_PIECES = 300


def blamed(what: str, share: float) -> str:
    """The reason for a rewrite, where ``what`` has this share of the variance."""
    return f"in a simulation of fp16, {what} add {share:.0%} of the error's variance"


def _added(rounding: Rounding, most: int) -> int:
    """About how many more products it takes to split this sum."""
    outputs, terms = rounding.node.meta["val"].numel(), rounding.terms
    if rounding.node.target is not aten.convolution.default and sums.stacks(terms, most, outputs):
        return 2
    return math.ceil(terms / most) - 1


@dataclass
class _Layers:
    """The sums of the modules at one glob, and the most terms that they are to keep."""

    glob: str
    sums: list[Rounding]
    most: float = math.inf

    def variance(self, most: float) -> float:
        """It goes with a sum's length, and each level of pairs counts as two more terms."""
        kept = (min(most, one.terms) for one in self.sums)
        return sum(
            one.variance * (terms + 2 * math.log2(one.terms / terms)) / one.terms
            for one, terms in zip(self.sums, kept, strict=True)
        )

    def pieces(self, most: int) -> int:
        return sum(_added(one, most) for one in self.sums)


class Splits:
    """Splits first the sums that take away the most variance for each op that they add.

    It stops once the error is predicted to be ``goal`` times what it was.
    """

    def __init__(self, ranking: Ranking, goal: float) -> None:
        self._ranking = ranking
        found = defaultdict[str, list[Rounding]](list)
        for rounding in ranking.roundings:
            if rounding.cause is Cause.SUMS and rounding.terms:
                # The same layer of every block is one glob, unless it has no name of its own.
                path = escape(ranking.module_of(rounding))
                found[re.sub(r"(?<=\.)\d+(?=\.)", "*", path)].append(rounding)
        self._layers = [_Layers(glob, roundings) for glob, roundings in found.items()]
        self._left = sum(rounding.variance for rounding in ranking.roundings)
        self._aim = self._left * goal**2

    def chosen(self) -> list[tuple[GraphRewrite, str]]:
        """The rewrites, limited to their modules, each with the reason for it."""
        coarse = self._split(sums.LONG, _WORTH, math.inf, len(self._layers))
        if len(coarse) > _GLOBS or not all(one.glob for one in coarse):
            self._split(sums.LONG, 0, math.inf, len(self._layers), everywhere=True)
        fine = self._split(sums.SHORT, _WORTH_FINELY, _PIECES, _GLOBS)
        coarse = [one for one in self._layers if one.most == sums.LONG]
        pairs = (sums.split_sums_finely, fine), (sums.split_long_sums, coarse)
        return [self._limited(rewrite, layers) for rewrite, layers in pairs if layers]

    def _split(
        self, most: int, worth: float, pieces: float, count: int, *, everywhere: bool = False
    ) -> list[_Layers]:
        def gain(one: _Layers) -> float:
            return one.variance(one.most) - one.variance(most)

        taken: list[_Layers] = []
        for one in sorted(self._layers, key=lambda one: -gain(one) / (1 + one.pieces(most))):
            needed = self._left > self._aim and gain(one) > worth * self._left
            fits = len(taken) < count and one.pieces(most) <= pieces
            if gain(one) > 0 and fits and (needed or everywhere):
                self._left, pieces = self._left - gain(one), pieces - one.pieces(most)
                one.most = most
                taken.append(one)
        return taken

    def _limited(self, rewrite: GraphRewrite, layers: list[_Layers]) -> tuple[GraphRewrite, str]:
        share = self._ranking.share(each for one in layers for each in one.sums)
        globs = [one.glob for one in layers]
        if len(globs) > _GLOBS or not all(globs):
            return rewrite, blamed("long running sums", share)
        return rewrite.within(*globs), blamed(f"the running sums of {', '.join(globs)}", share)
