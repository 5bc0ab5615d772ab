"""The XNNPACK delegate's payload as a graph: its ops, under their ATen names, and their tensors."""

import math

from pytest_edgeconform.formats.flatbuffer import Corrupt, File, Span, Table
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.pte_data import NamedData, checked_shape
from pytest_edgeconform.formats.vulkan import sections

DELEGATE = "XnnpackBackend"
#: Starts the op name of a node whose kind is not in the table.
UNKNOWN = "xnnpack.node_"
#: The key in a tensor's ``details`` of whether the payload stores its values.
WEIGHT = "weight"

_DTYPES = {1: "float32", 2: "float16", 4: "uint8", 8: "int4", 10: "int4", 13: "float32"}
_DTYPES |= {14: "bfloat16"} | dict.fromkeys((3, 6, 9, 11), "int8")
_DTYPES |= dict.fromkeys((5, 7, 12), "int32")

#: The fields of a node's table that hold its inputs, and the one that holds its output.
_UNARY, _BINARY, _CONV, _POOL = ((0,), 1), ((0, 1), 2), ((15, 16, 17), 18), ((10,), 11)
#: By position in the schema's ``XNodeUnion``.
_NODES: dict[int, tuple[str, tuple[tuple[int, ...], int]]] = {
    1: ("aten.add.Tensor", _BINARY),
    2: ("aten.linear.default", ((0, 1, 2), 3)),
    3: ("aten._softmax.default", _UNARY),
    4: ("aten.sigmoid.default", _UNARY),
    5: ("aten.permute_copy.default", ((2,), 3)),
    6: ("aten.clamp.default", _UNARY),
    7: ("aten.convolution.default", _CONV),
    8: ("aten.div.Tensor", _BINARY),
    9: ("aten.upsample_bilinear2d.vec", ((2,), 3)),
    10: ("aten.constant_pad_nd.default", ((3,), 4)),
    11: ("aten.avg_pool2d.default", _POOL),
    12: ("aten.minimum.default", _BINARY),
    13: ("aten.convolution.default", _CONV),
    14: ("aten.max_pool2d.default", _POOL),
    15: ("aten.mul.Tensor", _BINARY),
    16: ("aten.sub.Tensor", _BINARY),
    17: ("aten.floor.default", _UNARY),
    18: ("xnnpack.convert.default", _UNARY),
    19: ("aten.mean.dim", _UNARY),
    20: ("aten.view_copy.default", ((2,), 3)),
    21: ("aten.max_pool2d_with_indices.default", ((6,), 7)),
    22: ("aten.sqrt.default", _UNARY),
    23: ("aten.ceil.default", _UNARY),
    24: ("aten.hardswish.default", _UNARY),
    25: ("aten.leaky_relu.default", ((1,), 2)),
    26: ("aten.maximum.default", _BINARY),
    27: ("aten.neg.default", _UNARY),
    28: ("aten.pow.Tensor_Scalar", _UNARY),
    29: ("aten.elu.default", ((1,), 2)),
    30: ("aten.abs.default", _UNARY),
    31: ("aten.prelu.default", _BINARY),
    32: ("aten.cat.default", ((1, 2), 5)),
    33: ("aten.cat.default", ((1, 2, 3), 5)),
    34: ("aten.cat.default", ((1, 2, 3, 4), 5)),
    35: ("aten.slice_copy.Tensor", ((3,), 4)),
    36: ("aten.scaled_dot_product_attention.default", ((0, 1, 2, 3, 4), 5)),
    37: ("aten.bmm.default", _BINARY),
    38: ("aten.cat.default", ((1, 2, 3, 4, 7), 5)),
    39: ("aten.convolution.default", _CONV),
    40: ("aten.rsqrt.default", _UNARY),
    41: ("aten.log.default", _UNARY),
    42: ("aten.gelu.default", _UNARY),
    43: ("aten.tanh.default", _UNARY),
    44: ("aten.exp.default", _UNARY),
    45: ("aten.sin.default", _UNARY),
    46: ("aten.clone.default", _UNARY),
    47: ("aten.cos.default", _UNARY),
    48: ("aten.gelu.default", _UNARY),
    49: ("et_xnnpack.depth_to_space_2d.default", ((1,), 2)),
    50: ("aten.mean.dim", ((1,), 2)),
}
_CLAMP, _QUANTIZED = 6, 2

OPS = frozenset(op for op, _ in _NODES.values())


def read(file: File, span: Span, name: str, data: NamedData) -> Graph:
    """``name`` is the id of the node that calls the payload. Constants are checked, not exposed."""
    graph, inline = sections(file, span) if file.magic(span) == b"XH00" else (span, span)
    root = file.root(graph, b"XN01", b"XN00")
    for entry in root.tables(8):
        size, key = entry.scalar(1, "Q"), entry.string(2)
        if not key:
            inline.part(entry.scalar(0, "Q"), size, "a constant")
        elif stored := data.find(key):
            stored.part(0, size, "a constant")
    tensors = dict(map(_tensor, root.tables(2)))

    def defined(index: int) -> Tensor:
        if index not in tensors:
            raise Corrupt(f"the payload of {name} uses the value {index} and does not define it")
        return tensors[index]

    nodes = []
    for index, entry in enumerate(root.tables(1)):
        kind, table = entry.union(0)
        inputs: tuple[Tensor | None, ...] = ()
        outputs: tuple[Tensor, ...] = ()
        op = f"{UNKNOWN}{kind}.default"
        if kind in _NODES:
            op, (sources, target) = _NODES[kind]
            inputs = tuple(tensors.get(table.scalar(field, "I")) for field in sources)
            outputs = (defined(table.scalar(target, "I")),)
        limits = entry.table(3)
        if kind == _CLAMP and limits and _limits(limits) == (0, math.inf):
            op = "aten.relu.default"
        attributes = {"kind": kind, "debug_handle": entry.scalar(2, "I")}
        nodes.append(Node(f"{name}/{index}", op, inputs, outputs, attributes=attributes))
    sources_of, results = (tuple(map(defined, root.vector(field, "I"))) for field in (4, 5))
    return Graph(name, sources_of, results, tuple(nodes))


def _limits(table: Table) -> tuple[float, float]:
    return table.scalar(0, "f"), table.scalar(1, "f")


def _tensor(entry: Table) -> tuple[int, Tensor]:
    kind, outer = entry.union(0)
    table = outer.table(0) if kind == _QUANTIZED else outer
    if table is None:
        raise Corrupt("a quantized value has no tensor")
    index, code = table.scalar(6, "I"), table.scalar(0, "h")
    shape = checked_shape(table.vector(2, "I"))
    dtype = _DTYPES.get(code, f"xnn_datatype_{code}")
    return index, Tensor(f"%{index}", dtype, shape, details={WEIGHT: table.scalar(3, "I") > 0})
