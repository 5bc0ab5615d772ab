"""Reads a ``.tflite`` file: its signatures, subgraphs, composites and builtin options."""

import json
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.flatbuffer import Corrupt, File, Span, Table, mapped, pick
from pytest_edgeconform.formats.graph import Graph, Model, Node, Origin, Quantization, Tensor
from pytest_edgeconform.names import remember

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: The names and option tables of LiteRT's schema module, which is too slow to import here.
SCHEMA_FILE = Path(__file__).with_name("tflite_schema.json")
MAX_NESTING, MAX_RANK = 32, 64

#: An integer constant this small is an axis, a shape or a padding, and is read with the graph.
_MAX_OPERAND = 16
_OPERANDS = {"int32": "i", "int64": "q"}
#: So is a constant of one number, such as a scale, which spares a rule the import of numpy.
_NUMBERS = _OPERANDS | {"float32": "f", "float16": "e"}
_NUMBERED = re.compile(r"(?:args|output)((?:_\d{1,9})+)")


@cache
def _schema() -> dict[str, list[Any]]:
    schema: dict[str, list[Any]] = json.loads(SCHEMA_FILE.read_bytes())
    return schema


def op_names() -> Collection[str]:
    """The builtin ops. Custom and Flex ops go by whatever name the file gives them."""
    return _schema()["BuiltinOperator"]


def read(path: Path) -> Model:
    with mapped(path) as file:
        reader = _Reader(file)
        return Model(path, "tflite", file.span.size, reader.methods(), details=reader.details())


