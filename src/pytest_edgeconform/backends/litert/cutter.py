"""Cuts some nodes out of a ``.tflite`` file, as a model of their own."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ai_edge_litert import schema_py_generated as schema

from pytest_edgeconform.backends.litert.author import Author
from pytest_edgeconform.formats.graph import Graph, Model, Node, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


class Cutter:
    def __init__(self, model: Model, graph: Graph) -> None:
        self._data, self._graph = model.path.read_bytes(), graph

    def cut(
        self, nodes: Sequence[Node], feeds: Mapping[Tensor, Array], results: Mapping[Tensor, Array]
    ) -> bytes:
        """None of the nodes may have a subgraph."""
        source = schema.Model.GetRootAs(self._data)
        subgraph, author = source.Subgraphs(self._graph.details["subgraph"]), Author()
        places = {-1: -1}
        for tensor in dict.fromkeys(tensor for node in nodes for tensor in node.tensors()):
            entry = schema.TensorT.InitFromObj(subgraph.Tensors(tensor.details["index"]))
            stored, entry.buffer = entry.buffer, 0
            if tensor.constant:
                entry.buffer = len(author.model.buffers)
                author.model.buffers.append(schema.BufferT.InitFromObj(source.Buffers(stored)))
            places[tensor.details["index"]] = len(author.graph.tensors)
            entry.name = f"t{len(author.graph.tensors)}"
            author.graph.tensors.append(entry)
        for node in nodes:
            call = schema.OperatorT.InitFromObj(subgraph.Operators(self._graph.nodes.index(node)))
            code = schema.OperatorCodeT.InitFromObj(source.OperatorCodes(call.opcodeIndex))
            call.opcodeIndex, call.intermediates = len(author.model.operatorCodes), None
            call.inputs, call.outputs = (
                [places[index] for index in side] for side in (call.inputs, call.outputs)
            )
            author.model.operatorCodes.append(code)
            author.graph.operators.append(call)
        author.graph.inputs = [places[tensor.details["index"]] for tensor in feeds]
        return author.finish([places[tensor.details["index"]] for tensor in results])
