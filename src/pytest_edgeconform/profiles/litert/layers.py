"""Checks of convolutions, matrix products, resizes and dequantization."""

import math
from collections.abc import Iterator
from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.profiles.litert.rule import CRASH, OPTION, TWICE, Call, Rule, held

_BIAS_REMEDY = "make both the weights and the bias constants, or leave the bias out"
_BIAS = Rule(Kind.REFUSED, "computed-bias", _BIAS_REMEDY)
_DROPPED = Rule(Kind.WRONG, "dropped-bias", _BIAS_REMEDY)
_GROUPS = Rule(
    Kind.WRONG,
    "conv-groups",
    "give each group a multiple of 4 inputs and outputs, or a convolution of its own",
)
_STRIDE = Rule(
    Kind.WRONG, "quantized-stride", "slice the input first, or keep these weights in float"
)
_MULTIPLIER = Rule(Kind.WRONG, "depth-multiplier", "write it as a plain convolution")
_TRANSPOSED = Rule(
    Kind.WRONG, "transpose-conv", "insert zeros, then convolve", "zero_stuff_conv_transpose"
)
_ROWS = Rule(
    Kind.WRONG, "dense-shape", "reshape its input to (1, rows, features), and keep that rank"
)
_WEIGHT_ONLY = Rule(Kind.REFUSED, "weight-only", "quantize it dynamically, or store it as float16")
_ADJOINT = Rule(
    Kind.WRONG, "matmul-adjoint", "store the constant transposed, and transpose the input apart"
)
_BATCH = Rule(
    Kind.WRONG, "matmul-broadcast", "give both operands the same batch dimensions, as by torch.cat"
)


def _bias(call: Call, position: int = 2) -> Iterator[Finding]:
    if (bias := call.optional(position)) and not bias.constant:
        rule = _BIAS if call.operand(1).constant else OPTION
        yield rule(call.node, "gets its bias at run time")


def conv(call: Call) -> Iterator[Finding]:
    yield from _bias(call)
    node, weights = call.node, call.operand(1)
    outputs, height, width, inputs = call.shape(1)
    groups = call.shape(0)[3] // inputs
    found = f"has {groups} groups of {inputs} inputs and {outputs // groups} outputs"
    if groups > 1 and not weights.constant:
        yield _GROUPS(node, f"{found}, and computed weights")
    depthwise = inputs == 1 and outputs == groups
    if groups > 1 and not depthwise and (inputs % 4 or outputs // groups % 4):
        yield (replace(_GROUPS, kind=Kind.REFUSED) if inputs > 4 else _GROUPS)(node, found)
    if (
        weights.dtype in ("int8", "int4")
        and height == width == 1
        and call.result[:3] != call.shape(0)[:3]
    ):
        yield _STRIDE(node, f"has {weights.dtype} weights, a 1x1 kernel and a stride")


def depthwise(call: Call) -> Iterator[Finding]:
    node, multiplier = call.node, call.option("depth_multiplier")
    if call.shape(0)[3] * multiplier != call.result[3]:
        yield OPTION(node, f"declares a depth multiplier of {multiplier}, which its shapes lack")
    yield from _bias(call)
    if multiplier > 1 and not call.operand(1).constant:
        yield CRASH(node, "has a depth multiplier and computed weights")
    if multiplier > 1 and call.shape(1)[1:3] == (1, 1) and call.shape(0)[3] > 1:
        yield _MULTIPLIER(node, "has a depth multiplier and a 1x1 kernel")


def transpose_conv(call: Call) -> Iterator[Finding]:
    yield from _bias(call, 3)
    if call.activation:
        yield _TRANSPOSED(call.node, "has a fused activation")
    if call.option("padding", "SAME") != "SAME":
        return
    for axis, stride in [(1, call.option("stride_h")), (2, call.option("stride_w"))]:
        size, kernel = call.shape(2)[axis], call.shape(1)[axis]
        # The accelerator crops as much as a plain convolution of the input would pad.
        cropped = max(kernel - (size - 1) % stride - 1, 0) // 2
        if cropped != max((size - 1) * stride + kernel - call.result[axis], 0) // 2:
            found = f"has SAME padding with kernel {kernel} and stride {stride}, at size {size}"
            yield _TRANSPOSED(call.node, found)


def fully_connected(call: Call) -> Iterator[Finding]:
    node, shape, weights = call.node, call.shape(0), call.operand(1)
    if weights.dtype == "uint8":
        yield OPTION(node, "has uint8 weights")
    yield from _bias(call)
    if len(shape) == 1 or shape[-1] != call.shape(1)[-1]:
        yield _ROWS(node, f"reads {call.operand(0)} as rows of {call.shape(1)[-1]}")
    if not weights.constant and (bias := call.optional(2)) and bias.load and bias.load().any():
        yield _DROPPED(node, "has computed weights and a bias")
    if weights.dtype in ("int8", "int4") and flattens(call):
        rule = replace(_ROWS, kind=Kind.REFUSED) if shape[0] == 1 and call.result[0] > 8 else _ROWS
        yield rule(node, f"has {weights.dtype} weights, and flattens its rows")


def flattens(call: Call) -> bool:
    """Whether a FULLY_CONNECTED also reshapes."""
    return held((*call.shape(0)[:-1], 1)) != held((*call.result[:-1], 1))


def matmul(call: Call) -> Iterator[Finding]:
    node, left, right = call.node, call.operand(0), call.operand(1)
    if left is right and call.shape(0)[0] == 1:
        yield TWICE(node, "multiplies a tensor by itself")
    if right.constant and right.rank == 2:
        if call.option("adj_x") or (call.option("adj_y") and right.numel != 1):
            yield _ADJOINT(node, "transposes an operand, and has a constant of rank 2")
    elif len({math.prod(s[:-2]) for s in (call.shape(0), call.shape(1), call.result)}) > 1:
        yield _BATCH(node, f"broadcasts the batch of {left} and {right}")


def dequantize(call: Call) -> Iterator[Finding]:
    value = call.operand(0)
    if value.constant and len(call.result) < 2:
        yield OPTION(call.node, f"has a constant of rank {len(call.result)}")
    if value.constant and len(call.result) < 4 and call.result[0] > 1:
        yield _WEIGHT_ONLY(call.node, f"has a constant {value}")
    if not value.constant and not value.quantization:
        yield OPTION(call.node, f"has a computed {value.dtype} tensor")
