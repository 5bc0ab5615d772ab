"""Finds the first node that LiteRT.js gets wrong.

Its build has no switch that keeps later nodes off the GPU, so the file is cut short instead.
"""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING

from pytest_edgeconform import progress
from pytest_edgeconform.backends.base import Culprit, Settings
from pytest_edgeconform.backends.litert.runners import CpuRunner
from pytest_edgeconform.backends.web.litert_runner import LiteRtWebRunner
from pytest_edgeconform.checks.distance import worst
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.formats.graph import Graph, Model, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: The types that the library hands back.
_PASSABLE = ("float32", "int32", "uint8")
#: A node is blamed if it multiplies the error by this much. Less is rounding that adds up.
_JUMP = 4


def bisect(
    model: Model, settings: Settings, inputs: Sequence[Array], method: str
) -> Culprit | None:
    graph, precision = model.methods[method], settings["precision"]
    nodes = list(takewhile(lambda node: not node.subgraphs, graph.nodes))
    feeds = dict(zip(graph.inputs, inputs, strict=True))
    with (
        closing(CpuRunner(model, {}, Policy(), keep=True)) as cpu,
        closing(LiteRtWebRunner(model, settings, Policy())) as web,
    ):
        # Imported once the line above has said what to install, if LiteRT is missing.
        from pytest_edgeconform.backends.litert.cutter import Cutter

        cpu.run(inputs, method)
        cutter = Cutter(model, graph)

        @cache
        def error_after(count: int) -> float | None:
            """That of all that the first nodes hand on. ``None`` where they cannot run alone."""
            kept = nodes[:count]
            values = ((tensor, cpu.value(graph, tensor)) for tensor in _handed_on(graph, count))
            right = {tensor: value for tensor, value in values if value is not None}
            read = {t: a for t, a in feeds.items() if any(t in node.inputs for node in kept)}
            if right and read:
                with progress.step(f"running {count} of {len(nodes)} nodes"), suppress(Refused):
                    web.load(web.options, {"model": cutter.cut(kept, read, right)})
                    return worst(web.evaluate({}, list(read.values())), right.values())
            return None

        def error_near(count: int) -> float:
            errors = (error_after(fewer) for fewer in range(count, 0, -1))
            return next((error for error in errors if error is not None), 0)

        limit = DEFAULT_ERROR[precision] or 0
        first = bisect_left(range(len(nodes)), True, key=lambda i: not error_near(i + 1) <= limit)
        if first < len(nodes) and not error_near(first + 1) < _JUMP * error_near(first):
            return Culprit(nodes[first], precision)
    return None


def _handed_on(graph: Graph, count: int) -> list[Tensor]:
    """The results of the first nodes that later nodes or the caller read."""
    later = {*graph.outputs, *(tensor for node in graph.nodes[count:] for tensor in node.inputs)}
    made = (tensor for node in graph.nodes[:count] for tensor in node.outputs)
    return [tensor for tensor in made if tensor in later and tensor.dtype in _PASSABLE]
