"""Looks inside a LiteRT run: every value on the CPU, and the first node that the GPU gets wrong."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING

from pytest_edgeconform import progress
from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.backends.litert.runners import CpuRunner, GpuRunner
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.diagnosis import cpu
from pytest_edgeconform.formats.graph import Model, Node, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: A node is blamed if it multiplies the error by this much. Less is rounding that adds up.
_JUMP = 4


def intermediates(model: Model, inputs: Sequence[Array], method: str) -> Iterator[cpu.Step]:
    graph = model.methods[method]
    last_use = {tensor: node for node in graph.nodes for tensor in node.tensors()}
    values: dict[Tensor | None, Array | None] = {}
    with closing(CpuRunner(model, {}, Policy(), keep=True)) as runner:
        runner.run(inputs, method)
        for node in graph.nodes:
            values |= {t: runner.value(graph, t) for t in node.tensors() if t not in values}
            yield node, [values.get(t) for t in node.inputs], [values[t] for t in node.outputs]
            values = {t: value for t, value in values.items() if t and last_use[t] is not node}


def bisect(model: Model, settings: Settings, inputs: Sequence[Array], method: str) -> Node | None:
    """Runs the file with its first nodes on the GPU and the rest on the CPU, moving the border."""
    nodes, right = model.methods[method].nodes, cpu.outputs(model, inputs, method)
    with closing(GpuRunner(model, settings, Policy())) as runner:

        def error() -> float:
            return max(map(cpu.error, runner.run(inputs, method), right))

        whole = error()

        @cache
        def error_up_to(last: int) -> float:
            if last in (-1, len(nodes) - 1):
                return 0 if last < 0 else whole
            with progress.step(f"running {last + 1} of {len(nodes)} nodes on the GPU"):
                runner.stop_after(last)
                return error()

        # A tolerance may be tighter than the default.
        limit = min(DEFAULT_ERROR[settings["precision"]] or 0, whole / 2)
        first = bisect_left(range(len(nodes)), True, key=lambda last: error_up_to(last) > limit)
        if first == len(nodes) or error_up_to(first) < _JUMP * error_up_to(first - 1):
            return None
        return nodes[first]
