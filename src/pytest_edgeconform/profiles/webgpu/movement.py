"""Rules for ops that move, pick or cast elements."""

from pytest_edgeconform.formats.graph import Node
from pytest_edgeconform.profiles.webgpu.common import (
    STRIDED,
    WHOLE_WORDS,
    dispatched,
    in_words,
    ranked,
    read_as,
    scalars,
    typed,
)
from pytest_edgeconform.profiles.webgpu.rule import (
    OUT,
    Call,
    Check,
    Table,
    changed,
    each,
    nbytes,
    numel,
    refused,
    wrong,
)

_MIXED = wrong(
    "mixed-dtypes",
    "copies the bits without converting them",
    "cast the operands to one type first",
    "integers_as_floats",
)


def _moves(*positions: int) -> tuple[Check, ...]:
    """For a shader that copies words, which is right for int32 as for float32."""

    def mixed(call: Call) -> str | bool:
        dtypes = {value.dtype for value in call.values(*positions, OUT)}
        return len(dtypes) > 1 and "mixes float32 and int32"

    return typed("float32 int32", *positions, OUT), STRIDED, _MIXED(mixed)


@_MIXED
def _pad_value(call: Call) -> str | bool:
    return call.arg(0).dtype == "int32" and bool(call.arg(2)) and "pads integers with a float"


@refused(
    "negative-pad",
    "cannot crop by padding",
    "slice to crop, and pad only to grow",
    "write_out_pads",
)
def _pad_sizes(call: Call) -> str | bool:
    return any(size < 0 for size in call.arg(1)) and f"has the pads {list(call.arg(1))}"


@refused(
    "expand-size",
    "needs every size of an expand written out",
    "replace -1 and dynamic sizes with fixed ones, or let the next op broadcast",
    "spell_out_expand",
)
def _expand_sizes(call: Call) -> str | bool:
    sizes = call.arg(1)
    return (isinstance(sizes, list) or -1 in sizes) and "has a size that is -1 or dynamic"


@refused(
    "index-form",
    "indexes only a vector, with one tensor of integers",
    "use index_select, gather or embedding",
)
def _index_form(call: Call) -> str | bool:
    indices = call.values(1)
    plain = len(call.shape(0)) == len(indices) == 1 and indices[0].dtype == "int32"
    return not plain and f"indexes {call.arg(0)} with {', '.join(map(str, indices))}"


@wrong(
    "negative-index",
    "does not count negative indices from the end",
    "add the length of the vector to them",
    "wrap_negative_indices",
)
def _index_sign(call: Call) -> str | bool:
    indices = call.constant(1)
    return indices is not None and bool(indices.min() < 0) and "has a negative index"


def _converts(call: Call) -> bool:
    return bool(call.arg(0).dtype != call.arg(OUT).dtype)


_CASTS = {("float32", "int32"), ("int32", "float32"), ("bool", "float32")}
_CASTS |= {("int8", "uint8"), ("uint8", "int8")}


@refused(
    "cast",
    "casts only between float32 and int32, and from bool to float32",
    "compare with zero to get a bool, and go from bool to int32 through float32",
    "masks_as_floats",
)
def _cast(call: Call) -> str | bool:
    source, target = call.arg(0).dtype, call.arg(OUT).dtype
    return _converts(call) and (source, target) not in _CASTS and f"casts {source} to {target}"


def _cast_count(call: Call, source: str) -> int:
    return call.numel(0) if _converts(call) and call.arg(0).dtype in source.split() else 0


def _not_expanding_bools(call: Call) -> bool:
    return not (call.arg(0).dtype == "bool" and changed(call.edition, "bool-expand"))


_WORDS = WHOLE_WORDS.before("shaped-copies")
_LARGE = dispatched(64).before("large-moves")

#: The ops that are one copy between buffers, with no shader.
COPIES: Table = {
    **each("view_copy clone alias_copy squeeze_copy.dims dim_order_ops:_clone_dim_order", _WORDS),
    **each("unsqueeze_copy", _WORDS, scalars(1, int).since("shaped-copies")),
}

CASTS: Table = each(
    "_to_copy dim_order_ops:_to_dim_order_copy",
    _cast,
    in_words("bytes", lambda call: nbytes(call.arg(OUT))).before("shaped-copies"),
    dispatched(64, count=lambda call: _cast_count(call, "float32 int32")),
    dispatched(256, count=lambda call: _cast_count(call, "bool")),
)


def copies(node: Node) -> bool:
    """Whether the node's result has the very bytes of its operand."""
    return node.op in COPIES or (node.op in CASTS and node.args[0].dtype == node.args[-1].dtype)


TABLE: Table = {
    **COPIES,
    **CASTS,
    **each("permute permute_copy flip repeat", *_moves(0)),
    **each(
        "expand_copy",
        _expand_sizes,
        *(check.when(_not_expanding_bools) for check in _moves(0)),
        STRIDED,
    ),
    **each("select_copy.int", *_moves(0), scalars(2, int, float), dispatched(64)),
    **each("slice_copy.Tensor", *_moves(0), scalars(4, int, float), _LARGE),
    **each(
        "split_with_sizes_copy",
        *_moves(0),
        scalars(1, tuple),
        read_as(int, 2),
        dispatched(64).before("large-splits"),
    ),
    **each(
        "cat",
        *_moves(0),
        scalars(1, int),
        dispatched(
            64, "elements in one input", lambda call: max(map(numel, call.values(0)))
        ).before("large-moves"),
    ),
    **each(
        "constant_pad_nd",
        *_moves(0),
        ranked(1, 4, 0),
        scalars(1, tuple),
        scalars(2, float, int),
        _pad_sizes,
        _pad_value,
    ),
    **each("pixel_shuffle", *_moves(0), scalars(1, int)),
    **each("where.self", typed("bool uint8", 0), *_moves(1, 2), _LARGE),
    **each("embedding", *_moves(0), typed("int32", 1)),
    **each(
        "gather", *_moves(0), ranked(1, 8, 0), scalars(1, int), typed("int32", 2), dispatched(256)
    ),
    **each("index_select", *_moves(0), ranked(1, 8, 0), scalars(1, int), typed("int32", 2)),
    **each("index.Tensor", _index_form, *_moves(0), dispatched(64), _index_sign),
}
