"""Runs an ONNX file a few nodes at a time, to see the values between them."""

import copy
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pytest_edgeconform.backends.base import Culprit, Runner, Settings, Step
from pytest_edgeconform.backends.onnx import CPU
from pytest_edgeconform.backends.onnx.runner import OnnxRunner, reason_of, start
from pytest_edgeconform.checks.distance import error
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.formats.graph import Graph, Model, Node, Tensor
from pytest_edgeconform.formats.onnx import INDEX, METHOD, has_halves, reads
from pytest_edgeconform.formats.onnx_proto import parse, parts
from pytest_edgeconform.profiles.onnx.dataflow import needed
from pytest_edgeconform.worker import Worker, WorkerError

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: Nodes to a run. Memory holds their outputs and the tensors that later nodes still need.
_WINDOW = 16
#: How many turns of a loop are looked into. Each is as slow as a small model of its own.
_MAX_TURNS = 64


class Session(Protocol):
    """A worker that holds a ``session.Session``, or something that loads and runs as one does."""

    def call(self, method: str, *arguments: Any) -> Any: ...

    def close(self) -> None: ...


def _open(model: Model, *, optimize: bool) -> Runner:
    return OnnxRunner(model, CPU.settings(), CPU.policy, webgpu=False, optimize=optimize)


OPENERS = (partial(_open, optimize=False), partial(_open, optimize=True))


def as_declared(value: Array, tensor: Tensor) -> Array:
    """A value that was computed in float32, in the file's own type."""
    with np.errstate(over="ignore"):
        return value.astype(np.float16) if tensor.dtype == "float16" else value


class Cutter:
    """Makes models of some of a file's nodes. With ``widen``, float16 becomes float32 in them."""

    def __init__(self, model: Model, *, widen: bool) -> None:
        self._proto, self._widen = parse(model.path), widen
        self._protos, self._opsets = self._proto.graph.node, self._proto.opset_import

    def inside(self, node: Node, graph: Graph) -> Cutter:
        """A cutter for one of a node's subgraphs: a branch, a loop's body or a function."""
        inner, call = copy.copy(self), self._protos[node.attributes[INDEX]]
        for attribute in call.attribute:
            if node.attributes.get(attribute.name) is graph:
                inner._protos = attribute.g.node
                return inner
        called = (call.domain, call.op_type, call.overload)
        found = next(f for f in self._proto.functions if (f.domain, f.name, f.overload) == called)
        function = copy.deepcopy(found)
        given = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
        for part in [part for part in parts(function) if isinstance(part, onnx.NodeProto)]:
            for attribute in [a for a in part.attribute if a.ref_attr_name]:
                part.attribute.remove(attribute)
                if attribute.ref_attr_name in given:
                    part.attribute.append(given[attribute.ref_attr_name])
                    part.attribute[-1].name = attribute.name
        opsets = {entry.domain: entry for entry in (*self._opsets, *function.opset_import)}
        inner._protos, inner._opsets = function.node, list(opsets.values())
        return inner

    def as_written(self) -> Cutter:
        """The same cutter, for models in the file's own types."""
        twin = copy.copy(self)
        twin._widen = False
        return twin

    def cut(
        self, nodes: Sequence[Node], feeds: Mapping[Tensor, Array], results: Mapping[Tensor, Any]
    ) -> bytes:
        """A result whose value is ``None`` is left without a type, as the runtime allows."""
        source = self._proto
        made = {tensor for node in nodes for tensor in node.outputs}
        used = dict.fromkeys(tensor for node in nodes for tensor in reads(node))
        graph = helper.make_graph(
            [self._protos[node.attributes[INDEX]] for node in nodes],
            "piece",
            [_declaration(tensor.name, value) for tensor, value in feeds.items()],
            [_declaration(tensor.name, value) for tensor, value in results.items()],
            [numpy_helper.from_array(t.load(), t.name) for t in used if t.load and t not in made],
        )
        piece = onnx.ModelProto(
            ir_version=max(source.ir_version, 4),  # Before 4, each weight is also an input.
            opset_import=self._opsets,
            graph=graph,
            functions=source.functions,
        )
        if self._widen:
            _to_float32(piece)
        return bytes(piece.SerializeToString())

    def run(
        self, worker: Session, nodes: Sequence[Node], values: Mapping[Tensor, Array]
    ) -> dict[Tensor, Array]:
        """Every output of ``nodes``, given the values that they read."""
        results = dict.fromkeys(tensor for node in nodes for tensor in node.outputs)
        feeds = {
            tensor: values[tensor] if self._widen else as_declared(values[tensor], tensor)
            for node in nodes
            for tensor in reads(node)
            if tensor not in results and not tensor.constant
        }
        piece = self.cut(nodes, feeds, results)
        try:
            worker.call("load", piece, False)
        except WorkerError:
            # An op with no kernel may be one that the optimizer folds or fuses.
            worker.call("load", piece, True)
        arrays = worker.call("run", {tensor.name: array for tensor, array in feeds.items()})
        return dict(zip(results, arrays, strict=True))


