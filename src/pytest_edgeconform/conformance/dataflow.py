"""What the judge needs to know of a graph: which values each of its tensors comes from."""

from collections.abc import Iterable, Iterator

from pytest_edgeconform.conformance.sums import kind
from pytest_edgeconform.formats.graph import Graph, Model, Node, Tensor
from pytest_edgeconform.formats.onnx import reads
from pytest_edgeconform.formats.onnx_proto import dtype_name

_HALVES = ("float16", "bfloat16")
_CASTS = ("cast", "tocopy", "todimordercopy", "dequantize")
#: Types whose every value a 16-bit float holds, and the ops that give booleans.
_SMALL = ("bool", "int8", "uint8")
_TESTS = ("equal", "greater", "greaterorequal", "less", "lessorequal", "not", "and", "or")
_SHAPE_READERS = ("shape", "size", "symsize")
_QUANTIZED = ("quant", "integer", "nbits", "qlinear", "q4", "q8", "qcs")


def inner_graphs(node: Node) -> tuple[Graph, ...]:
    """A node's branches and function bodies, and its delegate's payload if that can be read."""
    payload = node.delegate.graph if node.delegate else None
    return (*node.subgraphs, payload) if payload else node.subgraphs


def computing(model: Model) -> list[Graph]:
    """The methods that compute something, as opposed to returning a stored constant."""
    return [graph for graph in model.methods.values() if graph.nodes]


def downstream(graph: Graph, sources: Iterable[Tensor], *, shapes: bool = False) -> set[Tensor]:
    """``sources``, and every tensor that depends on their values, or on their ``shapes`` too."""
    reached = set(sources)
    for node in graph.nodes:
        if (shapes or kind(node) not in _SHAPE_READERS) and not reached.isdisjoint(reads(node)):
            reached.update(node.outputs)
    return reached


def behind_halves(graph: Graph) -> list[bool]:
    """For each output, whether some step on the way to it rounds to 16-bit floats.

    A weight that is stored in 16 bits, or an input that is given in them, and that is widened
    before it is used, rounds nothing while the file runs.
    """
    rounded = downstream(graph, _rounded(graph))
    return [tensor in rounded for tensor in graph.outputs]


def _rounded(graph: Graph) -> Iterator[Tensor]:
    fixed: set[Tensor] = set()
    # An ONNX file need not state the types of the tensors between its nodes, so they are followed.
    small: set[Tensor] = set()
    exact_halves: set[Tensor] = set()
    for node in graph.nodes:
        varying = [tensor for tensor in reads(node) if not tensor.constant and tensor not in fixed]
        if not varying:
            fixed.update(node.outputs)
            continue
        if kind(node) in _CASTS:
            target = node.attributes.get("to") if node.op == "Cast" else None
            dtype = dtype_name(target) if target else node.outputs[0].dtype
            lossless = all(t.dtype in _SMALL or t in small for t in varying)
            small.update(node.outputs if dtype in _SMALL else ())
            if dtype in _HALVES and lossless:
                exact_halves.update(node.outputs)
            elif dtype in _HALVES:
                yield from node.outputs
            continue
        small.update(node.outputs if kind(node) in _TESTS else ())
        if any(t.dtype in _HALVES or t in exact_halves for t in varying) and not inner_graphs(node):
            yield from node.outputs
        yield from (tensor for tensor in node.outputs if tensor.dtype in _HALVES)
        for inner in inner_graphs(node):
            flags = behind_halves(inner)
            flags = flags if len(flags) == len(node.outputs) else [any(flags)] * len(node.outputs)
            yield from (tensor for tensor, flag in zip(node.outputs, flags, strict=True) if flag)


def quantized(model: Model) -> bool:
    """Whether weights or activations are stored as integers, which kernels round differently."""
    return any(
        any(tensor.quantization for tensor in node.tensors())
        # LiteRT widens float16 weights with an op that is named DEQUANTIZE.
        or (node.op != "DEQUANTIZE" and any(word in node.op.lower() for word in _QUANTIZED))
        for node in model.nodes()
    )
