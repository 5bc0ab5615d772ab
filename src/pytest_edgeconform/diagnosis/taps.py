"""Finds the first wrong op on any backend, by lowering parts of the exported graph again.

It needs no view into the file or the runtime: values between the ops are made outputs.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import fx

from pytest_edgeconform.checks import distance

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: The outputs of one lowering. Two lowerings then search a thousand ops.
_TAPS = 32
#: As outputs these would repeat another, which some delegates get wrong.
_NO_OPS = ("alias", "clone", "contiguous", "detach", "dropout")


@dataclass(frozen=True)
class Part:
    """Some ops as a module of their own, with its inputs and what PyTorch makes of them."""

    module: fx.GraphModule
    ops: list[str]
    inputs: list[Array]
    expected: list[Array]


class Taps:
    """One exported program on one sample."""

    def __init__(self, program: torch.export.ExportedProgram, inputs: Sequence[Array]) -> None:
        # Without in-place ops, a value depends on its node's ancestors and on nothing else.
        self._module = program.run_decompositions({}).module(check_guards=False)
        graph = self._module.graph
        self._given = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        varying = set(self._given)
        for node in graph.nodes:
            if not varying.isdisjoint(node.all_input_nodes):
                varying.add(node)
        self._ops = [node for node in graph.nodes if node in varying and _is_float_op(node)]

    def first_wrong(
        self, run: Callable[[Part], Sequence[Array]], limit: float
    ) -> tuple[fx.Node, bool] | None:
        """The op, and whether it stays wrong once the values before it are outputs too.

        If it does not, it is wrong only when fused with them.
        """
        suspects, culprit = self._ops, None
        while suspects:
            # The last op of each branch, and others at even steps.
            ends = [node for node in suspects if not set(node.users).intersection(suspects)]
            chosen = {*suspects[:: math.ceil(len(suspects) / _TAPS)], *ends[-_TAPS:], culprit}
            tapped = [node for node in self._ops if node in chosen]
            part = self.part(tapped)
            errors = map(distance.error, run(part), part.expected, strict=False)
            wrong = next((place for place, error in enumerate(errors) if error > limit), None)
            if wrong is None:
                return (culprit, False) if culprit else None
            culprit = tapped[wrong]
            open_ = _ancestors([culprit]) - _ancestors(tapped[:wrong]) - {culprit}
            suspects = [node for node in suspects if node in open_]
        return (culprit, True) if culprit else None

    def endings(self, last: fx.Node, sizes: Iterable[int]) -> Iterator[Part]:
        """Parts of about these many ops that end in ``last``, each fed with the right values."""
        before = _ancestors([last])
        ops = [node for node in self._ops if node in before]
        for size in dict.fromkeys(min(size, len(ops)) for size in sizes):
            yield self.part([last], set(ops[:-size]))

    def part(self, results: Sequence[fx.Node], cuts: Collection[fx.Node] = ()) -> Part:
        """The ops that make ``results`` from the program's inputs, or from ``cuts``."""
        needed = _ancestors(results, cuts)
        nodes = [node for node in self._module.graph.nodes if node in needed]
        feeds = [node for node in nodes if node in self._given or node in cuts]
        inner = [node for node in feeds if node in cuts]
        values = dict(zip(inner, self.part(inner).expected if inner else (), strict=True))
        inputs = [(self._given | values)[node] for node in feeds]
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in feeds}
        for node in nodes:
            if node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(graph.call_method("contiguous", (copies[node],)) for node in results))
        module = fx.GraphModule(self._module, graph).eval()
        with torch.no_grad():
            expected = [value.numpy() for value in module(*map(torch.tensor, inputs))]
        ops = [str(node.target) for node in nodes if node not in feeds and node.op != "get_attr"]
        return Part(module, ops, inputs, expected)


def _is_float_op(node: fx.Node) -> bool:
    value, name = node.meta.get("val"), getattr(node.target, "__name__", "").partition(".")[0]
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return is_float and node.op == "call_function" and name not in _NO_OPS


def _ancestors(nodes: Iterable[fx.Node], cuts: Collection[fx.Node] = ()) -> set[fx.Node]:
    """The nodes, and all that they read, back to ``cuts``."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += () if node in cuts else node.all_input_nodes
    return found
