"""Adds up the cost of a graph, through its subgraphs and its delegates' payloads."""

import importlib
import math
from collections.abc import Callable, Iterator
from functools import cache

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats import onnx
from pytest_edgeconform.formats.cost.call import Call, largest_shape
from pytest_edgeconform.formats.cost.figures import FIGURES, Cost, Unknown
from pytest_edgeconform.formats.cost.memory import peak_bytes
from pytest_edgeconform.formats.graph import Graph, Model, Node
from pytest_edgeconform.formats.pte import Jump

#: The attribute that says how often a node runs its subgraphs, where its maker knows that.
RUNS = "cost.runs"

#: The ops that run one of their subgraphs, and those that run their only one once.
_BRANCHES = ("If", "IF", "STABLEHLO_CASE", "higher_order.cond")
_CALLS = ("STABLEHLO_COMPOSITE", "CALL", "CALL_ONCE")


def cost_of(model: Model) -> Cost:
    """The cost of a model file. With several methods, each figure is the largest among them."""
    costs = costs_by_method(model).values()
    unknown = {figure: why for cost in costs for figure, why in cost.unknown.items()}
    multiply_adds, peak, ops = (
        None if figure in unknown else max(getattr(cost, figure) for cost in costs)
        for figure in FIGURES
    )
    dearest = max(costs, key=lambda cost: cost.multiply_adds or 0).dearest if multiply_adds else ""
    return Cost(multiply_adds, peak, ops, unknown, dearest)


def costs_by_method(model: Model) -> dict[str, Cost]:
    """The cost of one call of each method of a model file."""
    if model.format == "onnx":
        model = onnx.inlined(model)
    return {name: cost_of_graph(graph, model.format) for name, graph in model.methods.items()}


def cost_of_graph(graph: Graph, format: str) -> Cost:
    """The cost of one call of a graph whose ops are spelled as in files of this format."""
    counter, unknown = _Counter(format), {}

    def counted(figure: str, count: Callable[[Graph], int]) -> int | None:
        try:
            return count(graph)
        # An ONNX file's types are inferred on first use, which fails if they contradict.
        except (Unknown, FormatError) as reason:
            unknown[figure] = str(reason)
            return None

    multiply_adds = counted("multiply_adds", counter.multiply_adds)
    peak, ops = counted("peak_bytes", counter.peak), counted("ops", _ops)
    return Cost(multiply_adds, peak, ops, unknown, counter.dearest() if multiply_adds else "")


class _Counter:
    """Counts each graph once, however many nodes call it."""

    def __init__(self, format: str) -> None:
        self._table = importlib.import_module(f"{__package__}.{format}")
        self.multiply_adds = cache(self._multiply_adds)
        self.peak = cache(self._peak)
        self._products: dict[Node, int] = {}

    def dearest(self) -> str:
        """Names the op with the most multiply-adds among those counted."""
        node = max(self._products, key=self._products.__getitem__)
        return f"{node.op} at {str(node.origin) or f'node {node.id}'} ({self._products[node]:,})"

    def _multiply_adds(self, graph: Graph) -> int:
        counts = {node: self._of_node(node) for node in graph.nodes}
        if looped := next((node for node in _looped(graph) if counts[node]), None):
            raise Unknown(f"{looped.op} is in a loop, whose length is decided at run time")
        return sum(counts.values())

    def _of_node(self, node: Node) -> int:
        if node.delegate:
            return self.multiply_adds(_payload(node))
        try:
            if node.subgraphs:
                inner = list(map(self.multiply_adds, node.subgraphs))
                return (
                    max(inner) if node.op in _BRANCHES else sum(inner) and sum(inner) * _runs(node)
                )
            if formula := self._table.formula_for(node.op):
                return self._products.setdefault(node, int(formula(Call(node))))
        except ArithmeticError, AttributeError, LookupError, TypeError, ValueError:
            raise Unknown(f"the operands of {node.op} at {node.id} do not fit that op") from None
        if self._table.is_free(node.op):
            return 0
        raise Unknown(f"there is no formula for {node.op}")

    def _peak(self, graph: Graph, called: bool = False) -> int:
        return peak_bytes(graph, self._inside, called=called)

    def _inside(self, node: Node) -> int:
        graphs = (_payload(node),) if node.delegate else node.subgraphs
        return max((self.peak(graph, True) for graph in graphs), default=0)


def _payload(node: Node) -> Graph:
    """The graph that a delegate runs, if its shapes hold for the largest inputs."""
    graph = _opened(node)
    for tensor in filter(None, node.inputs):
        if "?" in (tensor.shape or ()):
            stored = {math.prod(largest_shape(end)) for end in graph.inputs}
            if math.prod(largest_shape(tensor)) not in stored:
                raise Unknown(f"the payload of {node.id} does not hold its largest shapes")
    return graph


def _opened(node: Node) -> Graph:
    assert node.delegate
    if node.delegate.graph is None:
        raise Unknown(f"the {node.delegate.id} payload is opaque")
    return node.delegate.graph


def _ops(graph: Graph) -> int:
    total, pending, seen = 0, [graph], {graph}
    while pending:
        for node in pending.pop().nodes:
            hidden = len(node.origin.hidden)
            total += hidden if node.delegate else 1
            called = {_opened(node)} if node.delegate and not hidden else set(node.subgraphs)
            pending += called - seen
            seen |= called
    return total


def _looped(graph: Graph) -> Iterator[Node]:
    """The nodes of a ``.pte`` that a backward jump may run again."""
    steps = graph.details.get("steps", ())
    for index, step in enumerate(steps):
        if isinstance(step, Jump):
            yield from (one for one in steps[step.destination : index] if isinstance(one, Node))


def _runs(node: Node) -> int:
    """The most times that a node runs its subgraphs."""
    if node.op in _CALLS or RUNS in node.attributes:
        return int(node.attributes.get(RUNS, 1))
    if node.op == "Scan" and node.attributes[onnx.OPSET] > 8:
        axes = node.attributes.get("scan_input_axes") or (0,)
        return Call(node).shape(-1)[axes[-1]]
    # Exporters write the largest integer for a loop that only its condition ends.
    limit = node.inputs[0] if node.op == "Loop" else None
    if limit and limit.load and (trips := int(limit.load().item())) < 2**31 - 1:
        return max(trips, 0)
    raise Unknown(f"{node.op} at {node.id} is a loop, whose length is decided at run time")
