"""Reads an ``.onnx`` file: its graph, subgraphs and functions.

A node's ``attributes`` hold its own, and ``NAME``, ``DOMAIN``, ``OPSET``, ``INDEX`` and
``CAPTURED``. A call of one of the file's functions has that function as its subgraph.
"""

import graphlib
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats.graph import Dim, Graph, Model, Node, Tensor
from pytest_edgeconform.formats.onnx_origin import origin
from pytest_edgeconform.formats.onnx_proto import Storage, dtype_name, name_of, parse, text

if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        SparseTensorProto,
        TensorProto,
        TypeProto,
    )

METHOD = "main"
MAX_NODES = 500_000
MAX_DEPTH = 24

NAME, DOMAIN, OPSET = "node.name", "node.domain", "node.opset"
#: The node's place in the file's own list, and the outer tensors that its subgraphs read.
INDEX, CAPTURED = "node.index", "node.captured"

#: The field that holds the value, by ``AttributeProto.AttributeType``.
_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "floats", 7: "ints", 8: "strings"}
_FIELDS |= {9: "tensors", 10: "graphs", 11: "sparse_tensor", 12: "sparse_tensors"}

_Form = tuple[str, tuple[Dim, ...] | None]


def read(path: Path) -> Model:
    return _Reader(path, parse(path)).model()


def inlined(model: Model) -> Model:
    """The model with each call of one of its functions replaced by the function's nodes."""
    if not model.details["functions"]:
        return model
    from onnx import checker, inliner

    try:
        proto = inliner.inline_local_functions(parse(model.path))
    except RuntimeError, ValueError, checker.ValidationError:
        return model
    return _Reader(model.path, proto).model()


@cache
def op_names() -> Collection[str]:
    """The ops of ONNX and of ONNX Runtime, as ``tools/probe_onnx.py`` lists them."""
    return frozenset(Path(__file__).with_name("onnx_ops.txt").read_text().split())


class _Undeclared(Tensor):
    """A tensor whose type the file leaves out. Inference is slow, so it waits for the first use."""

    __slots__ = ("_infer", "_inferred")

    def __init__(self, name: str, infer: Callable[[], _Form]) -> None:
        super().__init__(name, "?", None)
        del self.dtype, self.shape
        self._infer, self._inferred = infer, False

    @property
    def known(self) -> bool:
        return self._inferred

    def __getattr__(self, attribute: str) -> Any:
        if attribute not in ("dtype", "shape"):
            raise AttributeError(attribute)
        self.dtype, self.shape = self._infer()
        self._inferred = True
        return getattr(self, attribute)


@dataclass(frozen=True)
class _Scope:
    name: str
    opsets: dict[str, int]
    #: The functions that are being read, outermost first.
    calls: tuple[str, ...]
    depth: int
    tensors: ChainMap[str, Tensor]


