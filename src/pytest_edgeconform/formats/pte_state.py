"""The buffers that a method of a ``.pte`` keeps from one run to the next.

The file does not mark them. A mutated buffer is a tensor that is read before anything has
written it, and that is neither an input nor a constant.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from pytest_edgeconform.formats import vulkan
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.pte import Move

#: Fills its first argument, a row in each turn of a loop.
_COPY_ROW = "executorch_prim::et_copy_index.tensor"


class Buffer(NamedTuple):
    """A buffer that the model mutates."""

    tensor: Tensor
    #: Its name in the PyTorch model. Empty unless it was lowered with its name.
    name: str
    #: Whether the file stores the value that it has before the first run.
    initialized: bool
    #: The first node that reads it.
    reader: Node


def place(tensor: Tensor) -> Hashable:
    """What stands for the tensor's memory, which a view shares with its base."""
    found: Hashable = tensor.details.get("place", tensor) if tensor.numel else tensor
    return found


def mutable_buffers(graph: Graph) -> Iterator[Buffer]:
    """The mutated buffers that a method reads, those inside Vulkan payloads included."""
    known = set(map(place, graph.inputs))
    for step in graph.details.get("steps", graph.nodes):
        if isinstance(step, Move):
            known.add(place(step.target))
        if not isinstance(step, Node):
            continue
        kernel = step.attributes.get("kernel", "")
        if kernel == _COPY_ROW:
            known.update(map(place, vulkan.tensors_in(step.args[:1])))
        in_place = kernel.partition(".")[0].endswith("_") and kernel != "aten::copy_"
        for tensor in vulkan.tensors_in(step.args if in_place else step.inputs):
            if place(tensor) not in known and _holds_state(tensor):
                known.add(place(tensor))
                details = tensor.details
                yield Buffer(tensor, details.get("buffer", ""), bool(details.get("initial")), step)
        known.update(map(place, step.outputs))
        if step.delegate and step.delegate.id == vulkan.DELEGATE and step.delegate.graph:
            yield from mutable_buffers(step.delegate.graph)


def _holds_state(tensor: Tensor) -> bool:
    return bool(tensor.numel) and not (
        tensor.constant or tensor.dtype == "symint" or "scalar" in tensor.details
    )
