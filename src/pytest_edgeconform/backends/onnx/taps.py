"""Runs an ONNX file a few nodes at a time, to see the values between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pytest_edgeconform.backends.base import Runner, Settings, Step
from pytest_edgeconform.backends.onnx import CPU
from pytest_edgeconform.backends.onnx.runner import OnnxRunner, start
from pytest_edgeconform.checks.distance import error
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.formats.graph import Model, Node, Tensor
from pytest_edgeconform.formats.onnx import INDEX, METHOD, has_halves, reads
from pytest_edgeconform.formats.onnx_proto import parse, parts
from pytest_edgeconform.profiles.onnx.dataflow import needed
from pytest_edgeconform.worker import Worker

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: Nodes to a run. Memory holds their outputs and the tensors that later nodes still need.
_WINDOW = 16
_TIMEOUT = 600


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

    def cut(
        self, nodes: Sequence[Node], feeds: Mapping[Tensor, Array], results: Mapping[Tensor, Any]
    ) -> bytes:
        """A result whose value is ``None`` is left without a type, as the runtime allows."""
        source = self._proto
        made = {tensor for node in nodes for tensor in node.outputs}
        used = dict.fromkeys(tensor for node in nodes for tensor in reads(node))
        graph = helper.make_graph(
            [source.graph.node[node.attributes[INDEX]] for node in nodes],
            "piece",
            [_declaration(tensor.name, value) for tensor, value in feeds.items()],
            [_declaration(tensor.name, value) for tensor, value in results.items()],
            [numpy_helper.from_array(t.load(), t.name) for t in used if t.load and t not in made],
        )
        piece = onnx.ModelProto(
            ir_version=max(source.ir_version, 4),  # Before 4, each weight is also an input.
            opset_import=source.opset_import,
            graph=graph,
            functions=source.functions,
        )
        if self._widen:
            _to_float32(piece)
        return bytes(piece.SerializeToString())

    def run(
        self, worker: Worker, nodes: Sequence[Node], values: Mapping[Tensor, Array]
    ) -> dict[Tensor, Array]:
        """Every output of ``nodes``, given the values that they read."""
        results = dict.fromkeys(tensor for node in nodes for tensor in node.outputs)
        feeds = {
            tensor: values[tensor] if self._widen else as_declared(values[tensor], tensor)
            for node in nodes
            for tensor in reads(node)
            if tensor not in results and not tensor.constant
        }
        worker.call("load", self.cut(nodes, feeds, results), False)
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


def _windows(
    model: Model, inputs: Sequence[Array]
) -> Iterator[tuple[list[Node], dict[Tensor, Array]]]:
    """Runs of nodes, with the values that they read and write on the CPU in float32."""
    graph, cutter = model.methods[METHOD], Cutter(model, widen=True)
    nodes = [n for n in needed(graph, graph.outputs) if not all(t.constant for t in n.outputs)]
    last_use = {tensor: index for index, node in enumerate(nodes) for tensor in reads(node)}
    last_use |= dict.fromkeys(graph.outputs, len(nodes))
    values = dict(zip(graph.inputs, map(_wide, inputs), strict=True))
    with start(False, _TIMEOUT) as worker:
        for first in range(0, len(nodes), _WINDOW):
            window = nodes[first : first + _WINDOW]
            values = {t: value for t, value in values.items() if last_use.get(t, -1) >= first}
            values |= cutter.run(worker, window, values)
            yield window, values


def _array(tensor: Tensor | None, values: Mapping[Tensor, Any]) -> Array | None:
    if tensor is None:
        return None
    value = _wide(tensor.load()) if tensor.load else values[tensor]
    return value if isinstance(value, np.ndarray) else None


def steps(model: Model, inputs: Sequence[Array], method: str) -> Iterator[Step]:
    for window, values in _windows(model, inputs):
        for node in window:
            given, made = (
                [_array(t, values) for t in side] for side in (node.inputs, node.outputs)
            )
            yield node, given, made


def bisect(model: Model, settings: Settings, inputs: Sequence[Array], webgpu: bool) -> Node | None:
    """The first node that a provider gets wrong, each run of nodes starting from right values."""
    limit = DEFAULT_ERROR["fp16" if has_halves(model) else "fp32"] or 0
    cutter = Cutter(model, widen=False)
    with start(webgpu, settings["timeout"]) as worker:
        for window, values in _windows(model, inputs):
            obtained = cutter.run(worker, window, values)
            for node in window:
                for tensor in node.outputs:
                    right = _array(tensor, values)
                    # A mask of -1e9 is rightly -Inf in float16.
                    if right is not None and limit < min(
                        error(obtained[tensor], right),
                        error(obtained[tensor], _masked(right, tensor)),
                    ):
                        return node
    return None


def _masked(value: Array, tensor: Tensor) -> Array:
    if tensor.dtype != "float16":
        return value
    return np.where(np.isneginf(as_declared(value, tensor)), -np.inf, value)
