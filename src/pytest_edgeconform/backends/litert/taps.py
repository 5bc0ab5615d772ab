"""Looks inside a LiteRT run: every value on the CPU, and the first node that the GPU gets wrong."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from pytest_edgeconform import progress
from pytest_edgeconform.backends.base import Culprit, Settings, Step
from pytest_edgeconform.backends.litert import RUNTIME
from pytest_edgeconform.backends.litert.runners import CpuRunner, GpuRunner
from pytest_edgeconform.checks.distance import worst
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.formats.graph import Graph, Model, Node, Tensor
from pytest_edgeconform.profiles.litert import cpu_profile

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: A node is blamed if it multiplies the error by this much. Less is rounding that adds up.
_JUMP = 4
#: How many borders in a row may fail to compile before the search gives up.
_SKIPS = 4
#: How many turns of a loop are looked into.
_MAX_TURNS = 64
_FP32_LIMIT = DEFAULT_ERROR["fp32"] or 0


def _open(model: Model, *, plain: bool = False, keep: bool = False) -> CpuRunner:
    """On the default LiteRT, or on another one here if the file is too new for that."""
    every = RUNTIME.installed({})
    fitting = (one for one in every if not cpu_profile({"version": one}).findings(model))
    version = next(fitting, None) or (every[0] if every else None)
    return CpuRunner(model, {"version": version}, Policy(), plain=plain, keep=keep)


OPENERS = (partial(_open, plain=True), _open)


def steps(model: Model, inputs: Sequence[Array], method: str) -> Iterator[Step]:
    with closing(_open(model, keep=True)) as runner:
        runner.run(inputs, method)
        yield from _walk(runner, model.methods[method])


def _walk(runner: CpuRunner, graph: Graph, depth: int = 0) -> Iterator[Step]:
    """The steps of a graph that has just run, ``depth`` calls below its method."""
    last_use = {tensor: node for node in graph.nodes for tensor in node.tensors()}
    values: dict[Tensor | None, Array | None] = {}
    for node in graph.nodes:
        values |= {t: runner.value(graph, t) for t in node.tensors() if t not in values}
        given = [values.get(tensor) for tensor in node.inputs]
        entered = node.subgraphs and (yield from _enter(runner, node, given, depth))
        shown = replace(node, subgraphs=()) if entered else node
        yield shown, given, [values[tensor] for tensor in node.outputs]
        values = {t: value for t, value in values.items() if t and last_use[t] is not node}


def _enter(
    runner: CpuRunner, node: Node, given: Sequence[Array | None], depth: int
) -> Generator[Step, None, bool]:
    """The steps inside a node. Returns whether they are all that it does."""
    state = [array for array in given if array is not None]
    if len(state) < len(given):
        return False

    def call(
        graph: Graph, sources: Sequence[Tensor | None], arrays: Sequence[Array]
    ) -> Generator[Step, None, list[Any]]:
        runner.run_subgraph(graph, arrays, depth)
        for source, target, array in zip(sources, graph.inputs, arrays, strict=True):
            yield Node(node.id, "IDENTITY", (source,), (target,)), [array], [array]
        results = [runner.value(graph, tensor) for tensor in graph.outputs]
        yield from _walk(runner, graph, depth + 1)
        return results

    if node.op == "STABLEHLO_COMPOSITE":
        yield from call(node.subgraphs[0], node.inputs, state)
    elif node.op in ("IF", "STABLEHLO_CASE"):
        choice = int(not state[0].all()) if node.op == "IF" else int(state[0].item())
        branch = node.subgraphs[choice if 0 <= choice < len(node.subgraphs) else -1]
        yield from call(branch, node.inputs[1:], state[1:])
    elif node.op in ("WHILE", "STABLEHLO_WHILE"):
        (condition, body), sources = node.subgraphs, node.inputs
        for turn in range(_MAX_TURNS + 1):
            if not (yield from call(condition, sources, state))[0].all():
                return True
            if turn < _MAX_TURNS:
                state, sources = (yield from call(body, sources, state)), body.outputs
        return False
    else:
        return False
    return True


def bisect(
    model: Model, settings: Settings, inputs: Sequence[Array], method: str
) -> Culprit | None:
    """Runs the file with its first nodes on the GPU and the rest on the CPU, moving the border.

    fp32 goes first, because there no rounding hides a fault that both precisions have.
    """
    nodes = model.methods[method].nodes
    # The nodes past the border run on these same kernels.
    with closing(CpuRunner(model, settings, Policy())) as cpu:
        right = cpu.run(inputs, method)
    asked = settings["precision"]

    def search(precision: str) -> Culprit | None:
        with closing(GpuRunner(model, {**settings, "precision": precision}, Policy())) as runner:
            error_up_to = _errors(runner, inputs, method, right)
            whole = error_up_to(len(nodes) - 1)
            if precision != asked and whole <= (DEFAULT_ERROR[asked] or 0):
                return None
            # A tolerance may be tighter than the default, and fp16's rounding may add up past it.
            limit = min(whole, 1) / _JUMP if precision == "fp16" else min(_FP32_LIMIT, whole / 2)
            first = bisect_right(range(len(nodes)), limit, key=partial(_near, error_up_to))
            if first < len(nodes) and error_up_to(first) >= _JUMP * error_up_to(first - 1):
                return Culprit(nodes[first], precision)
        return None

    if asked != "fp32":
        # Some files compile in fp16 alone.
        with suppress(Refused):
            if culprit := search("fp32"):
                return culprit
    return search(asked)


def _near(error_up_to: Callable[[int], float], last: int) -> float:
    """Some borders do not compile, though the whole file does. An earlier one stands in."""
    for back in range(_SKIPS):
        with suppress(Refused):
            return error_up_to(last - back)
    return error_up_to(last - _SKIPS)


def _errors(
    runner: GpuRunner, inputs: Sequence[Array], method: str, right: Sequence[Array]
) -> Callable[[int], float]:
    """The outputs' error, by the last node on the GPU. Ask for the whole file's first."""
    count = len(runner.model.methods[method].nodes)

    @cache
    def error_up_to(last: int) -> float:
        if last < 0:
            return 0
        with progress.step(f"running {last + 1} of {count} nodes on the GPU"):
            if last < count - 1:
                runner.stop_after(last)
            return worst(runner.run(inputs, method), right)

    return error_up_to
