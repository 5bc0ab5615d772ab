"""Checks of the ops that move, pick or reduce data."""

import math
from collections.abc import Iterator
from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.profiles.litert.calls import AXES, Call, held, sizes
from pytest_edgeconform.profiles.litert.rules import (
    CRASH,
    FOLD,
    HALF,
    OPTION,
    TWICE,
    UNJUDGED,
    rule,
    variant,
)

_INDEX = rule(Kind.FALLBACK, "index-type", "keep axes, sizes and indices in int32")
_CONSTANT = rule(Kind.REFUSED, "constant-type", "store that constant as float32 or int32")
_TABLE = rule(Kind.FALLBACK, "half-table", "keep this table in float32")
_SCALES = rule(Kind.WRONG, "table-scale", "quantize the table with a scale for each row")
_IGNORED = rule(Kind.WRONG, "ignored-option", "write it without that option")
_AXIS = rule(
    Kind.WRONG, "wrong-axis", "reshape to rank 4, with a first dimension of 1 that it leaves alone"
)
_LANES = rule(Kind.WRONG, "channels-of-four", "pad the last dimension to a multiple of 4")
_PAD_AXIS = replace(_AXIS, remedy="concatenate a constant instead", rewrite="write_out_pads")
_PAD_RANK = rule(Kind.FALLBACK, "pad-rank", "pad it at rank 4, or concatenate a constant")
_PAD_TYPE = rule(Kind.WRONG, "pad-type", "pad it in float32")
_INDICES = rule(
    Kind.REFUSED, "gather-indices/constant", "take slices, or pass the indices as an input"
)
_UNFOLDED = rule(Kind.WRONG, "constant-operand/misread", FOLD.remedy, FOLD.rewrite)
_FLAT = rule(Kind.FALLBACK, "gather-indices/rank", "flatten the indices, and reshape the result")


def int32_operands(call: Call, first: int = 1) -> Iterator[Finding]:
    for tensor in filter(None, call.inputs[first:]):
        if tensor.dtype != "int32":
            yield _INDEX.at(call.node, f"has an operand {tensor}")


def top_k(call: Call) -> Iterator[Finding]:
    if call.operand(0).dtype == "int32":
        yield OPTION.at(call.node, "sorts integers")
    if call.shape(0)[-1] < 4:
        yield CRASH.at(call.node, "sorts rows of fewer than 4")
    if call.shape(0)[-1] % 4:
        yield _LANES.at(call.node, f"sorts rows of {call.shape(0)[-1]}")


def cumsum(call: Call) -> Iterator[Finding]:
    yield from int32_operands(call)
    node, shape, (axis,) = call.node, call.shape(0), call.values(1)
    # It counts the axis as if the tensor were lined up from the right, and a negative one too.
    taken = axis + 4 - len(shape)
    if taken < 0:
        yield CRASH.at(node, f"has the negative axis {axis}")
    if call.option("exclusive") or call.option("reverse"):
        yield _IGNORED.at(node, "is exclusive or reversed")
    summed, meant = "BHWC"[taken], AXES[len(shape)][axis]
    if summed not in held(shape) and summed == "B":
        yield _AXIS.at(node, "sums along a first dimension of 1")
    if summed != meant and {summed, meant} & held(shape).keys():
        yield _AXIS.at(node, f"sums {call.operand(0)} along axis {axis}")


def softmax(call: Call) -> Iterator[Finding]:
    if call.option("beta") != 1:
        yield OPTION.at(call.node, f"has a beta of {call.option('beta'):g}")
    if len(call.result) == 1 and call.result[0] > 1:
        yield _AXIS.at(call.node, "has rank 1")


def transpose(call: Call) -> Iterator[Finding]:
    yield from int32_operands(call)
    if len(call.values(1)) < 2:
        yield OPTION.at(call.node, "has rank 1")
    if min(call.values(1)) < 0:
        yield CRASH.at(call.node, "has a negative axis")


def pack(call: Call) -> Iterator[Finding]:
    yield from constants(call)
    axis = AXES[len(call.result)][call.option("axis")]
    slot = {name: size for name, size in held(call.result).items() if name != axis}
    if len(set(call.computed)) < len(call.computed) and held(call.shape(0)) == slot:
        yield TWICE.at(call.node, "takes one tensor twice")


def constants(call: Call) -> Iterator[Finding]:
    for tensor in call.inputs:
        if tensor and tensor.constant and not tensor.quantization:
            if tensor.dtype not in ("float32", "float16", "int32", "bool"):
                yield _CONSTANT.at(call.node, f"has a constant of {tensor.dtype}")
            if tensor.dtype == "float16" != call.node.outputs[0].dtype:
                yield HALF.at(call.node, "has a float16 constant among float32 tensors")


def split(call: Call) -> Iterator[Finding]:
    if len(call.node.outputs) == 1:
        yield CRASH.at(call.node, "makes one part")


