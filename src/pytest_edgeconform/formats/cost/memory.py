"""The most memory that a graph's tensors need at once."""

import math
from collections.abc import Callable, Iterable

from pytest_edgeconform.formats.cost.call import largest_shape
from pytest_edgeconform.formats.cost.figures import Unknown
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.liveness import element_bits, peak
from pytest_edgeconform.formats.onnx import CAPTURED, reads
from pytest_edgeconform.formats.xnnpack import WEIGHT

#: The key in a tensor's ``details`` of the tensor whose memory it is a view of.
VIEW_OF = "view_of"


def peak_bytes(graph: Graph, inside: Callable[[Node], int], *, called: bool = False) -> int:
    """A tensor lives from the op that makes it to the last that reads it, and state always.

    ``inside`` gives what a node needs besides its operands and results. Those of a ``called``
    graph are its caller's, and so are not counted again.
    """
    lives = _Lives(graph)
    skipped = {*graph.inputs, *graph.outputs, *graph.details.get(CAPTURED, ())} if called else set()
    held = ((_bytes(one), *span) for one, span in lives.spans.items() if one not in skipped)
    return peak(held, list(map(inside, graph.nodes)))


class _Lives:
    """The first and the last step at which each tensor that is no weight holds memory."""

    def __init__(self, graph: Graph) -> None:
        self.spans: dict[Tensor, tuple[int, int]] = {}
        self._end = len(graph.nodes)
        self._weights: set[Tensor] = set()
        #: The tensor that was last written to each place in a ``.pte``'s planned memory.
        self._tenants: dict[object, Tensor] = {}
        self._write(graph.inputs, 0)
        for step, node in enumerate(graph.nodes):
            sources = self._read(reads(node), step)
            if not node.delegate and self._prepares_weights(sources, node.outputs):
                self._weights.update(node.outputs)
            self._write(node.outputs, step)
        self._read(graph.outputs, self._end)

    def _is_weight(self, tensor: Tensor) -> bool:
        return tensor.constant or tensor in self._weights or bool(tensor.details.get(WEIGHT))

    def _prepares_weights(self, sources: list[Tensor], results: Iterable[Tensor]) -> bool:
        """Whether an op only packs, casts or rearranges weights, which runtimes do at load."""
        if not sources or not all(map(self._is_weight, sources)):
            return False
        return sum(map(_elements, results)) <= sum(map(_elements, sources))

    def _write(self, tensors: Iterable[Tensor], step: int) -> None:
        for tensor in tensors:
            if not self._is_weight(tensor) and VIEW_OF not in tensor.details:
                first, last = self.spans.get(tensor, (step, step))
                self.spans[tensor] = first, max(last, step)
            if place := tensor.details.get("place"):
                self._tenants[place] = tensor

    def _read(self, tensors: Iterable[Tensor], step: int) -> list[Tensor]:
        owners = list(map(self._owner, tensors))
        for tensor in owners:
            if not self._is_weight(tensor):
                # What is read and was never written is state, which outlives the call.
                first, last = self.spans.get(tensor, (0, self._end))
                self.spans[tensor] = first, max(last, step)
        return owners

    def _owner(self, tensor: Tensor) -> Tensor:
        """A ``.pte`` has no op for a view: the tensor just has the place of its base."""
        owner: Tensor = tensor.details.get(VIEW_OF, tensor)
        if owner in self.spans or self._is_weight(owner):
            return owner
        return self._tenants.get(owner.details.get("place"), owner)


def _elements(tensor: Tensor) -> int:
    return math.prod(largest_shape(tensor))


def _bytes(tensor: Tensor) -> int:
    if tensor.details.get("scalar") or tensor.dtype in ("symint", "resource"):
        return 0
    elements, bits = _elements(tensor), element_bits(tensor.dtype)
    if bits is None:
        raise Unknown(f"{tensor.name} is {tensor}, whose elements have no fixed size")
    return (elements * bits + 7) // 8
