"""Describes a program as a nested expression, such as ``Op("ADD", X(2, 3), C(3))``."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from pytest_edgeconform.backends.litert.author import Author
from pytest_edgeconform.backends.litert.engines import Interpreter

#: Ops whose options table is not named after them.
_TABLES = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "L2Norm": "L2_NORMALIZATION",
}
_OPTIONS = {name.lower(): table for name, table in vars(schema).items()}
_SCALE = 1 / 32


class X:
    """An input with seeded values. ``qint8`` and the like are quantized, and -1 is dynamic."""

    def __init__(self, *shape: int, dtype: str = "float32", span: tuple[float, float] = (-2, 2)):
        self.shape, self.dtype, self.span = shape, dtype, span

    def array(self, random: np.random.Generator) -> Any:
        sizes, dtype = [abs(size) for size in self.shape], self.dtype.removeprefix("q")
        if dtype == "bool":
            return np.asarray(random.random(sizes) < 0.5)
        if dtype.startswith("float"):
            return np.asarray(random.uniform(*self.span, sizes), dtype)
        low, high = (-50, 50) if self.dtype.startswith("q") else map(int, self.span)
        low = max(low, np.iinfo(dtype).min)
        return np.asarray(random.integers(low, high, sizes, endpoint=True), dtype)

    def __repr__(self) -> str:
        dtype = "" if self.dtype == "float32" else f":{self.dtype}"
        span = "" if self.span == (-2, 2) else f"~{self.span[0]}..{self.span[1]}"
        return f"{type(self).__name__}{list(self.shape)}{dtype}{span}".replace(" ", "")


class C(X):
    """A constant with seeded values."""


class Channels(C):
    """An int8 constant with a scale for each entry of ``axis``."""

    def __init__(self, *shape: int, axis: int = 0) -> None:
        super().__init__(*shape, dtype="qint8")
        self.axis = axis


class V(C):
    """A constant with given values."""

    def __init__(self, values: Any, dtype: str = "int32") -> None:
        self.values = np.array(values, dtype)
        super().__init__(*self.values.shape, dtype=dtype)

    def array(self, random: np.random.Generator) -> Any:
        return self.values

    def __repr__(self) -> str:
        dtype = "" if self.dtype == "int32" else f":{self.dtype}"
        return f"{self.values.tolist()}{dtype}".replace(" ", "")


class Op:
    """``out`` has each output's dtype. Other keywords are fields of the op's options table."""

    def __init__(self, name: str, *inputs: Any, out: str = "", version: int = 1, **options: Any):
        self.name, self.inputs, self.version, self.options = name, inputs, version, options
        self.out = out.split() or [inputs[0].dtype]
        self.dtype = self.out[0]

    def __repr__(self) -> str:
        parts = [
            "same" if v and v in self.inputs[:i] else repr(v) for i, v in enumerate(self.inputs)
        ]
        parts += [f"{key}={value}" for key, value in self.options.items()]
        parts += [f"version={self.version}"] if self.version > 1 else []
        result = "" if self.out == [self.inputs[0].dtype] else f"->{','.join(self.out)}"
        return f"{self.name}({', '.join(parts)}){result}"


class Newer(Op):
    """An op at a version that the CPU kernels here may lack. They run it as version 1."""


class Composite(Op):
    """A named composite. ``body`` is its decomposition, over the same inputs."""

    def __init__(self, label: str, body: Op, *inputs: X, **attributes: Any) -> None:
        super().__init__("STABLEHLO_COMPOSITE", *inputs, label=label, **attributes)
        self.body = body


class Outputs(tuple[Op | X, ...]):
    """Several results of one program."""


@dataclass
class Program:
    content: bytes
    inputs: dict[str, Any]
    #: What LiteRT's CPU kernels compute.
    outputs: dict[str, Any]


def build(result: Op | Outputs) -> Program:
    """Write the program. A run on the CPU gives its shapes and its expected outputs."""
    writer = _Writer()
    results = result if isinstance(result, Outputs) else [result]
    outputs = [index for value in results for index in writer.write(value)]
    cpu = Interpreter(keep=True)
    cpu.load(writer.author.finish(outputs))
    expected = cpu.run(None, writer.inputs, [])
    graphs = writer.author.model.subgraphs
    for number, graph in enumerate(graphs):
        produced = [index for operator in graph.operators for index in operator.outputs]
        for index in produced:
            shape = cpu._model._get_tensor_details(index, number)["shape"]
            graph.tensors[index].shape = list(map(int, shape))
    for code, version in writer.newer:
        code.version = version
    named = {f"output{position}": array for position, array in enumerate(expected)}
    return Program(writer.author.finish(outputs), writer.inputs, named)


class _Writer:
    def __init__(self) -> None:
        self.author, self.random = Author(), np.random.default_rng(0)
        self.inputs: dict[str, Any] = {}
        self.written: dict[Any, list[int]] = {None: [-1]}
        self.newer: list[tuple[Any, int]] = []

    def write(self, value: X | Op | None) -> list[int]:
        if value not in self.written:
            self.written[value] = self._op(value) if isinstance(value, Op) else [self._leaf(value)]
        return self.written[value]

    def _leaf(self, value: Any) -> int:
        array = value.array(self.random)
        if isinstance(value, C):
            index = self._typed(self.author.constant(array), value.dtype)
            if isinstance(value, Channels):
                count = array.shape[value.axis]
                self.author.graph.tensors[index].quantization = schema.QuantizationParametersT(
                    scale=self.random.uniform(_SCALE / 2, _SCALE, count).tolist(),
                    zeroPoint=[0] * count,
                    quantizedDimension=value.axis,
                )
            return index
        index = self.author.input(array.shape, str(array.dtype))
        self.inputs[f"t{index}"] = array
        if -1 in value.shape:
            self.author.graph.tensors[index].shapeSignature = list(value.shape)
        return self._typed(index, value.dtype)

    def _typed(self, index: int, dtype: str) -> int:
        if dtype.startswith("q"):
            scale = _SCALE**2 if dtype == "qint32" else _SCALE
            quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
            self.author.graph.tensors[index].quantization = quantization
        return index

    def _op(self, op: Op) -> list[int]:
        inputs = [self.write(value)[0] for value in op.inputs]
        outputs = [self._typed(self.author.tensor((), d.removeprefix("q")), d) for d in op.out]
        options = self._composite(op) if isinstance(op, Composite) else _options(op)
        self.author.op(op.name, inputs, outputs, options)
        code = self.author.model.operatorCodes[-1]
        if isinstance(op, Newer):
            self.newer.append((code, op.version))
        else:
            code.version = op.version
        return outputs

    def _composite(self, op: Composite) -> Any:
        outer, model = self.author.graph, self.author.model
        body = schema.SubGraphT([], [], [], [], name=f"body{len(model.subgraphs)}")
        model.subgraphs.append(body)
        self.author.graph, written = body, self.written
        self.written = {value: [self.author.input(value.shape, value.dtype)] for value in op.inputs}
        body.outputs = self.write(op.body)
        self.author.graph, self.written = outer, written
        attributes = dict(op.options)
        name = attributes.pop("label")
        encoded = list(flexbuffers.Dumps(attributes))
        return schema.StableHLOCompositeOptionsT(name, len(model.subgraphs) - 1, encoded)


def _options(op: Op) -> Any:
    plain = op.name.replace("_", "").lower()
    stem = next((stem for stem, ops in _TABLES.items() if op.name in ops.split()), plain)
    table = _OPTIONS.get(f"{stem}optionst".lower())
    fields = {re.sub("_(.)", lambda m: m[1].upper(), k): v for k, v in op.options.items()}
    return table(**fields) if table else None
