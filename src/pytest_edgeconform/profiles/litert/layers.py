"""Checks of convolutions, matrix products, resizes and dequantization."""

import math
from collections.abc import Iterator

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.profiles.litert.calls import Call, held
from pytest_edgeconform.profiles.litert.rules import APART, CRASH, OPTION, TWICE, rule, variant

_BIAS = rule(Kind.REFUSED, "computed-bias", "leave the bias out, and add it in an op of its own")
_DROPPED = rule(
    Kind.WRONG, "dropped-bias", "put relu(x) - relu(-x) between the product and its bias", APART[1]
)
_GROUPS = rule(
    Kind.WRONG,
    "conv-groups",
    "give each group a multiple of 4 inputs and outputs, or a convolution of its own",
    "regroup_convolutions",
)
_WIDE_GROUPS = rule(Kind.REFUSED, "conv-groups/wide", _GROUPS.remedy, _GROUPS.rewrite)
_STRIDE = rule(
    Kind.WRONG, "quantized-stride", "slice the input first, or keep these weights in float"
)
_MULTIPLIER = rule(
    Kind.WRONG, "depth-multiplier", "give each channel a convolution of its own", _GROUPS.rewrite
)
_TRANSPOSED = rule(
    Kind.WRONG, "transpose-conv", "insert zeros, then convolve", "zero_stuff_conv_transpose"
)
_ROWS = rule(Kind.WRONG, "dense-shape/rows", "reshape its input to (rows, features) first")
_KEEP_RANK = "write the Linear as x @ weight.T + bias, whose rank the converter keeps"
_FLATTENED = rule(Kind.WRONG, "dense-shape/quantized", _KEEP_RANK, "keep_linear_rank")
_MANY_ROWS = rule(Kind.REFUSED, "dense-shape/many-quantized", _KEEP_RANK, _FLATTENED.rewrite)
_WEIGHT_ONLY = rule(Kind.REFUSED, "weight-only", "quantize it dynamically, or store it as float16")
_ADJOINT = rule(
    Kind.WRONG, "matmul-adjoint", "store the constant transposed, and transpose the input apart"
)
_BATCH_REMEDY = "give both operands the same batch dimensions, as by torch.cat"
_BATCH_DECLINED = rule(Kind.FALLBACK, "matmul-broadcast/declined", _BATCH_REMEDY, "regroup_matmul")
_BATCH = rule(Kind.WRONG, "matmul-broadcast/misread", _BATCH_REMEDY, "regroup_matmul")


def _bias(call: Call, position: int = 2) -> Iterator[Finding]:
    if (bias := call.optional(position)) and not bias.constant:
        broken = _BIAS if call.operand(1).constant else OPTION
        yield broken.at(call.node, "gets its bias at run time")


def conv(call: Call) -> Iterator[Finding]:
    yield from _bias(call)
    node, weights = call.node, call.operand(1)
    outputs, height, width, inputs = call.shape(1)
    groups = call.shape(0)[3] // inputs
    found = f"has {groups} groups of {inputs} inputs and {outputs // groups} outputs"
    if groups > 1 and not weights.constant:
        yield variant(_GROUPS, "computed").at(node, f"{found}, and computed weights")
    if uneven_groups(call):
        yield (_WIDE_GROUPS if inputs > 4 else variant(_GROUPS, "narrow")).at(node, found)
    if (
        weights.dtype in ("int8", "int4")
        and height == width == 1
        and call.result[:3] != call.shape(0)[:3]
    ):
        yield _STRIDE.at(node, f"has {weights.dtype} weights, a 1x1 kernel and a stride")


def grouped(call: Call) -> bool:
    """Whether it is a CONV_2D of several groups that is not depthwise."""
    if call.node.op != "CONV_2D":
        return False
    channels, (outputs, _, _, inputs) = call.shape(0)[3], call.shape(1)
    return channels > inputs and not (inputs == 1 and outputs == channels)


