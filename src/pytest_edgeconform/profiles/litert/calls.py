"""The view of one op call that an op's checks get."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.formats.graph import Graph, Node, Tensor

type Shape = tuple[int, ...]

#: The GPU holds each tensor as batch, height, width and channels. By rank: where each axis goes.
#: This is not where broadcasting puts them, which is behind most of its wrong results.
AXES = ("", "B", "BC", "BWC", "BHWC")


def sizes(tensor: Tensor) -> Shape:
    """A dynamic dimension has the size that the file stores for it."""
    shape: Shape = tensor.details["sizes"]
    return shape


def held(shape: Shape) -> dict[str, int]:
    """The sizes past 1, by the GPU's axis."""
    return {axis: size for axis, size in zip(AXES[len(shape)], shape, strict=True) if size > 1}


def misplaced(shape: Shape, result: Shape, axes: str | None = None) -> tuple[int, ...]:
    """The axes of an operand that the GPU does not line up with the same axes of the result."""
    ours, theirs = axes or AXES[len(shape)], AXES[len(result)]
    return tuple(i for i in range(-len(shape), 0) if shape[i] > 1 and ours[i] != theirs[i])


def varies(constant: Tensor, axes: tuple[int, ...]) -> bool:
    """Whether a constant's values change along those axes. Reading them imports numpy."""
    if not axes or constant.load is None:
        return bool(axes)
    values = constant.load()
    return bool((values.min(axes) != values.max(axes)).any())


class Wiring:
    """The calls of one graph, and how they are connected."""

    def __init__(self, graph: Graph) -> None:
        self.outputs = set(graph.outputs)
        self.calls: list[Call] = []
        self.makers: dict[Tensor | None, Call] = {}
        self.readers: dict[Tensor | None, list[Call]] = defaultdict(list)
        halves: dict[Tensor | None, Tensor] = {}
        for node in graph.nodes:
            source = node.inputs[0] if node.op == "DEQUANTIZE" and node.inputs else None
            if source and source.constant and source.dtype == "float16":
                halves |= dict.fromkeys(node.outputs, source)
                continue
            call = Call(node, tuple(halves.get(tensor, tensor) for tensor in node.inputs), self)
            self.calls.append(call)
            self.makers |= dict.fromkeys(node.outputs, call)
            for tensor in set(call.inputs):
                self.readers[tensor].append(call)


class Call(NamedTuple):
    """One node as the accelerator sees it: a dequantized float16 constant is a constant."""

    node: Node
    inputs: tuple[Tensor | None, ...]
    wiring: Wiring

    @property
    def computed(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor and not tensor.constant]

    @property
    def activation(self) -> str:
        """The fused activation, if it has one."""
        return str(self.option("fused_activation_function", "NONE")).removeprefix("NONE")

    def operand(self, position: int) -> Tensor:
        if (tensor := self.inputs[position]) is None:
            raise LookupError(position)
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def shape(self, position: int) -> Shape:
        return sizes(self.operand(position))

    @property
    def result(self) -> Shape:
        return sizes(self.node.outputs[0])

    def values(self, position: int) -> tuple[int, ...]:
        """A small integer constant: axes, a shape or paddings."""
        values: tuple[int, ...] = self.operand(position).details["values"]
        return values

    def option(self, name: str, default: Any = 0) -> Any:
        return self.node.attributes.get(name, default)


#: Yields what is wrong with a call, the worst first. Only the first that holds counts.
type Check = Callable[[Call], Iterator[Finding]]