def reverse(call: Call) -> Iterator[Finding]:
    yield from int32_operands(call)
    shape = call.shape(0)
    if (
        "C" in (AXES[len(shape)][axis] for axis in call.values(1))
        and shape[-1] % 4
        and shape[-1] > 4
    ):
        yield _LANES.at(call.node, f"reverses rows of {shape[-1]}")


def strided_slice(call: Call) -> Iterator[Finding]:
    yield from int32_operands(call)
    node, shape, steps = call.node, call.shape(0), call.values(3)
    for mask in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"):
        if call.option(mask):
            yield OPTION.at(node, f"sets {mask}")
    if min(steps) < 0:
        yield OPTION.at(node, "steps backwards")
    if len(steps) != len(shape):
        yield OPTION.at(node, "does not give a range for each axis")
    for axis, (size, start, end) in enumerate(
        zip(shape, call.values(1), call.values(2), strict=True)
    ):
        start = 0 if call.option("begin_mask") >> axis & 1 else start + size * (start < 0)
        end = size if call.option("end_mask") >> axis & 1 else end + size * (end < 0)
        if math.ceil((end - start) / steps[axis]) != call.result[axis]:
            yield OPTION.at(node, "has a range that runs past the tensor")
    if call.operand(0).constant:
        yield _UNFOLDED.at(node, "slices a constant")


def pad(call: Call) -> Iterator[Finding]:
    node, shape, value = call.node, call.shape(0), call.operand(0)
    if call.operand(1).dtype != "int32":
        yield _INDEX.at(node, f"has paddings {call.operand(1)}")
    if len(shape) < 3:
        yield _PAD_RANK.at(node, f"has rank {len(shape)}")
    if call.option("mode") == "SYMMETRIC":
        yield OPTION.at(node, "repeats the edge")
    if not value.dtype.startswith("float") and not value.quantization:
        yield (CRASH if node.op == "PADV2" else _PAD_TYPE).at(node, f"pads {value.dtype}")
    if (len(shape) == 3 and call.result[0] > 1) or shape[0] == 1 < call.result[0]:
        broken = variant(_PAD_AXIS, f"rank-{len(shape)}")
        yield broken.at(node, f"pads {value} to {node.outputs[0]}")
    if node.op == "PADV2" and shape[-1] % 4:
        *_, before, after = call.values(1)
        if after and not before % 4 and filler(call):
            yield _LANES.at(node, f"appends {filler(call):g} to rows of {shape[-1]}")


def filler(call: Call) -> float:
    """The value that a pad fills with."""
    value = call.optional(2)
    return float(value.load().item()) if value and value.load and not value.quantization else 0


def update_slice(call: Call) -> Iterator[Finding]:
    yield from int32_operands(call, 2)
    if len(call.result) < 3 or (len(call.result) == 3 and call.shape(1)[0] < call.result[0]):
        yield _AXIS.at(call.node, f"updates part of {call.operand(0)}")


def gather(call: Call) -> Iterator[Finding]:
    if len(call.shape(1)) != 1:
        yield _FLAT.at(call.node, f"has indices of rank {len(call.shape(1))}")
    yield from int32_operands(call)
    if call.operand(0).dtype != call.node.outputs[0].dtype:
        yield _TABLE.at(call.node, "has a float16 table")
    yield from constants(call)
    if call.operand(1).constant and call.shape(1) != (1,):
        yield _INDICES.at(call.node, "has several constant indices")
    if call.option("batch_dims"):
        yield _IGNORED.at(call.node, "has batch dimensions")


def embedding(call: Call) -> Iterator[Finding]:
    table = call.operand(1)
    if table.dtype in ("float16", "uint8"):
        yield _TABLE.at(call.node, f"has a {table.dtype} table")
    if not table.constant or table.rank != 2:
        yield CRASH.at(call.node, "has a table that is not a constant of rank 2")
    if table.quantization and len(table.quantization.scale) < call.shape(1)[0]:
        yield _SCALES.at(call.node, "has one scale for all rows")


def one_hot(call: Call) -> Iterator[Finding]:
    shape = call.shape(0)
    if call.option("axis") != -1:
        yield OPTION.at(call.node, "does not have the axis -1")
    if math.prod(shape[:-1]) > 1:
        yield variant(OPTION, "rows").at(call.node, "has several rows of indices")
    if not shape:
        yield _AXIS.at(call.node, "has an index of rank 0")
    if sizes(call.operand(2)) or call.node.outputs[0].dtype != "float32":
        yield UNJUDGED.at(call.node, "has values other than a float32 scalar")


def blocks(call: Call) -> Iterator[Finding]:
    if call.option("block_size") == 1:
        yield OPTION.at(call.node, "has blocks of 1")
    if call.result[0] > 1:
        yield _AXIS.at(call.node, f"has a batch of {call.result[0]}")
