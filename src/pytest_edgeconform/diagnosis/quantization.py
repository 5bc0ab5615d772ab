"""Ranks the layers of a quantized program by the SQNR that they lose."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pytest_edgeconform.backends.origins import origin_of
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.metrics import MAX_SQNR
from pytest_edgeconform.diagnosis.attempts import attempt
from pytest_edgeconform.diagnosis.modules import observe
from pytest_edgeconform.diagnosis.sketch import Sketch, ordered

if TYPE_CHECKING:
    from torch import fx

    from pytest_edgeconform.formats.graph import Array

_SHOWN = 5


def rank_layers(
    float_module: fx.GraphModule,
    quantized_module: fx.GraphModule,
    inputs: Sequence[Array],
    paths: Mapping[str, str],
) -> list[Finding]:
    """Compare ``program.module()`` with its simulated quantization, node by node. Never raises."""
    return attempt(
        "rank the layers", lambda: _rank(_sqnr(float_module, quantized_module, inputs), paths)
    )


def _source(node: fx.Node) -> fx.Node:
    """The node whose result a quantize or dequantize op carries."""
    while getattr(node.target, "namespace", "") == "quantized_decomposed":
        node = node.all_input_nodes[0]
    return node


def _sqnr(
    float_module: fx.GraphModule, quantized_module: fx.GraphModule, inputs: Sequence[Array]
) -> dict[fx.Node, float]:
    """In dB, for each node's result as its readers get it: after any rounding."""
    exact: dict[str, Sketch] = {}
    kept = {node.name for node in quantized_module.graph.nodes}
    sqnr: dict[fx.Node, float] = {}

    def see_exact(node: fx.Node, array: Array) -> None:
        # The quantizer folds a batch norm into the convolution before it.
        folded = "batch_norm" in node.name and node.name not in kept
        exact[(node.all_input_nodes[0] if folded else node).name] = ordered(array)

    def see_rounded(node: fx.Node, array: Array) -> None:
        source = _source(node)
        if source.name in exact and math.isfinite(
            gap := ordered(array).distance(exact[source.name])
        ):
            sqnr[source] = -20 * math.log10(gap) if gap else MAX_SQNR

    observe(float_module, inputs, see_exact)
    observe(quantized_module, inputs, see_rounded)
    return sqnr


def _rank(sqnr: Mapping[fx.Node, float], paths: Mapping[str, str]) -> list[Finding]:
    # Against an input that is still exact, the first rounding would always look the worst.
    best = max((value for value in sqnr.values() if value < 100), default=MAX_SQNR)
    lost: dict[str, float] = {}
    left: dict[str, float] = {}
    for node, value in sqnr.items():
        entering = min([best, *(sqnr.get(_source(given), best) for given in node.all_input_nodes)])
        module = origin_of(node).module
        layer = paths.get(module, module) or node.name.replace("args_", "input ")
        lost[layer] = lost.get(layer, 0) + max(0.0, entering - value)
        left[layer] = value
    ranked = sorted((pair for pair in lost.items() if pair[1]), key=lambda pair: -pair[1])[:_SHOWN]
    if not ranked:
        return []
    lines = [
        f"  {layer} loses {loss:.1f} dB, and leaves {left[layer]:.1f}" for layer, loss in ranked
    ]
    message = "\n".join(["the layers that lose most SQNR:", *lines])
    remedy = "keep these in float or at more bits, or calibrate on samples like this one"
    return [Finding(Kind.CAUSE, "cause.layers", message, remedy, where=(ranked[0][0],))]
