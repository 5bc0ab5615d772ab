"""Checks of unary and binary ops, and of selects."""

import math
from collections.abc import Iterator
from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Tensor
from pytest_edgeconform.profiles.litert.calls import Call, held, misplaced, sizes, varies
from pytest_edgeconform.profiles.litert.rules import FOLD, HALF, OPTION, UNJUDGED, rule, variant

_COMMUTATIVE = [
    "ADD",
    "MUL",
    "MAXIMUM",
    "MINIMUM",
    "EQUAL",
    "NOT_EQUAL",
    "LOGICAL_AND",
    "LOGICAL_OR",
]

_ALIGN = rule(
    Kind.WRONG,
    "constant-broadcast",
    "compute it at rank 4, with a first dimension that is longer than 1",
    "align_constant_operands",
)
_SCALE = replace(
    _ALIGN, remedy="fold the factors into the layer before it", rewrite="fold_layer_scale"
)
_FLATTEN = replace(_ALIGN, remedy="compute it on one flat row", rewrite="flatten_constant_operand")
_ORDER = rule(Kind.WRONG, "integer-constant-first", "compute it in float32")
_SCALAR = rule(
    Kind.FALLBACK,
    "scalar-operand",
    "keep a dimension of 1 on it, as with keepdim=True",
    "raise_rank",
)
_RANKS = rule(
    Kind.WRONG, "quantized-ranks", "give both operands one rank, or leave this op in float"
)
_SELF = rule(Kind.FALLBACK, "same-operand", "leave it out; x != x is a test for NaN")
_SLOPE = rule(
    Kind.WRONG, "leaky-slope", "write it as relu(x) - slope * relu(-x)", "expand_steep_leaky_relu"
)
_BRANCH = rule(
    Kind.FALLBACK,
    "select-broadcast",
    "write it as a product with the mask, or as a concatenation",
    "align_selects",
)
_MASK_REMEDY = "give the mask the rank of the values, or add it as a float bias"
_MASK = rule(Kind.WRONG, "mask-rank/misread", _MASK_REMEDY, "align_selects")
_MASK_BATCH = rule(Kind.REFUSED, "mask-rank/batch", _MASK_REMEDY, "align_selects")


def leaky_relu(call: Call) -> Iterator[Finding]:
    if not 0 <= call.option("alpha") <= 1:
        yield _SLOPE.at(call.node, f"has the slope {call.option('alpha'):g}, outside 0 to 1")


def cast(call: Call) -> Iterator[Finding]:
    if call.shape(0) != call.result:
        yield UNJUDGED.at(call.node, "changes the width of its elements")


def prelu(call: Call) -> Iterator[Finding]:
    shape, slopes = call.shape(0), call.shape(1)
    image = tuple(held(shape).get(axis, 1) for axis in "HWC")
    if math.prod(slopes[:-1]) == 1:
        if slopes[-1:] != image[-1:]:
            yield OPTION.at(call.node, "does not have one slope for each channel")
    elif slopes not in (image, (1, *image)):
        yield OPTION.at(call.node, "has slopes for neither each channel nor each element")
    elif "B" in held(shape):
        yield OPTION.at(call.node, "has a slope for each element, and a batch")


def binary(call: Call) -> Iterator[Finding]:
    node, left, right = call.node, call.operand(0), call.operand(1)
    if len(call.inputs) > 2:
        yield OPTION.at(node, "has more than two operands")
    elif not call.computed:
        if 1 in (left.numel, right.numel):
            yield FOLD.at(node, "has only constant operands")
        yield variant(FOLD, "both").at(node, "has only constant operands")
        if left.shape != right.shape:
            yield UNJUDGED.at(node, "broadcasts one constant against another")
    elif left.constant or right.constant:
        yield from _with_constant(call, *((right, left) if left.constant else (left, right)))
    elif left is right and node.op not in ("ADD", "ADD_N", "MUL"):
        yield _SELF.at(node, "takes one tensor twice")
    elif left.rank != right.rank and 0 in (left.rank, right.rank):
        yield _SCALAR.at(node, "broadcasts a computed tensor of rank 0")
    elif left.rank != right.rank and min(left, right, key=lambda t: len(sizes(t))).quantization:
        yield _RANKS.at(node, f"has the quantized operands {left} and {right}, of two ranks")


def _with_constant(call: Call, value: Tensor, constant: Tensor) -> Iterator[Finding]:
    node, shape = call.node, sizes(constant)
    real = constant.dtype.startswith("float") or constant.quantization is not None
    if math.prod(shape) == 1 and not real and constant.dtype != "int32":
        yield OPTION.at(node, f"has a single {constant.dtype} as a constant")
    if not real and constant.dtype not in ("int32", "bool"):
        yield UNJUDGED.at(node, f"has a constant of {constant.dtype}")
    # Real constants alone are lined up from the right, and their batch never enlarges the result.
    astray = misplaced(shape, call.result, "BHWC" if real else None)
    if real and len(shape) == 4 and "B" not in held(sizes(value)):
        astray += (-4,) * (shape[0] > 1)
    numbers = "quantized" if constant.quantization else "float" if real else "integer"
    if misplaced(sizes(value), call.result):
        yield _misaligned(call, value, constant, f"{numbers}-operand")
    if varies(constant, astray):
        yield _misaligned(call, value, constant, f"{numbers}-constant")
    swapped = constant is call.inputs[0] and node.op not in _COMMUTATIVE
    if swapped and not real and math.prod(shape) > 1:
        yield _ORDER.at(node, f"has a constant {constant} first, and takes it as the second")


def _misaligned(call: Call, value: Tensor, constant: Tensor, case: str) -> Finding:
    op, shape, source = call.node.op, sizes(constant), call.wiring.makers.get(value)
    broken = _ALIGN
    if source is not None and source.node.op == "FULLY_CONNECTED":
        if op == "MUL" and math.prod(shape[:-1]) == 1 < math.prod(shape):
            broken = _SCALE
        elif op in ("ADD", "SUB", "MUL", "DIV") and math.prod(shape[:-1]) > 1:
            broken = _FLATTEN
    found = f"broadcasts {value} with a constant {constant}, along the wrong axes"
    return variant(broken, case).at(call.node, found)


def select(call: Call) -> Iterator[Finding]:
    node, mask = call.node, call.operand(0)
    for branch in (call.operand(1), call.operand(2)):
        if sizes(branch) not in (call.result, (), (1,)):
            yield _BRANCH.at(node, f"broadcasts {branch} to {node.outputs[0]}")
        if branch.dtype == "float16" != node.outputs[0].dtype:
            yield HALF.at(node, "has a float16 constant among float32 tensors")
    # The older op reads a mask of rank 1 as one entry for each row.
    if node.op == "SELECT_V2" and misplaced(sizes(mask), call.result):
        clash = "B" in held(sizes(mask)) and "B" not in held(call.result)
        yield (_MASK_BATCH if clash else _MASK).at(node, f"has a mask {mask} for {node.outputs[0]}")