class _Reader:
    def __init__(self, file: File) -> None:
        self.file = file
        self.root = file.root(file.span, b"TFL3")
        if (version := self.root.scalar(0, "I")) != 3:
            raise Corrupt(f"its schema version is {version}, and LiteRT reads version 3")
        self.codes = [_opcode(table) for table in self.root.tables(1)]
        self.subgraphs = self.root.tables(2)
        self.buffers = [self._buffer(table) for table in self.root.tables(4)]
        self.called: dict[int, Graph] = {}
        self.depth = 0

    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = {"subgraphs": len(self.subgraphs)}
        for entry in self.root.tables(6):
            span = pick(self.buffers, entry.scalar(1, "I"), "buffer")
            if entry.blob(0) == b"min_runtime_version":
                (text,) = self.file.unpack(span, f"{min(span.size, 16)}s", "a version")
                details["min_runtime_version"] = text.rstrip(b"\0").decode()
        return details

    def methods(self) -> dict[str, Graph]:
        methods = {}
        for signature in self.root.tables(7):
            key = signature.string(2)
            if key in methods:
                raise Corrupt(f"it has two signatures named {key!r}")
            methods[key] = self._graph(signature.scalar(4, "I"), key, signature)
        return methods or {"main": self._graph(0, "main")}

    def _buffer(self, table: Table) -> Span:
        """A file past 2 GB keeps its weights after the flatbuffer. Offsets 0 and 1 mean none."""
        offset = table.scalar(1, "Q")
        if offset > 1:
            return self.file.span.part(offset, table.scalar(2, "Q"), "a weight buffer")
        return table.span(0)

    def _graph(self, index: int, name: str, signature: Table | None = None) -> Graph:
        table = pick(self.subgraphs, index, "subgraph")
        tensors = [self._tensor(entry, i) for i, entry in enumerate(table.tables(0))]
        nodes = tuple(
            self._node(entry, f"{name}/{i}", tensors) for i, entry in enumerate(table.tables(3))
        )
        inputs, outputs = (
            [pick(tensors, i, "tensor") for i in table.vector(field, "i")] for field in (1, 2)
        )
        details: dict[str, Any] = {"subgraph": index, "signature": name if signature else None}
        # The runtime allocates a variable even if no op uses it.
        details["reserved"] = sum(
            math.prod(tensor.details["sizes"]) * _bits(tensor.dtype) // 8
            for tensor in tensors
            if tensor.details.get("variable")
        )
        if signature:
            named: set[Tensor] = set()
            listed = inputs, outputs
            inputs = _call_order(signature.tables(0), inputs, tensors, named)
            outputs = _call_order(signature.tables(1), outputs, tensors, named)
            details["graph_order"] = {
                "inputs": _graph_order(listed[0], inputs),
                "outputs": _graph_order(listed[1], outputs),
            }
        return Graph(name, tuple(inputs), tuple(outputs), nodes, details)

    def _called(self, index: int) -> Graph:
        if index not in self.called:
            self.depth += 1
            if self.depth > MAX_NESTING:
                raise Corrupt(f"its subgraphs call themselves, or nest past {MAX_NESTING} levels")
            self.called[index] = self._graph(index, f"subgraph{index}")
            self.depth -= 1
        return self.called[index]

    def _tensor(self, table: Table, index: int) -> Tensor:
        name = remember(table.blob(3).decode(errors="replace"))
        dtype = pick(_schema()["TensorType"], table.scalar(1, "b"), "tensor type").lower()
        sizes = table.vector(0, "i")
        declared = table.vector(7, "i") or sizes
        if len(declared) > MAX_RANK or len(declared) != len(sizes):
            raise Corrupt(f"tensor {index} has an impossible rank (the limit is {MAX_RANK})")
        shape = tuple(size if size >= 0 else "?" for size in declared)
        # "sizes" are those that the runtime starts with, dynamic dimensions included.
        details: dict[str, Any] = {"name": name, "index": index, "sizes": sizes}
        tensor = Tensor(name, dtype, shape, details=details)
        if quantization := table.table(4):
            tensor.quantization = _quantization(quantization)
            details["blockwise"] = quantization.scalar(4, "B") != 0
        if table.scalar(5, "?"):
            details["variable"] = True
        buffer = table.scalar(2, "I")
        span = pick(self.buffers, buffer, "buffer") if buffer else Span(self.file.span.path, 0, 0)
        if table.scalar(10, "I") or (span.size and (table.table(6) or not _bits(dtype))):
            tensor.load = partial(_unreadable, span.path, name)
        elif span.size or (span.start and 0 in sizes):
            count = math.prod(sizes)
            span = span.part(0, (count * _bits(dtype) + 7) // 8, f"constant {index}")
            tensor.load = partial(_load, span, dtype, sizes)
            if dtype in _OPERANDS and count <= _MAX_OPERAND:
                details["values"] = self.file.unpack(span, f"<{count}{_OPERANDS[dtype]}", name)
            if dtype in _NUMBERS and count == 1:
                (details["number"],) = self.file.unpack(span, f"<{_NUMBERS[dtype]}", name)
        return tensor

    def _node(self, table: Table, id: str, tensors: Sequence[Tensor]) -> Node:
        op, version = pick(self.codes, table.scalar(0, "I"), "operator code")
        inputs = tuple(
            None if i == -1 else pick(tensors, i, "tensor") for i in table.vector(1, "i")
        )
        outputs = tuple(pick(tensors, i, "tensor") for i in table.vector(2, "i"))
        attributes = _options(table, 3, "BuiltinOptions") | _options(table, 11, "BuiltinOptions2")
        attributes["version"] = version
        subgraphs = tuple(
            self._called(index)
            for key, value in attributes.items()
            if "subgraph" in key
            for index in (value if isinstance(value, tuple) else (value,))
        )
        origin = _origin(outputs[0].name.rpartition(";")[0] or outputs[0].name) if outputs else None
        return Node(id, op, inputs, outputs, (), attributes, subgraphs, origin=origin or Origin())


def _opcode(table: Table) -> tuple[str, int]:
    # Old files have only the one-byte field; new ones put a placeholder there from 127 up.
    code = max(table.scalar(0, "b"), table.scalar(3, "i"))
    builtins = _schema()["BuiltinOperator"]
    name = builtins[code] if 0 <= code < len(builtins) else f"BUILTIN_{code}"
    return (table.string(1) if name == "CUSTOM" else "") or name, table.scalar(2, "i", 1)


def _options(operator: Table, field: int, union: str) -> dict[str, Any]:
    kind, layouts = operator.scalar(field, "B"), _schema()[union]
    table = operator.table(field + 1) if 0 < kind < len(layouts) else None
    if table is None:
        return {}
    options: dict[str, Any] = {}
    for name, slot, code, default, values in layouts[kind]:
        if code == "s":
            options[name] = table.string(slot)
        elif code == "*B":
            options[name] = table.blob(slot)
        elif code[0] == "*":
            options[name] = table.vector(slot, code[1])
        else:
            value = table.scalar(slot, code, default)
            options[name] = pick(values, value, name) if values else value
    return options


def _quantization(table: Table) -> Quantization | None:
    if not (scale := table.vector(2, "f")):
        return None
    return Quantization(scale, table.vector(3, "q"), table.scalar(6, "i") if scale[1:] else None)


def _call_order(
    entries: Sequence[Table], order: Sequence[Tensor], tensors: Sequence[Tensor], named: set[Tensor]
) -> list[Tensor]:
    """A signature's tensors under its names: numbered ones by number, the rest in graph order.

    The signature itself is sorted as text, which puts ``args_10`` before ``args_2``. TensorFlow
    (tensor names like ``x:0``) shuffles the graph's order, so there the signature's stands.
    """
    positions = {tensor: position for position, tensor in enumerate(order)}
    ranked = []
    for entry in entries:
        name, tensor = entry.string(0), pick(tensors, entry.scalar(1, "I"), "tensor")
        if tensor not in positions:
            raise Corrupt(f"the signature's {name!r} is no input or output of its graph")
        numbered = _NUMBERED.fullmatch(name)
        numbers = list(map(int, numbered[1].split("_")[1:])) if numbered else []
        place = 0 if re.search(r":\d+$", tensor.details["name"]) else positions[tensor]
        alias = replace(tensor) if tensor in named else tensor
        alias.name = name
        named.add(tensor)
        ranked.append(((not numbered, numbers, place), alias))
    return [tensor for _, tensor in sorted(ranked, key=lambda pair: pair[0])]


def _graph_order(listed: Sequence[Tensor], called: Sequence[Tensor]) -> list[str]:
    """The signature's names for a graph's own list of tensors, which apps bind by index."""
    names: dict[int, list[str]] = {}
    for tensor, name in zip(reversed(called), reversed(io_names(called)), strict=True):
        names.setdefault(tensor.details["index"], []).append(name)
    return [(names.get(tensor.details["index"]) or [tensor.name]).pop() for tensor in listed]


@cache
def _origin(name: str) -> Origin:
    """The module that a tensor's name points to.

    litert-torch writes ``pkg.Net/pkg.Block_3/torch.nn.Linear_fc``, with no entry for a
    ``ModuleList``; that becomes ``Block[3].fc``. A fused op lists several, between semicolons.
    """
    scope = next((part for part in name.split(";") if "/" in part), "")
    root, *layers = scope.split("/")
    if "." not in root:
        return Origin(scope)
    parts = (layer.rpartition(".")[2].lstrip("_").partition("_") for layer in layers)
    return Origin(".".join(f"{kind}[{key}]" if key.isdecimal() else key for kind, _, key in parts))


@cache
def _bits(dtype: str) -> int:
    """The width of one element; 0 for strings, resources and variants."""
    return 8 if dtype == "bool" else int(next(iter(re.findall(r"\d+", dtype)), 0))


def _load(span: Span, dtype: str, sizes: tuple[int, ...]) -> Array:
    import ml_dtypes
    import numpy as np

    data: Array = np.fromfile(span.path, np.uint8, span.size, offset=span.start)
    if (bits := _bits(dtype)) < 8:
        fields = data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
        data = fields.reshape(-1)[: math.prod(sizes)]
    array: Array = data.view(getattr(ml_dtypes, dtype, dtype)).reshape(sizes)
    return array


def _unreadable(path: Path, name: str) -> Array:
    raise FormatError(f"constant {name} of {path} is sparse, text or in another file")