def uneven_groups(call: Call) -> bool:
    """The versions that get such a convolution right make one for each group, and merge none."""
    if not grouped(call):
        return False
    outputs, _, _, inputs = call.shape(1)
    return bool(inputs % 4 or outputs // (call.shape(0)[3] // inputs) % 4)


def depthwise(call: Call) -> Iterator[Finding]:
    node, multiplier = call.node, call.option("depth_multiplier")
    if call.shape(0)[3] * multiplier != call.result[3]:
        yield OPTION.at(node, f"declares a depth multiplier of {multiplier}, which its shapes lack")
    yield from _bias(call)
    if multiplier > 1 and not call.operand(1).constant:
        yield CRASH.at(node, "has a depth multiplier and computed weights")
    if multiplier > 1 and call.shape(1)[1:3] == (1, 1) and call.shape(0)[3] > 1:
        yield _MULTIPLIER.at(node, "has a depth multiplier and a 1x1 kernel")


def transpose_conv(call: Call) -> Iterator[Finding]:
    yield from _bias(call, 3)
    if call.activation:
        yield variant(_TRANSPOSED, "activation").at(call.node, "has a fused activation")
    if call.option("padding", "SAME") != "SAME":
        return
    for axis, stride in [(1, call.option("stride_h")), (2, call.option("stride_w"))]:
        size, kernel = call.shape(2)[axis], call.shape(1)[axis]
        # The accelerator crops as much as a plain convolution of the input would pad.
        cropped = max(kernel - (size - 1) % stride - 1, 0) // 2
        if cropped != max((size - 1) * stride + kernel - call.result[axis], 0) // 2:
            found = f"has SAME padding with kernel {kernel} and stride {stride}, at size {size}"
            yield variant(_TRANSPOSED, "same").at(call.node, found)


def fully_connected(call: Call) -> Iterator[Finding]:
    node, shape, weights = call.node, call.shape(0), call.operand(1)
    if weights.dtype == "uint8":
        yield OPTION.at(node, "has uint8 weights")
    yield from _bias(call)
    if len(shape) == 1 or shape[-1] != call.shape(1)[-1]:
        yield _ROWS.at(node, f"reads {call.operand(0)} as rows of {call.shape(1)[-1]}")
    if not weights.constant and (bias := call.optional(2)) and bias.load and bias.load().any():
        yield _DROPPED.at(node, "has computed weights and a bias")
    if weights.dtype in ("int8", "int4") and flattens(call):
        many = shape[0] == 1 and call.result[0] > 8
        broken = _MANY_ROWS if many else _FLATTENED
        yield broken.at(node, f"has {weights.dtype} weights, and flattens its rows")


def flattens(call: Call) -> bool:
    """Whether a FULLY_CONNECTED also reshapes."""
    return held((*call.shape(0)[:-1], 1)) != held((*call.result[:-1], 1))


def matmul(call: Call) -> Iterator[Finding]:
    node, left, right = call.node, call.operand(0), call.operand(1)
    if left is right and call.shape(0)[0] == 1:
        yield TWICE.at(node, "multiplies a tensor by itself")
    if right.constant and right.rank == 2:
        if call.option("adj_x") or (call.option("adj_y") and right.numel != 1):
            yield _ADJOINT.at(node, "transposes an operand, and has a constant of rank 2")
    elif len({math.prod(s[:-2]) for s in (call.shape(0), call.shape(1), call.result)}) > 1:
        for broken in (_BATCH_DECLINED, _BATCH):
            yield broken.at(node, f"broadcasts the batch of {left} and {right}")


def dequantize(call: Call) -> Iterator[Finding]:
    value = call.operand(0)
    if value.constant and len(call.result) < 2:
        yield OPTION.at(call.node, f"has a constant of rank {len(call.result)}")
    if value.constant and len(call.result) < 4 and call.result[0] > 1:
        yield _WEIGHT_ONLY.at(call.node, f"has a constant {value}")
    if not value.constant and not value.quantization:
        yield OPTION.at(call.node, f"has a computed {value.dtype} tensor")
