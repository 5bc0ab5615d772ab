"""The Vulkan delegate's payload, which the WebGPU runtime also runs, as a graph.

``Node.args`` holds every serialized argument, the result last. A list of numbers is a tuple and a
list of values is a list. A symbolic integer is a tensor whose dtype is ``symint``.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.formats.flatbuffer import Corrupt, File, Span, Table, pick
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.pte_data import NamedData, checked_shape, loader
from pytest_edgeconform.formats.pte_schemas import VULKAN

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

DELEGATE = "VulkanBackend"

_DTYPES = ("bool", "uint8", "int8", "int32", "float16", "float32", "float64", "int64")
_DEFAULT, _UNSET = 255, 127
#: The bytes of a payload's header, and the offset that stands for a constant kept by name.
_HEADER, _BY_NAME = 30, 2**64 - 1
_STORAGE = {0: "buffer", 1: "texture_3d", 2: "texture_2d", _DEFAULT: "default"}
_LAYOUTS = {
    0: "width_packed",
    1: "height_packed",
    2: "channels_packed",
    3: "packed_int8_4w4c",
    4: "packed_int8_4h4w",
    5: "packed_int8_4w",
    6: "packed_int8_4c",
    8: "packed_int8_4c1w",
    9: "packed_int8_conv2d",
    _DEFAULT: "default",
}
_TENSOR, _VALUE_LIST, _SYMINT = 5, 9, 11
_PLAIN: dict[int, Callable[[Table], Any]] = {
    1: lambda table: None,
    2: lambda table: table.scalar(0, "q"),
    3: lambda table: table.scalar(0, "d", 0.0),
    4: lambda table: table.scalar(0, "?", False),
    6: lambda table: table.vector(0, "q"),
    7: lambda table: table.vector(0, "d"),
    8: lambda table: table.vector(0, "?"),
    10: lambda table: table.string(0),
}


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    """The tensors among a call's arguments, those in lists included."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list):
            yield from (item for item in value if isinstance(item, Tensor))


def sections(file: File, span: Span) -> tuple[Span, Span]:
    """The graph and the inline constants of a payload. XNNPACK's header has the same fields."""
    offset, size, data_offset, data_size = file.unpack(span, "<10xIIIQ", "a payload's header")
    data_size = data_size or max(span.size - data_offset, 0)
    graph = span.part(offset, size, "a payload's graph")
    return graph, span.part(data_offset, data_size, "a payload's constants")


def read(file: File, span: Span, name: str, data: NamedData) -> Graph:
    """``name`` is the id of the node that calls the payload."""
    if file.magic(span) != b"VH00":
        raise Corrupt(f"the payload of {name} does not have Vulkan's header")
    graph, inline = sections(file, span)
    (length,) = file.unpack(span, "<8xH", "a payload's header")
    if not _HEADER <= length <= graph.start - span.start or graph.start + graph.size > inline.start:
        raise Corrupt(f"the parts of the payload of {name} overlap")
    root = file.root(graph, b"VK00")
    VULKAN.verify(file, graph)
    constants = root.tables(5)
    values: list[Any] = []
    entries = root.tables(2)
    for index, entry in enumerate(entries):
        kind, table = entry.union(0)
        if kind == _TENSOR:
            values.append(tensor := _tensor(table, index, constants, inline, data))
            # The runtime makes a buffer for every number up to the largest.
            if (memory := tensor.details["memory"]) >= len(entries):
                raise Corrupt(f"a payload of {len(entries)} values uses the buffer {memory:,}")
        elif kind == _VALUE_LIST:
            items = [pick(values, item, "earlier value") for item in table.vector(0, "i")]
            if any(isinstance(item, list) for item in items):
                raise Corrupt("a list holds a list, past the limit on nesting")
            values.append(items)
        elif kind == _SYMINT:
            details = {"id": index, "value": table.scalar(0, "i")}
            values.append(Tensor(f"%{index}", "symint", (), details=details))
        elif kind in _PLAIN:
            values.append(_PLAIN[kind](table))
        else:
            raise Corrupt(f"a payload has a value of the unknown kind {kind}")

    nodes = []
    for index, call in enumerate(root.tables(1)):
        args = tuple(pick(values, item, "value") for item in call.vector(2, "i"))
        file.spend(sum(len(arg) for arg in args if isinstance(arg, list)))
        inputs, outputs = tuple(tensors_in(args[:-1])), tuple(tensors_in(args[-1:]))
        nodes.append(Node(f"{name}/{index}", call.string(1), inputs, outputs, args))
    overrides = {
        "storage_type_override": _named(_STORAGE, root.scalar(7, "B", _DEFAULT)),
        "memory_layout_override": _named(_LAYOUTS, root.scalar(8, "B", _DEFAULT)),
    }
    return Graph(name, _ends(root, 3, values), _ends(root, 4, values), tuple(nodes), overrides)


def _named(names: dict[int, str], code: int) -> str:
    return names.get(code, str(code))


def _ends(root: Table, field: int, values: Sequence[Any]) -> tuple[Tensor, ...]:
    ends = tuple(pick(values, index, "value") for index in root.vector(field, "I"))
    if not all(isinstance(end, Tensor) for end in ends):
        raise Corrupt("a payload's input or output is not a tensor")
    return ends


def _tensor(
    table: Table, index: int, constants: Sequence[Table], inline: Span, data: NamedData
) -> Tensor:
    dtype = pick(_DTYPES, table.scalar(0, "b"), "data type")
    shape = checked_shape(table.vector(1, "I"))
    staging = table.scalar(6, "b", _UNSET)
    details = {
        "id": index,
        "storage": _named(_STORAGE, table.scalar(4, "B", _DEFAULT)),
        "layout": _named(_LAYOUTS, table.scalar(5, "B", _DEFAULT)),
        "staging": None if staging == _UNSET else pick(_DTYPES, staging, "data type"),
        "memory": table.scalar(3, "i"),
    }
    load: Callable[[], Array] | None = None
    if (constant := table.scalar(2, "i")) >= 0:
        entry = pick(constants, constant, "constant")
        offset, size, key = entry.scalar(0, "Q"), entry.scalar(1, "Q"), entry.string(2)
        details |= {"nbytes": size, "key": key or None}
        if key and offset == _BY_NAME:
            load = data.loader(key, dtype, shape)
        else:
            load = loader(inline.part(offset, size, "a constant"), dtype, shape)
    return Tensor(f"%{index}", dtype, shape, load=load, details=details)
