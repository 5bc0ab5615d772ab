"""Chooses the rewrites that a program needs to pass in fp16, from a simulation of its rounding."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from glob import escape
from typing import TYPE_CHECKING

from torch import Tensor, fx

from pytest_edgeconform.diagnosis.fp16.ranking import LIMIT, Ranking
from pytest_edgeconform.diagnosis.fp16.simulation import Cause, Rounding
from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.fp16 import sums
from pytest_edgeconform.rewrites.graph.fp16.attention import centre_attention
from pytest_edgeconform.rewrites.graph.fp16.masks import shrink_masks
from pytest_edgeconform.rewrites.graph.fp16.norms import shrink_norms, shrink_residual_stream
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.library import Cure
from pytest_edgeconform.rewrites.graph.normal import aten

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: The share of the limit that is aimed for. The largest error varies much from input to input.
_AIM = 0.4
#: A rewrite is worth its ops if it takes away this share of the variance that is left.
_WORTH = 0.05
#: Past this many globs a recipe's line is hard to read, and ``split_long_sums`` is not limited.
_GLOBS = 3
#: The most pieces that ``split_sums_finely`` may add, as each is a dispatch on the GPU.
_PIECES = 400


def fp16_cures(graph: Graph, inputs: Sequence[Array | Tensor], error: float = 0.0) -> list[Cure]:
    """The exact rewrites that the simulation points to, for a graph whose file fails in fp16.

    ``graph`` has the other rewrites that the file has, and is left as it is. ``inputs`` is the
    sample that fails worst, and ``error`` the file's error on it, where that is known. Each rewrite
    matches after those before it. The list is empty if none would help.
    """
    graph, cures = graph.copy(), list[Cure]()

    def adopt(rewrite: GraphRewrite, why: str) -> bool:
        if matched := bool(rewrite.edit(graph)):
            cures.append(Cure(rewrite, why))
        return matched

    ranking = Ranking(graph.program(), inputs, graph.paths)
    for rewrite, rounding in _for_overflows(ranking.roundings):
        place = ranking.module_of(rounding) or "the top module"
        adopt(rewrite, f"a value reaches {rounding.peak:.3g} in {place}, and fp16 ends at 65504")
    # After an overflow, the file's error says nothing of its rounding.
    error = max(ranking.error, error if not cures and math.isfinite(error) else 0)
    if error <= LIMIT * (0.75 if cures else _AIM):
        return cures
    share = _share(ranking, filter(_in_attention, ranking.roundings))
    if share >= _WORTH and adopt(centre_attention, _why("attention's products", share)):
        centred = Ranking(graph.program(), inputs, graph.paths)
        error, ranking = error * centred.error / ranking.error, centred
    for rewrite, why in _Splits(ranking, error).chosen():
        adopt(rewrite, why)
    return cures


def _for_overflows(roundings: Sequence[Rounding]) -> Iterable[tuple[GraphRewrite, Rounding]]:
    past = [rounding for rounding in roundings if rounding.peak]
    harmful = [one for one in past if one.harmful and one.cause is not Cause.CONSTANTS]
    meant_for = [
        (shrink_masks, [one for one in past if one.cause is Cause.CONSTANTS]),
        (shrink_residual_stream, list(filter(_in_stream, harmful))),
        (shrink_norms, list(filter(_in_norm, harmful))),
    ]
    return [(rewrite, found[0]) for rewrite, found in meant_for if found]


def _in_stream(rounding: Rounding) -> bool:
    node = rounding.node
    masked = rounding.peak >= 1e8
    return node.target is aten.add.Tensor and isinstance(node.args[1], fx.Node) and not masked


def _in_norm(rounding: Rounding) -> bool:
    node = rounding.node
    if node.target is aten.mul.Tensor:
        return node.args[0] is node.args[1]
    return node.target in (
        aten.pow.Tensor_Scalar,
        aten.native_layer_norm.default,
        aten.native_group_norm.default,
    )


def _in_attention(rounding: Rounding) -> bool:
    return rounding.cause is Cause.SUMS and not rounding.weighted


def _share(ranking: Ranking, some: Iterable[Rounding]) -> float:
    total = sum(rounding.variance for rounding in ranking.roundings)
    return sum(rounding.variance for rounding in some) / total if total else 0.0


def _why(what: str, share: float) -> str:
    return f"in a simulation of fp16, {what} add {share:.0%} of the error's variance"


@dataclass
class _Layers:
    """The sums of the modules at one glob, and the most terms that they are to keep."""

    glob: str
    sums: list[Rounding]
    most: float = math.inf

    def variance(self, most: float) -> float:
        """A sum's variance goes with its length."""
        return sum(one.variance * min(1, most / one.terms) for one in self.sums)

    def pieces(self, most: float) -> int:
        return sum(max(0, math.ceil(one.terms / most) - 1) for one in self.sums)


class _Splits:
    """Splits first the sums that take away the most variance for each op that they add."""

    def __init__(self, ranking: Ranking, error: float) -> None:
        self._ranking = ranking
        found = defaultdict[str, list[Rounding]](list)
        for rounding in ranking.roundings:
            if rounding.cause is Cause.SUMS and rounding.terms:
                # The same layer of every block is one glob, unless it has no name of its own.
                path = escape(ranking.module_of(rounding))
                found[re.sub(r"(?<=\.)\d+(?=\.)", "*", path)].append(rounding)
        self._layers = [_Layers(glob, roundings) for glob, roundings in found.items()]
        self._left = sum(rounding.variance for rounding in ranking.roundings)
        self._aim = self._left * (LIMIT * _AIM / error) ** 2 if error else math.inf

    def chosen(self) -> list[tuple[GraphRewrite, str]]:
        coarse = self._split(sums.LONG, _WORTH / 5, math.inf, len(self._layers))
        if len(coarse) > _GLOBS or not all(one.glob for one in coarse):
            self._split(sums.LONG, 0, math.inf, len(self._layers), everywhere=True)
        fine = self._split(sums.SHORT, 2 * _WORTH, _PIECES, _GLOBS)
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
            if gain(one) and fits and (needed or everywhere):
                self._left, pieces = self._left - gain(one), pieces - one.pieces(most)
                one.most = most
                taken.append(one)
        return taken

    def _limited(self, rewrite: GraphRewrite, layers: list[_Layers]) -> tuple[GraphRewrite, str]:
        share = _share(self._ranking, (each for one in layers for each in one.sums))
        globs = [one.glob for one in layers]
        if len(globs) > _GLOBS or not all(globs):
            return rewrite, _why("long running sums", share)
        return rewrite.within(*globs), _why(f"the running sums of {', '.join(globs)}", share)
