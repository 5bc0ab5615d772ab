"""How much memory a file may claim. A few bytes can declare a tensor of any size.

The limits grow with the file, since a model that needs much memory has many weights too.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pytest_edgeconform.errors import FormatError, UsageError
from pytest_edgeconform.formats.graph import Graph, Model, Node, Tensor
from pytest_edgeconform.formats.liveness import element_bits, peak
from pytest_edgeconform.formats.summary import total_size

#: The environment variable that replaces the limits, in GiB.
VARIABLE = "EDGECONFORM_MAX_MEMORY"
#: What any file may claim, and how many bytes more for each of its own.
BASE, PER_MODEL_BYTE, PER_GOLDEN_BYTE = 512 << 20, 1000, 16

#: Shapes that an ``.onnx`` leaves out are inferred up to this size. Inference copies the weights,
#: and a larger file may claim over 30 GiB anyway.
_INFERRED_UP_TO = 32 << 20
#: Ops whose output takes its size from a constant, whatever the file declares for that output,
#: with the place of that constant among their inputs.
_SHAPED = {"ConstantOfShape": 0, "Expand": 1, "FILL": 0, "BROADCAST_TO": 1}
_REPEATED = {"Tile": 1, "TILE": 1}
_PADDED = {"Pad": 1, "PAD": 1, "PADV2": 1, "MIRROR_PAD": 1}
_RESIZED = {"RESIZE_BILINEAR": 1, "RESIZE_NEAREST_NEIGHBOR": 1}
_OPERANDS = _SHAPED | _REPEATED | _PADDED | _RESIZED
#: More values than a shape or a padding has.
_MAX_OPERAND = 128


def require_runnable(model: Model) -> None:
    """Raise ``FormatError`` if the tensors that ``model`` declares need more memory than it may.

    The need is that of the tensors that are alive at one time, added up over the methods. A
    dynamic dimension counts at its bound, or else at the size that the runtime starts with.
    """
    size = total_size(model)
    if model.format == "onnx" and size <= _INFERRED_UP_TO:
        # If inference fails, the runtime's own refusal will say more.
        with suppress(FormatError):
            _ = [tensor.shape for node in model.nodes() for tensor in node.outputs]
    need = _Need(size)
    total = sum(map(need.of_graph, model.methods.values()))
    largest = max(need.tensors, key=need.tensors.__getitem__, default=None)
    what = f"{model.path} declares tensors that take"
    culprit = f", the largest being {largest.name!r}" if largest else ""
    _require(total, BASE + PER_MODEL_BYTE * size, size, what, culprit)


def require_unpackable(golden: Path, unpacked: int) -> None:
    """Raise ``FormatError`` if a compressed golden may not grow to ``unpacked`` bytes."""
    size = golden.stat().st_size
    _require(unpacked, BASE + PER_GOLDEN_BYTE * size, size, f"the golden {golden} unpacks to")


def _require(need: int, default: int, size: int, what: str, culprit: str = "") -> None:
    chosen = _chosen_limit()
    if need > (limit := chosen or default):
        source = f"that {VARIABLE} sets" if chosen else f"for a file of {size:,} bytes"
        raise FormatError(
            f"{what} {need >> 20:,} MiB{culprit}; the limit {source} is {limit >> 20:,} MiB. "
            f"If you trust the file, set {VARIABLE}={(need >> 30) + 1} (GiB)"
        )


def _chosen_limit() -> int | None:
    if not (text := os.environ.get(VARIABLE)):
        return None
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return math.ceil(float(text) * 2**30)
    raise UsageError(f"{VARIABLE} is {text!r}; it must be a number of GiB above 0")


class _Need:
    """Works out the bytes that graphs and tensors take."""

    def __init__(self, file_size: int) -> None:
        self._file_size = file_size
        self._graphs: dict[Graph, int] = {}
        self.tensors: dict[Tensor, int] = {}

    def of_graph(self, graph: Graph) -> int:
        if graph not in self._graphs:
            # A reader gives ``reserved`` for memory that the runtime sets aside as it loads.
            self._graphs[graph] = max(self._peak(graph), graph.details.get("reserved", 0))
        return self._graphs[graph]

    def _peak(self, graph: Graph) -> int:
        """A tensor lives from the node that makes it, or else the start, to its last reader."""
        end = len(graph.nodes)
        first: dict[Tensor, int] = {}
        last = dict.fromkeys(graph.inputs, 0)
        inner = []
        for step, node in enumerate(graph.nodes):
            first |= {tensor: step for tensor in node.outputs if tensor not in last}
            last |= dict.fromkeys(node.tensors(), step)
            inner.append(max(map(self.of_graph, _called(node)), default=0))
            if elements := _made_by(node):
                self._of_tensor(node.outputs[0], elements)
        last |= dict.fromkeys(graph.outputs, end)
        lives = ((self._of_tensor(one), first.get(one, 0), step) for one, step in last.items())
        return peak(lives, inner)

    def _of_tensor(self, tensor: Tensor, elements: int = 0) -> int:
        if tensor not in self.tensors:
            size = max(elements, _elements(tensor)) * _bits(tensor) // 8
            # Weights are in the file already, unless they are sparse.
            self.tensors[tensor] = 0 if tensor.constant and size <= self._file_size else size
        return self.tensors[tensor]


def _made_by(node: Node) -> int:
    """The elements that a constant operand asks of the node's output; 0 with no such operand."""
    place = _OPERANDS.get(node.op)
    if place is None or place >= len(node.inputs) or not node.outputs:
        return 0
    first, operand = node.inputs[0], node.inputs[place]
    if not (first and operand and operand.load and operand.dtype in ("int32", "int64")):
        return 0
    if _elements(operand) > _MAX_OPERAND:
        return 0
    values: list[int] = operand.load().ravel().tolist()
    if node.op in _PADDED:
        # ONNX lists all the starts and then all the ends; LiteRT lists them in pairs.
        half = len(values) // 2
        ends = (values[:half], values[half:]) if node.op == "Pad" else (values[::2], values[1::2])
        values = [sum(parts) for parts in zip(_sizes(first), *ends, strict=False)]
    elif node.op in _REPEATED:
        values += _sizes(first)
    elif node.op in _RESIZED:
        values += _sizes(first)[::3]  # The batch and the channels.
    return math.prod(max(size, 0) for size in values)


def _called(node: Node) -> Iterator[Graph]:
    yield from node.subgraphs
    if node.delegate and node.delegate.graph:
        yield node.delegate.graph


def _sizes(tensor: Tensor) -> list[int]:
    sizes = tensor.details.get("sizes") or tensor.bounds or (tensor.known and tensor.shape) or ()
    return [size if isinstance(size, int) and size >= 0 else 1 for size in sizes]


def _elements(tensor: Tensor) -> int:
    return math.prod(_sizes(tensor))


def _bits(tensor: Tensor) -> int:
    """An unknown type counts as float32."""
    return element_bits(tensor.dtype if tensor.known else "?") or 32
