"""The graph model that every file format is read into."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.names import remember

if TYPE_CHECKING:
    from numpy.typing import NDArray

    type Array = NDArray[Any]

#: A fixed size, or the name of a dynamic one (``"?"`` where the file gives it no name).
type Dim = int | str


@dataclass(frozen=True, slots=True)
class Quantization:
    """``real = scale * (stored - zero_point)``, per tensor or along ``axis``."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int | None = None


@dataclass(eq=False, slots=True)
class Tensor:
    """A value in a graph. Nodes that share a value share the object, so compare with ``is``."""

    name: str
    #: numpy's spelling where it has one: ``float32``, ``int64``, ``bool``, ``bfloat16``.
    dtype: str
    #: ``None`` where the file gives no rank.
    shape: tuple[Dim, ...] | None
    #: Dimensions from outermost to innermost in memory; ``None`` for row-major.
    dim_order: tuple[int, ...] | None = None
    #: The largest size of each dimension, where the file bounds a dynamic shape.
    bounds: tuple[int, ...] | None = None
    quantization: Quantization | None = None
    #: Set on constants only. Reads the stored values, which nothing else touches.
    load: Callable[[], Array] | None = None
    #: Facts that only one format has.
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def constant(self) -> bool:
        return self.load is not None

    @property
    def known(self) -> bool:
        """Whether ``dtype`` and ``shape`` can be read without inferring them first."""
        return True

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def numel(self) -> int | None:
        """The largest number of elements, or ``None`` where the file does not bound it."""
        sizes = self.bounds or self.shape
        if sizes is None or any(isinstance(size, str) for size in sizes):
            return None
        return math.prod(int(size) for size in sizes)

    def __str__(self) -> str:
        dims = "..." if self.shape is None else ",".join(map(str, self.shape))
        order = f"@{','.join(map(str, self.dim_order))}" if self.dim_order else ""
        return f"{self.dtype}[{dims}]{order}"


@dataclass(frozen=True, slots=True)
class Origin:
    """Where in the PyTorch model a node came from. Any part may be unknown."""

    #: A path such as ``blocks.3.norm1``.
    module: str = ""
    #: A file name without its folder, and a line: ``model.py:88``.
    source: str = ""
    #: Why the partitioner left the node on the CPU, in its own words.
    reason: str = ""
    #: For a call of an opaque delegate: the ops that were handed to it.
    hidden: tuple[HiddenOp, ...] = ()

    def __post_init__(self) -> None:
        remember(self.module)
        remember(self.source)

    def __str__(self) -> str:
        if self.module and self.source:
            return f"{self.module} ({self.source})"
        return self.module or self.source


@dataclass(frozen=True, slots=True)
class HiddenOp:
    """An op inside an opaque payload, as the lowerer saw it go in."""

    op: str
    rank: int
    origin: Origin


@dataclass(eq=False, slots=True)
class Delegate:
    """A part of a program that is handed to an accelerator's backend as one payload."""

    id: str
    size: int
    #: ``None`` for a payload that we cannot look into.
    graph: Graph | None = None
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Node:
    """One op call, or one call of a delegate."""

    #: Unique in the file, and the same on every read: ``forward/3``, ``forward/0/12``.
    id: str
    #: In the format's own spelling: ``aten.add.Tensor``, ``CONV_2D``, ``MatMul``.
    op: str
    #: ``None`` holds the place of an optional input that is left out.
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    #: For formats with positional calls: every argument as serialized, outputs included.
    args: tuple[Any, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    subgraphs: tuple[Graph, ...] = ()
    delegate: Delegate | None = None
    origin: Origin = Origin()

    def tensors(self) -> Iterator[Tensor]:
        return (tensor for tensor in (*self.inputs, *self.outputs) if tensor is not None)


@dataclass(eq=False, slots=True)
class Graph:
    """A method, a signature, a subgraph or a delegate's payload, with its I/O in call order."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Model:
    """One model file."""

    path: Path
    #: ``pte``, ``tflite`` or ``onnx``.
    format: str
    size: int
    #: The entry points, by name.
    methods: Mapping[str, Graph]
    #: Other files that hold this model's weights.
    data_files: tuple[Path, ...] = ()
    #: Facts about the whole file that JSON can hold, such as ``opset``.
    details: Mapping[str, Any] = field(default_factory=dict)

    def nodes(self, *, delegated: bool = True) -> Iterator[Node]:
        """Every node once, subgraphs included, and payloads too unless ``delegated`` is off.

        A graph's own nodes come first, and then the graphs that they call, in the same order.
        """
        pending = list(reversed(list(self.methods.values())))
        seen: set[Graph] = set()
        while pending:
            graph = pending.pop()
            if graph in seen:
                continue
            seen.add(graph)
            called: list[Graph] = []
            for node in graph.nodes:
                yield node
                called += node.subgraphs
                if delegated and node.delegate and node.delegate.graph:
                    called.append(node.delegate.graph)
            pending += reversed(called)

    def delegates(self) -> list[Delegate]:
        return [node.delegate for node in self.nodes(delegated=False) if node.delegate]

    def op_counts(self, *, delegated: bool = True) -> dict[str, int]:
        ops = Counter(node.op for node in self.nodes(delegated=delegated) if not node.delegate)
        return dict(sorted(ops.items()))
