"""Which nodes of an ONNX graph matter, which are constant, and which only work out shapes."""

from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.onnx import reads

_SHAPE_READERS = ("Shape", "Size")
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "DequantizeLinear")
_SIZED_BY_DATA = ("NonZero", "Unique", "Compress", "NonMaxSuppression")
#: By op, the position from which its operands are sizes or axes, which shape its result.
_FIRST_SIZE_OPERAND = {"Range": 0, "ConstantOfShape": 0} | dict.fromkeys(
    (
        *("Reshape", "Expand", "Slice", "Split", "Squeeze", "Unsqueeze", "Tile", "Pad", "Resize"),
        *("TopK", "Trilu", "CumSum", "DFT", "OneHot"),
        *(f"Reduce{kind}" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2")),
    ),
    1,
)


def size_operands(node: Node) -> list[Tensor]:
    """The operands whose values shape the node's result."""
    return list(filter(None, node.inputs[_FIRST_SIZE_OPERAND.get(node.op, len(node.inputs)) :]))


def needed(graph: Graph, tensors: tuple[Tensor, ...]) -> list[Node]:
    """The nodes that ``tensors`` depend on, in order."""
    wanted, nodes = set(tensors), []
    for node in reversed(graph.nodes):
        if wanted.intersection(node.outputs):
            wanted.update(reads(node))
            nodes.append(node)
    return nodes[::-1]


def value_nodes(graph: Graph, varying: frozenset[Tensor] = frozenset()) -> set[Node]:
    """The nodes, in subgraphs too, whose result depends on the values of the graph's inputs.

    Every other node computes from shapes and constants alone.
    """
    values, nodes = {*varying, *graph.inputs}, set()
    for node in graph.nodes:
        if node.op not in _SHAPE_READERS and not values.isdisjoint(reads(node)):
            values.update(node.outputs)
            nodes.add(node)
        for subgraph in node.subgraphs:
            nodes |= value_nodes(subgraph, frozenset(values.intersection(reads(node))))
    return nodes


class Flow:
    """What the runtime knows of each tensor when it places nodes. Give it each node in order."""

    def __init__(self) -> None:
        #: Those that the optimizer computes while it loads the file.
        self._folded: set[Tensor] = set()
        #: Those whose shape it can then tell, though the file may not.
        self._sized: set[Tensor] = set()

    def constant(self, tensor: Tensor) -> bool:
        return tensor.constant or tensor in self._folded

    def folds(self, node: Node) -> bool:
        """Whether the optimizer can compute the node, given a CPU kernel."""
        if node.op in _SHAPE_READERS:
            return all(map(self._has_fixed_shape, reads(node)))
        foldable = not node.subgraphs and not node.op.startswith(_NEVER_FOLDED)
        return foldable and all(map(self.constant, reads(node)))

    def add(self, node: Node, folded: bool) -> None:
        given = reads(node)
        if folded:
            self._folded.update(node.outputs)
        if (
            not node.subgraphs
            and node.op not in _SIZED_BY_DATA
            and all(map(self._has_fixed_shape, given))
            and all(map(self.constant, size_operands(node)))
        ):
            self._sized.update(node.outputs)

    def _has_fixed_shape(self, tensor: Tensor) -> bool:
        return tensor in self._sized or self.constant(tensor) or tensor.numel is not None
