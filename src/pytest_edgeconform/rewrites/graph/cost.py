"""The cost of an exported torch graph, counted with the formulas that count a model file."""

import operator
import re
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_edgeconform.formats.cost import Cost, cost_of_graph
from pytest_edgeconform.formats.cost.count import RUNS
from pytest_edgeconform.formats.cost.memory import VIEW_OF
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.xnnpack import WEIGHT

#: How ``torch.export`` names the placeholders of parameters, buffers and constants.
_WEIGHT = re.compile(r"[pbc]_")
#: The ops that run a subgraph once, under some setting such as ``no_grad``.
_WRAPPERS = re.compile(r"wrap|invoke_subgraph|tag_activation_checkpoint|strict_mode")


def cost_of(graph: fx.Graph) -> Cost:
    """What one call of an exported graph costs, going by the shapes that its nodes record.

    The graph may be decomposed or not. Products of constants count too, as PyTorch computes them
    on every call. A view takes no memory, and a dynamic size counts at its upper bound.
    """
    return cost_of_graph(_Reader().read(graph, top=True), "pte")


class _Reader:
    """Reads one torch graph into the graph model that files are read into."""

    def __init__(self) -> None:
        self._values: dict[fx.Node, Any] = {}
        self._owners: dict[StorageWeakRef, Tensor] = {}

    def read(self, graph: fx.Graph, *, top: bool = False) -> Graph:
        inputs: list[Tensor] = []
        nodes = []
        for node in graph.nodes:
            if node.op == "get_attr":
                self._values[node] = self._attribute(node)
            elif node.target is operator.getitem and node.args[0].meta.get("val") is not None:
                self._values[node] = self._values[node.args[0]][node.args[1]]
            elif node.op == "placeholder":
                weight = top and bool(_WEIGHT.match(node.name))
                made = self._define(node, node.meta.get("val"), weight=weight)
                inputs += [] if weight else made
            elif node.op != "output" and (call := self._call(node)):
                nodes.append(call)
        outputs = _among(self._converted(graph.output_node().args), Tensor)
        return Graph("graph", tuple(inputs), outputs, tuple(nodes))

    def _attribute(self, node: fx.Node) -> Any:
        value = node.meta.get("val")
        if value is None and node.graph.owning_module is not None:
            value = operator.attrgetter(str(node.target))(node.graph.owning_module)
        if isinstance(value, fx.GraphModule):
            return _Reader().read(value.graph)
        self._define(node, value, weight=True)
        return self._values[node]

    def _call(self, node: fx.Node) -> Node | None:
        """``None`` for a node that makes no tensor: an assertion, or arithmetic on sizes."""
        outputs = self._define(node, node.meta.get("val"))
        op, args = str(node.target), [*node.args, *node.kwargs.values()]
        if isinstance(node.target, torch._ops.OpOverload):
            rest = node.target._schema.arguments[len(node.args) :]
            args = [*node.args, *(node.kwargs.get(one.name, one.default_value) for one in rest)]
            if "val" not in node.meta and node.target._schema.returns:
                outputs = (Tensor(node.name, "?", None),)
                self._values[node] = outputs[0]
        elif isinstance(node.target, torch._ops.HigherOrderOperator):
            op = f"higher_order.{node.target.name()}"
        if not outputs:
            return None
        args = self._converted(args)
        inputs, subgraphs = _among(args, Tensor), _among(args, Graph)
        attributes = {RUNS: 1} if subgraphs and _WRAPPERS.search(op) else {}
        return Node(node.name, op, inputs, outputs, tuple(args), attributes, subgraphs)

    def _converted(self, arguments: Any) -> Any:
        return fx.node.map_arg(arguments, self._values.get)

    def _define(self, node: fx.Node, value: Any, *, weight: bool = False) -> tuple[Tensor, ...]:
        def convert(one: torch.Tensor) -> Tensor:
            shape = tuple(map(_upper_bound, one.shape))
            details: dict[str, Any] = {WEIGHT: weight}
            tensor = Tensor(
                node.name, str(one.dtype).removeprefix("torch."), shape, details=details
            )
            if one.layout is torch.strided:
                owner = self._owners.setdefault(StorageWeakRef(one.untyped_storage()), tensor)
                if owner is not tensor:
                    details[VIEW_OF] = owner
            return tensor

        self._values[node] = tree_map_only(torch.Tensor, convert, value)
        return _among(self._values[node], Tensor)


def _among[T](values: Any, kind: type[T]) -> tuple[T, ...]:
    return tuple(value for value in tree_leaves(values) if isinstance(value, kind))


def _upper_bound(size: int | torch.SymInt) -> int | str:
    if isinstance(size, int):
        return size
    assert size.node.shape_env
    upper = size.node.shape_env.bound_sympy(size.node.expr).upper
    return int(upper) if upper.is_Integer else "?"