class _Reader:
    def __init__(self, path: Path, proto: ModelProto) -> None:
        self._path, self._proto = path, proto
        self._storage = Storage(path)
        self._functions = {
            _key(function.domain, function.name, function.overload): function
            for function in self._proto.functions
        }
        self._bodies: dict[str, Graph] = {}
        self._count = 0

    def model(self) -> Model:
        proto = self._proto
        opsets = _opsets(proto) or ({"": 1} if 0 < proto.ir_version < 3 else {})
        for part, there in (("graph with outputs", proto.graph.output), ("opset", opsets)):
            if not there:
                raise FormatError(f"{self._path} is truncated, or not an ONNX model: no {part}")
        scope = _Scope(METHOD, opsets, (), 0, ChainMap())
        graph = self._graph(proto.graph, scope)
        for key in self._functions:  # One that nothing calls may still name external data.
            self._function(key, scope)
        details = {
            "opset": opsets.get(""),
            "opsets": opsets,
            "ir_version": proto.ir_version,
            "functions": sorted(self._functions),
        }
        size = self._path.stat().st_size
        return Model(self._path, "onnx", size, {METHOD: graph}, self._storage.files, details)

    def _graph(self, proto: GraphProto, scope: _Scope) -> Graph:
        own = scope.tensors.maps[0]
        for initializer in proto.initializer:
            own[name_of(initializer.name)] = self._constant(initializer)
        for sparse in proto.sparse_initializer:
            own[name_of(sparse.values.name)] = self._sparse(sparse)
        infos = (*proto.value_info, *proto.output, *proto.input)
        forms = {name_of(info.name): _form(info.type) for info in infos}
        # An input that has an initializer is a weight: old files list every one among the inputs.
        inputs = [name for info in proto.input if (name := name_of(info.name)) not in own]
        return self._body(proto.node, inputs, [info.name for info in proto.output], forms, scope)

    def _function(self, key: str, caller: _Scope) -> Graph:
        if key in caller.calls:
            raise self._corrupt(f"function {key} calls itself")
        if key not in self._bodies:
            proto = self._functions[key]
            opsets, calls = caller.opsets | _opsets(proto), (*caller.calls, key)
            scope = _Scope(key, opsets, calls, caller.depth + 1, ChainMap())
            for default in proto.attribute_proto:
                self._attribute(default, scope, key)
            forms = {name_of(info.name): _form(info.type) for info in proto.value_info}
            inputs = list(map(name_of, proto.input))
            self._bodies[key] = self._body(proto.node, inputs, proto.output, forms, scope)
        return self._bodies[key]

    def _body(
        self,
        protos: Sequence[NodeProto],
        inputs: Sequence[str],
        outputs: Iterable[str],
        forms: dict[str, _Form],
        scope: _Scope,
    ) -> Graph:
        self._count += len(protos)
        if self._count > MAX_NODES:
            raise FormatError(f"{self._path} is past the limit of {MAX_NODES:,} nodes")
        if scope.depth > MAX_DEPTH:
            raise FormatError(f"{self._path} nests graphs past the limit of {MAX_DEPTH} levels")
        own = scope.tensors.maps[0]
        for name in (*inputs, *(name_of(name) for node in protos for name in node.output if name)):
            if name in own:
                raise self._corrupt(f"{name!r} is defined twice in {scope.name}")
            own[name] = self._value(name, forms.get(name), scope)
        nodes = [self._node(proto, index, scope) for index, proto in enumerate(protos)]
        results = tuple(self._find(name, scope) for name in outputs)
        used = (*(tensor for node in nodes for tensor in reads(node)), *results)
        captured = tuple(dict.fromkeys(t for t in used if own.get(t.name) is not t))
        arguments = tuple(own[name] for name in inputs)
        return Graph(scope.name, arguments, results, self._sorted(nodes), {CAPTURED: captured})

    def _value(self, name: str, form: _Form | None, scope: _Scope) -> Tensor:
        if form and form[0] != "?":
            return Tensor(name, *form)
        if scope.calls:
            return Tensor(name, "?", None)
        graph = scope.name
        return _Undeclared(name, lambda: self._inferred.get((graph, name), ("?", None)))

    def _node(self, proto: NodeProto, index: int, scope: _Scope) -> Node:
        place, op, domain = f"{scope.name}/{index}", name_of(proto.op_type), _domain(proto.domain)
        if not op:
            raise self._corrupt(f"node {place} has no op")
        attributes = {name_of(a.name): self._attribute(a, scope, place) for a in proto.attribute}
        subgraphs = [
            item
            for value in attributes.values()
            for item in (value if isinstance(value, tuple) else (value,))
            if isinstance(item, Graph)
        ]
        if (key := _key(domain, op, proto.overload)) in self._functions:
            subgraphs.append(self._function(key, scope))
        attributes |= {
            NAME: name_of(proto.name),
            DOMAIN: domain,
            OPSET: scope.opsets.get(domain),
            INDEX: index,
            CAPTURED: tuple(tensor for graph in subgraphs for tensor in graph.details[CAPTURED]),
        }
        inputs = tuple(self._find(name, scope) if name else None for name in proto.input)
        outputs = tuple(self._find(name, scope) for name in proto.output if name)
        if op == "Constant" and outputs and isinstance(value := attributes.get("value"), Tensor):
            outputs[0].dtype, outputs[0].shape = value.dtype, value.shape
            outputs[0].load = value.load
        return Node(place, op, inputs, outputs, (), attributes, (*subgraphs,), None, origin(proto))

    def _attribute(self, proto: AttributeProto, scope: _Scope, place: str) -> Any:
        def convert(value: Any, field: str, name: str) -> Any:
            if field in ("g", "graphs"):
                tensors = scope.tensors.new_child()
                inner = replace(scope, name=name, depth=scope.depth + 1, tensors=tensors)
                return self._graph(value, inner)
            if field in ("t", "tensors"):
                return self._constant(value)
            if field.startswith("sparse"):
                return self._sparse(value)
            return text(value) if isinstance(value, bytes) else value

        # Old files state no type, and then the one field that is set tells it.
        field = _FIELDS.get(proto.type) or next(
            (known.name for known, _ in proto.ListFields() if known.name in _FIELDS.values()), None
        )
        if field is None or proto.ref_attr_name:
            return None
        value, name = getattr(proto, field), f"{place}/{name_of(proto.name)}"
        if len(field) == 1 or field == "sparse_tensor":
            return convert(value, field, name)
        return tuple(convert(item, field, f"{name}{at}") for at, item in enumerate(value))

    def _constant(self, proto: TensorProto) -> Tensor:
        load = self._storage.loader(proto)
        return Tensor(
            name_of(proto.name), dtype_name(proto.data_type), tuple(proto.dims), load=load
        )

    def _sparse(self, proto: SparseTensorProto) -> Tensor:
        values, indices = self._storage.loader(proto.values), self._storage.loader(proto.indices)

        def load() -> Any:
            import numpy as np

            stored, places = values(), indices()
            dense = np.zeros(tuple(proto.dims), stored.dtype)
            if places.ndim == 1:
                dense.flat[places] = stored
            else:
                dense[tuple(places.T)] = stored
            return dense

        dtype = dtype_name(proto.values.data_type)
        return Tensor(name_of(proto.values.name), dtype, tuple(proto.dims), load=load)

    def _find(self, name: str, scope: _Scope) -> Tensor:
        try:
            return scope.tensors[name_of(name)]
        except KeyError:
            raise self._corrupt(f"nothing defines {name_of(name)!r} in {scope.name}") from None

    def _sorted(self, nodes: list[Node]) -> tuple[Node, ...]:
        """In an order that they can run in. The runtime takes files that have another."""
        makers = {tensor: index for index, node in enumerate(nodes) for tensor in node.outputs}
        needs = {
            index: [makers[tensor] for tensor in reads(node) if tensor in makers]
            for index, node in enumerate(nodes)
        }
        if all(maker < index for index, earlier in needs.items() for maker in earlier):
            return tuple(nodes)
        try:
            return tuple(nodes[index] for index in graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise self._corrupt(f"node {nodes[error.args[1][0]].id} depends on itself") from None

    @cached_property
    def _inferred(self) -> dict[tuple[str, str], _Form]:
        from onnx import checker, shape_inference

        try:
            graphs = [(METHOD, shape_inference.infer_shapes(self._proto).graph)]
        except (shape_inference.InferenceError, checker.ValidationError, ValueError) as error:
            raise self._corrupt(f"its types cannot be inferred: {error}") from None
        forms = {}
        for name, graph in graphs:
            for info in (*graph.value_info, *graph.input, *graph.output):
                forms[name, name_of(info.name)] = _form(info.type)
            graphs += [
                (f"{name}/{index}/{name_of(attribute.name)}", attribute.g)
                for index, node in enumerate(graph.node)
                for attribute in node.attribute
                if attribute.HasField("g")
            ]
        return forms

    def _corrupt(self, fault: str) -> FormatError:
        return FormatError(f"{self._path} is corrupt: {fault}")


def declared(tensor: Tensor) -> bool:
    """Whether the file states this tensor's type, which is then known without inference."""
    return not isinstance(tensor, _Undeclared) and tensor.dtype != "?"


def has_halves(model: Model) -> bool:
    """Whether any value is float16. One can only come from an input, a constant or a cast."""
    return any(
        (node.op == "Cast" and dtype_name(node.attributes.get("to") or 0) == "float16")
        or any(declared(tensor) and tensor.dtype == "float16" for tensor in node.tensors())
        for node in model.nodes()
    )


def reads(node: Node) -> list[Tensor]:
    """A node's inputs, and the outer tensors that its subgraphs use."""
    captured = node.attributes.get(CAPTURED, ())
    return [tensor for tensor in (*node.inputs, *captured) if tensor is not None]


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else name_of(domain)


def _key(domain: str, name: str, overload: str) -> str:
    return ":".join(filter(None, (_domain(domain), name_of(name), name_of(overload))))


def _opsets(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in proto.opset_import}


def _form(proto: TypeProto) -> _Form:
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return (kind or "?").removesuffix("_type"), None
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return dtype_name(tensor.elem_type), None
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else name_of(dim.dim_param) or "?"
        for dim in tensor.shape.dim
    )
    return dtype_name(tensor.elem_type), shape
