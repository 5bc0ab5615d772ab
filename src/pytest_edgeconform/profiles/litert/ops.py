"""The ops that the accelerator has, with the versions, operands and types that it takes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Tensor
from pytest_edgeconform.profiles.litert import elementwise, fusions, layers, layout
from pytest_edgeconform.profiles.litert.calls import Call, Check, sizes
from pytest_edgeconform.profiles.litert.rules import FOLD, TWICE, UNJUDGED, rule, variant

MAX_RANK = 4

_FLOAT = frozenset(("float32", "float16", "int8", "uint8"))
_NUMBER = _FLOAT | {"int16", "int32"}
_ANY = _NUMBER | {"uint16", "uint32", "bfloat16", "bool"}
#: The accelerator takes some of these, and no probe has them.
_UNTRIED = ("bfloat16", "uint16", "uint32", "int4", "int2")
#: These crash where two operands are the same tensor.
_NO_TWINS = ("SELECT", "SELECT_V2", "FULLY_CONNECTED", "CONV_2D", "DYNAMIC_UPDATE_SLICE", "GATHER")
_TAKE_CONSTANTS = ("CONCATENATION", "DEQUANTIZE", "PACK", "SELECT", "SELECT_V2")


class Form(NamedTuple):
    #: A letter for each operand: computed at ``r``un time, ``c``onstant, or ``e``ither.
    #: The last letter stands for any further operands.
    operands: str
    #: The types that its computed operands and its results may have.
    types: frozenset[str]
    max_version: int
    check: Check | None


def _each(
    ops: str, operands: str, types: frozenset[str], version: int = 99, check: Check | None = None
) -> dict[str, Form]:
    return dict.fromkeys(ops.split(), Form(operands, types, version, check))


FORMS = {
    **_each("CEIL ELU EXP FLOOR LOG LOGISTIC ROUND RSQRT SQRT SQUARE TANH", "r", _FLOAT, 2),
    **_each("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1", "r", _FLOAT, 2),
    **_each("LEAKY_RELU", "r", _FLOAT, 2, elementwise.leaky_relu),
    **_each("GELU", "r", _FLOAT, 3),
    **_each("HARD_SWISH", "r", _FLOAT),
    **_each("COS NEG SIGN SIN", "r", _NUMBER, 2),
    **_each("ABS", "r", _NUMBER, 5),
    **_each("LOGICAL_NOT", "r", _ANY, 2),
    **_each("CAST BITCAST", "r", _ANY, check=elementwise.cast),
    **_each("PRELU", "rc", _FLOAT, 1, elementwise.prelu),
    **_each("ADD", "e", _NUMBER, 6, elementwise.binary),
    **_each("MUL", "e", _NUMBER, 8, elementwise.binary),
    **_each("MAXIMUM MINIMUM", "e", _NUMBER, 4, elementwise.binary),
    **_each("FLOOR_DIV", "e", _NUMBER, 3, elementwise.binary),
    **_each("ATAN2 DIV FLOOR_MOD RIGHT_SHIFT SUB", "e", _NUMBER, 2, elementwise.binary),
    **_each("ADD_N POW SQUARED_DIFFERENCE", "e", _FLOAT, 2, elementwise.binary),
    **_each("EQUAL NOT_EQUAL LOGICAL_AND LOGICAL_OR", "e", _ANY, 2, elementwise.binary),
    **_each("LESS LESS_EQUAL GREATER GREATER_EQUAL", "e", _ANY, 2, elementwise.binary),
    **_each("SELECT SELECT_V2", "e", _ANY, 1, elementwise.select),
    **_each("MEAN", "rc", _FLOAT, check=layout.int32_operands),
    **_each("SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD", "rc", _NUMBER, check=layout.int32_operands),
    **_each("REDUCE_ALL REDUCE_ANY", "rc", _ANY, check=layout.int32_operands),
    **_each("ARG_MAX", "rc", _FLOAT | {"int32"}, check=layout.int32_operands),
    **_each("TOPK_V2", "rc", _FLOAT | {"int32"}, 1, layout.top_k),
    **_each("CUMSUM", "rc", frozenset(("float32", "float16")), 1, layout.cumsum),
    **_each("SOFTMAX", "r", _FLOAT, 4, layout.softmax),
    **_each("RESHAPE", "rc", _ANY, 1),
    **_each("TRANSPOSE", "rc", _ANY, 9, layout.transpose),
    **_each("CONCATENATION", "e", _ANY, 6, layout.constants),
    **_each("PACK", "e", _ANY, check=layout.pack),
    **_each("SPLIT", "cr", _FLOAT, check=layout.split),
    **_each("SPLIT_V UNPACK", "rc", _FLOAT),
    **_each("TILE", "rc", _NUMBER),
    **_each("REVERSE_V2", "rc", _ANY, check=layout.reverse),
    **_each("SLICE", "rc", _ANY, 8, layout.int32_operands),
    **_each("STRIDED_SLICE", "rc", _ANY, 2, layout.strided_slice),
    **_each("PAD PADV2", "rc", _ANY, 5, layout.pad),
    **_each("MIRROR_PAD", "rc", _FLOAT, 5, layout.pad),
    **_each("DYNAMIC_UPDATE_SLICE", "r", _ANY, check=layout.update_slice),
    **_each("GATHER", "e", _ANY, check=layout.gather),
    **_each("EMBEDDING_LOOKUP", "re", _FLOAT | {"int32"}, check=layout.embedding),
    **_each("ONE_HOT", "rc", _FLOAT | {"int32"}, 1, layout.one_hot),
    **_each("SPACE_TO_DEPTH DEPTH_TO_SPACE", "r", _FLOAT, 2, layout.blocks),
    **_each("CONV_2D", "re", _FLOAT, 6, layers.conv),
    **_each("DEPTHWISE_CONV_2D", "re", _FLOAT, 6, layers.depthwise),
    **_each("TRANSPOSE_CONV", "cere", _FLOAT, 3, layers.transpose_conv),
    **_each("FULLY_CONNECTED", "re", _FLOAT, 14, layers.fully_connected),
    **_each("BATCH_MATMUL", "re", _FLOAT, check=layers.matmul),
    **_each("AVERAGE_POOL_2D MAX_POOL_2D", "r", _FLOAT, 2),
    **_each("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "rc", _FLOAT, 3),
    **_each("QUANTIZE", "r", _FLOAT, 2),
    **_each("DEQUANTIZE", "e", _FLOAT, 3, layers.dequantize),
}

#: Those of them that some versions lack.
NEWER_OPS = ("RELU_0_TO_1",)

#: The accelerator has a parser for these too, and no probe has them.
UNTRIED_OPS = [
    "LSTM",
    "STABLEHLO_SHIFT_LEFT",
    "Convolution2DTransposeBias",
    "MaxPoolingWithArgmax2D",
    "MaxUnpooling2D",
    "Resampler",
    "custom_call.*",
    "moe",
]

RANK = rule(
    Kind.FALLBACK,
    "rank",
    "merge or split dimensions, so that no tensor has more than 4",
    "lower_rank",
)
_QKV = replace(
    RANK, remedy=f"{RANK.remedy}; for attention, project q, k and v apart", rewrite="split_qkv"
)
_VERSION = rule(
    Kind.FALLBACK, "op-version", "avoid the type, rank or option that raises its version"
)
_UNFUSE = replace(
    _VERSION,
    remedy="a fused activation raises it; insert zeros, then convolve",
    rewrite="zero_stuff_conv_transpose",
)
_TYPE = rule(Kind.FALLBACK, "dtype", "compute it in float32; keep indices in int32")
_LEFT = replace(
    FOLD, remedy="put the constant on the right: (x.T @ w.T).T", rewrite="regroup_matmul"
)
_FIX = rule(Kind.FALLBACK, "computed-operand", "make that operand a constant")
_EMPTY = rule(Kind.REFUSED, "empty-tensor/refused", "leave out the tensor that has no elements")
_EMPTY_CONSTANT = rule(Kind.FALLBACK, "empty-tensor/constant", _EMPTY.remedy)
_UNMADE = rule(Kind.WRONG, "empty-tensor/unmade", _EMPTY.remedy)


def findings(call: Call) -> Iterator[Finding]:
    node, form = call.node, FORMS[call.node.op]
    tensors = [tensor for tensor in (*call.inputs, *node.outputs) if tensor]
    if (rank := max(len(sizes(tensor)) for tensor in tensors)) > MAX_RANK:
        yield (_QKV if _is_qkv(call) else RANK).at(node, f"has a tensor of rank {rank}")
    for tensor in tensors:
        if not tensor.constant and tensor.dtype not in form.types | set(_UNTRIED):
            yield _TYPE.at(node, f"computes with {tensor.dtype}")
    if (version := call.option("version")) > form.max_version:
        broken = _UNFUSE if node.op == "TRANSPOSE_CONV" else _VERSION
        yield variant(broken, str(version)).at(node, f"has version {version}, which is too new")
    yield from _operands(call, form.operands)
    if any(0 in sizes(tensor) for tensor in tensors if not tensor.constant):
        yield from (broken.at(node, "has an empty tensor") for broken in (_EMPTY, _UNMADE))
    if node.op == "CONCATENATION" and any(0 in sizes(t) for t in tensors if t.constant):
        yield _EMPTY_CONSTANT.at(node, "has an empty constant")
    if len(set(call.computed)) < len(call.computed) and node.op in _NO_TWINS:
        yield TWICE.at(node, "takes one tensor twice")
    if form.check:
        yield from form.check(call)
    yield from fusions.findings(call)
    for tensor in tensors:
        if kind := _untried(tensor):
            yield UNJUDGED.at(node, f"has a tensor that is {kind}")


def _operands(call: Call, letters: str) -> Iterator[Finding]:
    binary = FORMS[call.node.op].check is elementwise.binary
    if not call.computed and not binary and call.node.op not in _TAKE_CONSTANTS:
        yield FOLD.at(call.node, "has only constant operands")
    for position, tensor in enumerate(call.inputs):
        letter = letters[min(position, len(letters) - 1)]
        if tensor and letter == "r" and tensor.constant:
            broken = _LEFT if call.node.op in ("BATCH_MATMUL", "FULLY_CONNECTED") else FOLD
            yield broken.at(call.node, f"has a constant as operand {position}")
        elif tensor and letter == "c" and not tensor.constant:
            yield _FIX.at(call.node, f"gets operand {position} at run time")


def _is_qkv(call: Call) -> bool:
    """Whether it comes of a projection that is reshaped to (2 or 3, heads, size)."""
    for _ in range(8):
        if (source := call.wiring.makers.get(call.inputs[0])) is None:
            break
        if call.node.op == "RESHAPE" and source.node.op in ("FULLY_CONNECTED", "ADD"):
            return call.result[2:-2] in ((2,), (3,))
        call = source
    return False


def _untried(tensor: Tensor) -> str:
    if tensor.dtype in _UNTRIED:
        return tensor.dtype
    if tensor.details.get("blockwise"):
        return "quantized in blocks"
    if tensor.quantization and not tensor.constant and tensor.dtype not in ("int8", "uint8"):
        return f"quantized to {tensor.dtype}"
    return "a variable" if tensor.details.get("variable") else ""
