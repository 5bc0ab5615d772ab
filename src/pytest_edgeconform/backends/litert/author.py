"""Writes small ``.tflite`` programs op by op, with no converter in between."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


class Author:
    """One model with one graph. Tensors go by index, and ``model`` is the schema's own object."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )

    def tensor(self, shape: Sequence[int], dtype: str = "float32") -> int:
        index = len(self.graph.tensors)
        kind = getattr(schema.TensorType, dtype.upper())
        self.graph.tensors.append(schema.TensorT(list(shape), kind, name=f"t{index}", hasRank=True))
        return index

    def input(self, shape: Sequence[int], dtype: str = "float32") -> int:
        self.graph.inputs.append(index := self.tensor(shape, dtype))
        return index

    def constant(self, array: Array) -> int:
        index = self.tensor(array.shape, str(array.dtype))
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def op(
        self, name: str, inputs: Sequence[int], outputs: Sequence[int], options: Any = None
    ) -> None:
        """``options`` is one of the schema's objects, such as ``MulOptionsT()``."""
        code = getattr(schema.BuiltinOperator, name)
        operator = schema.OperatorT(len(self.model.operatorCodes), list(inputs), list(outputs))
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        table = type(options).__name__.removesuffix("T")
        if kind := getattr(schema.BuiltinOptions, table, None):
            operator.builtinOptionsType, operator.builtinOptions = kind, options
        elif kind := getattr(schema.BuiltinOptions2, table, None):
            operator.builtinOptions2Type, operator.builtinOptions2 = kind, options
        self.graph.operators.append(operator)

    def finish(self, outputs: Sequence[int]) -> bytes:
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