def _declaration(name: str, value: Array | list[Array] | None) -> onnx.ValueInfoProto:
    if value is None:
        return helper.make_empty_tensor_value_info(name)
    if isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("float32"))
        return helper.make_tensor_sequence_value_info(name, kind, None)
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, kind, value.shape)


def _to_float32(model: onnx.ModelProto) -> None:
    half, single = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    for part in parts(model):
        if isinstance(part, onnx.TensorProto) and part.data_type == half:
            part.CopyFrom(numpy_helper.from_array(_wide(numpy_helper.to_array(part)), part.name))
        elif isinstance(part, onnx.TypeProto.Tensor) and part.elem_type == half:
            part.elem_type = single
        elif isinstance(part, onnx.AttributeProto) and part.name in ("to", "dtype", "output_dtype"):
            part.i = single if part.i == half else part.i


def _wide(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype == np.float16 else array


class _Window(NamedTuple):
    """A run of nodes of one graph, with the values that they read and write, in float32."""

    nodes: Sequence[Node]
    values: Mapping[Tensor, Any]
    #: ``None`` for the nodes that pass values into a subgraph, which are not in the file.
    cutter: Cutter | None
    #: Whether the windows before this one showed all that its node's subgraphs did.
    entered: bool = False


def _windows(model: Model, inputs: Sequence[Array]) -> Iterator[_Window]:
    graph = model.methods[METHOD]
    values = dict(zip(graph.inputs, map(_wide, inputs), strict=True))
    with start(False, CPU.settings()) as worker:
        yield from _walk(worker, Cutter(model, widen=True), graph, values)


def _walk(
    worker: Worker, cutter: Cutter, graph: Graph, values: dict[Tensor, Any]
) -> Generator[_Window, None, list[Any]]:
    """The windows of a graph and of the subgraphs that it runs. Returns the graph's outputs."""
    nodes = [n for n in needed(graph, graph.outputs) if not all(t.constant for t in n.outputs)]
    windows: list[list[Node]] = []
    for node in nodes:
        if not windows or node.subgraphs or windows[-1][0].subgraphs or len(windows[-1]) == _WINDOW:
            windows.append([])
        windows[-1].append(node)
    last_use = {t: turn for turn, window in enumerate(windows) for n in window for t in reads(n)}
    last_use |= dict.fromkeys(graph.outputs, len(windows))
    for turn, window in enumerate(windows):
        values = {t: value for t, value in values.items() if last_use.get(t, -1) >= turn}
        entered = yield from _enter(worker, cutter, window[0], values)
        values |= cutter.run(worker, window, values)
        yield _Window(window, values, cutter, entered)
    return [_value(tensor, values) for tensor in graph.outputs]


def _enter(
    worker: Worker, cutter: Cutter, node: Node, values: Mapping[Tensor, Any]
) -> Generator[_Window, None, bool]:
    """The windows inside a node. Returns whether they are all that it does."""
    if not node.subgraphs:
        return False
    given = [_value(tensor, values) for tensor in node.inputs]
    graph = node.subgraphs[0]
    if node.op == "If":
        graph = node.attributes["then_branch" if given[0].all() else "else_branch"]
    inner = cutter.inside(node, graph)

    def call(
        sources: Sequence[Tensor | None], arguments: Sequence[Any]
    ) -> Generator[_Window, None, list[Any]]:
        known = {**values, **dict(zip(graph.inputs, arguments, strict=False))}
        for source, target in zip(sources, graph.inputs, strict=False):
            if source is not None:
                both = dict.fromkeys((source, target), known[target])
                yield _Window([Node(node.id, "Identity", (source,), (target,))], both, None)
        return (yield from _walk(worker, inner, graph, known))

    if node.op == "Loop":
        turns, going, *state = given
        going = np.array(True) if going is None else going
        sources = [None, None, *node.inputs[2:]]
        for turn in range(_MAX_TURNS + 1):
            if not going.all() or (turns is not None and turn >= turns.item()):
                return True
            if turn < _MAX_TURNS:
                going, *results = yield from call(sources, [np.array(turn), going, *state])
                state, sources = results[: len(state)], [None, None, *graph.outputs[1:]]
        return False
    # A function that is called without an optional input is run as a whole.
    whole = len(given) < len(graph.inputs) or any(value is None for value in given)
    if node.op in ("Scan", "SequenceMap") or whole:
        return False
    yield from call(node.inputs, given)
    return True


def _value(tensor: Tensor | None, values: Mapping[Tensor, Any]) -> Any:
    if tensor is None:
        return None
    return _wide(tensor.load()) if tensor.load else values[tensor]


def _array(tensor: Tensor | None, values: Mapping[Tensor, Any]) -> Array | None:
    value = _value(tensor, values)
    return value if isinstance(value, np.ndarray) else None


def steps(model: Model, inputs: Sequence[Array], method: str) -> Iterator[Step]:
    with _refusing():
        for nodes, values, _, entered in _windows(model, inputs):
            for node in nodes:
                given, made = (
                    [_array(t, values) for t in side] for side in (node.inputs, node.outputs)
                )
                yield replace(node, subgraphs=()) if entered else node, given, made


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except WorkerError as failure:
        message = f"ONNX Runtime cannot run it a few nodes at a time: {reason_of(failure)}"
        raise Refused([Finding(Kind.UNVERIFIED, "onnx.pieces", message)]) from None


def _bisect(
    model: Model, settings: Settings, inputs: Sequence[Array], method: str, *, webgpu: bool
) -> Culprit | None:
    return first_wrong(model, inputs, start(webgpu, settings))


def first_wrong(model: Model, inputs: Sequence[Array], worker: Session) -> Culprit | None:
    """The first node that a provider gets wrong, each run of nodes starting from right values."""
    precision = "fp16" if has_halves(model) else "fp32"
    limit = DEFAULT_ERROR[precision] or 0
    with closing(worker):
        for window, values, cutter, _ in _windows(model, inputs):
            if cutter is None:
                continue
            obtained = cutter.as_written().run(worker, window, values)
            for node in window:
                for tensor in node.outputs:
                    right = _array(tensor, values)
                    # A mask of -1e9 is rightly -Inf in float16.
                    if right is not None and limit < min(
                        error(obtained[tensor], right),
                        error(obtained[tensor], _masked(right, tensor)),
                    ):
                        return Culprit(node, precision)
    return None


bisect_cpu, bisect_webgpu = (partial(_bisect, webgpu=webgpu) for webgpu in (False, True))


def _masked(value: Array, tensor: Tensor) -> Array:
    if tensor.dtype != "float16":
        return value
    return np.where(np.isneginf(as_declared(value, tensor)), -np.inf, value)
