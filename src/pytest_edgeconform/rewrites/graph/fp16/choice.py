"""Chooses the rewrites that a program needs to pass in fp16, from a simulation of its rounding."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor, fx

from pytest_edgeconform.diagnosis.fp16.ranking import LIMIT, Ranking
from pytest_edgeconform.diagnosis.fp16.simulation import Cause, Rounding
from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.fp16.attention import centre_attention
from pytest_edgeconform.rewrites.graph.fp16.masks import shrink_masks
from pytest_edgeconform.rewrites.graph.fp16.norms import shrink_norms, shrink_residual_stream
from pytest_edgeconform.rewrites.graph.fp16.splits import Splits, blamed
from pytest_edgeconform.rewrites.graph.fp16.stems import IMAGE_CHANNELS, convolve_differences
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.library import Cure
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.values.attention import attention_as_products

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: The share of the limit that is aimed for. The largest error varies much from input to input.
_AIM = 0.4
#: Where an overflow explains the failure, rounding is left alone up to this share of the limit.
_ENOUGH = 0.75
#: A rewrite is worth its ops if what it cures has this share of the variance.
_WORTH = 0.05


def fp16_cures(graph: Graph, inputs: Sequence[Array | Tensor], error: float = 0.0) -> list[Cure]:
    """The exact rewrites that the simulation points to, for a graph whose file fails in fp16.

    ``graph`` has the other rewrites that the file has, and is left as it is. ``inputs`` is the
    sample that fails worst, and ``error`` the file's error on it, where that is known. Each rewrite
    matches after those before it. The list is empty if none would help.
    """
    trial = _Trial(graph.copy(), [])
    ranking = trial.ranked(inputs)
    for rewrite, rounding in _for_overflows(ranking.roundings):
        place = ranking.module_of(rounding) or "the top module"
        why = f"a value reaches {rounding.peak:.3g} in {place}, and fp16 ends at 65504"
        trial.adopt(rewrite, why)
    # After an overflow, the file's error says nothing of its rounding.
    error = max(ranking.error, error if not trial.cures and math.isfinite(error) else 0)
    if not ranking.error or error <= LIMIT * (_ENOUGH if trial.cures else _AIM):
        return trial.cures
    trial, centred = _centred(trial, ranking, inputs)
    error *= centred.error / ranking.error
    for rewrite, why in Splits(centred, LIMIT * _AIM / error).chosen() if error else ():
        trial.adopt(rewrite, why)
    return trial.cures


@dataclass
class _Trial:
    """A graph, with the rewrites that it has been given so far."""

    graph: Graph
    cures: list[Cure]

    def adopt(self, rewrite: GraphRewrite, why: str) -> bool:
        if matched := bool(rewrite.edit(self.graph)):
            self.cures.append(Cure(rewrite, why))
        return matched

    def copy(self) -> _Trial:
        return _Trial(self.graph.copy(), list(self.cures))

    def ranked(self, inputs: Sequence[Array | Tensor]) -> Ranking:
        return Ranking(self.graph.program(), inputs, self.graph.paths)


def _centred(
    trial: _Trial, ranking: Ranking, inputs: Sequence[Array | Tensor]
) -> tuple[_Trial, Ranking]:
    """With the rewrites that make sums smaller, where those count, and what is left after them."""
    count = len(trial.cures)
    if (share := ranking.share(filter(_in_attention, ranking.roundings))) >= _WORTH:
        why = blamed("attention's products", share)
        trial.adopt(attention_as_products, f"{why}, and only products can be centred or split")
        trial.adopt(centre_attention, why)
    if (share := ranking.share(filter(_in_stem, ranking.roundings))) >= _WORTH:
        other = trial.copy()
        adopted = other.adopt(convolve_differences, blamed("the first convolution's sums", share))
        # It does harm where the input is not smooth.
        if adopted and _stem_odds(after := other.ranked(inputs)) < _stem_odds(ranking) / 2:
            return other, after
    return trial, trial.ranked(inputs) if len(trial.cures) > count else ranking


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


def _in_stem(rounding: Rounding) -> bool:
    node = rounding.node
    if rounding.cause is not Cause.SUMS or node.target is not aten.convolution.default:
        return False
    return bool(node.all_input_nodes[0].meta["val"].shape[1] <= IMAGE_CHANNELS)


def _stem_odds(ranking: Ranking) -> float:
    """The stem's variance, in units of the later layers' that no rewrite here changes."""
    stem, rest = [], []
    for one in ranking.roundings:
        if _in_stem(one):
            stem.append(one)
        elif one.weighted or one.node.target is aten.native_layer_norm.default:
            rest.append(one)
    return ranking.share(stem) / max(ranking.share(rest), 1e-9)
