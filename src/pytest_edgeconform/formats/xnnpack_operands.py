"""The weights and options of an XNNPACK payload, which only evaluating it needs."""

import math
from typing import Any

from pytest_edgeconform.formats import pte, xnnpack
from pytest_edgeconform.formats.flatbuffer import File, Span, Table, pick
from pytest_edgeconform.formats.graph import Graph, Model
from pytest_edgeconform.formats.pte_data import NamedData, loader
from pytest_edgeconform.formats.vulkan import sections

_Fields = dict[str, tuple[int, str]]

_SIDES = ("top", "right", "bottom", "left")
_CONV_FIELDS = (*_SIDES, "height", "width", "down", "across", "gap_down", "gap_across")
_POOL: _Fields = {name: (field, "I") for field, name in enumerate(_CONV_FIELDS)}
_CONV = _POOL | {"groups": (12, "I"), "more_down": (13, "I"), "more_across": (14, "I")}
DEPTHWISE, TRANSPOSED = 13, 39
#: By a node's position in the schema's ``XNodeUnion``: each option's field and type. The only
#: flag that a product is ever given says that its second operand is transposed.
_OPTIONS: dict[int, _Fields] = {
    2: {"transposed": (4, "I")},
    5: {"order": (1, "*I")},
    9: {"height": (0, "I"), "width": (1, "I"), "flags": (4, "I")},
    10: {"before": (0, "*I"), "after": (1, "*I"), "value": (2, "f")},
    20: {"shape": (1, "*I")},
    35: {"offsets": (1, "*I"), "sizes": (2, "*I")},
    37: {"transposed": (3, "I")},
    49: {"block": (0, "I")},
    50: {"axes": (0, "*I"), "flags": (3, "I")},
    **dict.fromkeys((7, DEPTHWISE, TRANSPOSED), _CONV),
    **dict.fromkeys((11, 14), _POOL),
    **{kind: {"alpha": (0, "f")} for kind in (25, 29)},
    **{kind: {"axis": (0, "I")} for kind in (32, 33, 34, 38)},
}


def with_operands(model: Model) -> Model:
    """The file read again, with the float weights and the options of its XNNPACK payloads.

    Each of their nodes has the attributes ``kind`` and ``limits``, besides its own options. Each
    of their inputs and outputs has the detail ``argument``: its place in the delegate's call.
    """
    return pte.read(model.path, model.data_files, {**pte.PAYLOADS, xnnpack.DELEGATE: _read})


def _read(file: File, span: Span, name: str, data: NamedData) -> Graph:
    graph = xnnpack.read(file, span, name, data)
    index, inline = sections(file, span) if file.magic(span) == b"XH00" else (span, span)
    root = file.root(index, b"XN01", b"XN00")
    constants, values = root.tables(8), (entry.union(0) for entry in root.tables(2))
    tables = {f"%{table.scalar(6, 'I')}": table for kind, table in values if kind == 1}
    for tensor in {*graph.inputs, *graph.outputs, *(t for n in graph.nodes for t in n.tensors())}:
        if (table := tables.get(tensor.name)) is None:
            continue
        tensor.details = {"argument": table.scalar(4, "I")}
        if (stored := table.scalar(3, "I")) and tensor.dtype in ("float32", "float16"):
            entry, shape = pick(constants, stored, "constant"), table.vector(2, "I")
            if key := entry.string(2):
                tensor.load = data.loader(key, tensor.dtype, shape)
            else:
                place = inline.part(entry.scalar(0, "Q"), entry.scalar(1, "Q"), "a constant")
                tensor.load = loader(place, tensor.dtype, shape)
    for node, entry in zip(graph.nodes, root.tables(1), strict=True):
        node.attributes = _attributes(entry)
    return graph


def _attributes(entry: Table) -> dict[str, Any]:
    kind, table = entry.union(0)
    options = {
        name: table.vector(field, code[1]) if code[0] == "*" else table.scalar(field, code)
        for name, (field, code) in _OPTIONS.get(kind, {}).items()
    }
    # An activation that is fused into a node is stored as limits on its result.
    given = entry.table(3)
    limits = (given.scalar(0, "f"), given.scalar(1, "f")) if given else (-math.inf, math.inf)
    return {**options, "kind": kind, "limits": limits}
