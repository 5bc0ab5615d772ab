"""Checks of convolutions, matrix products, resizes and dequantization."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.profiles.litert.rule import OPTION, TWICE, Call, Rule, held

_BIAS_REMEDY = "add the bias in an op of its own"
_BIAS = Rule(Kind.REFUSED, "computed-bias", _BIAS_REMEDY)
_DROPPED = Rule(Kind.WRONG, "dropped-bias", _BIAS_REMEDY)
_GROUPS = Rule(Kind.WRONG, "conv-groups", "run each group as a convolution of its own")
_STRIDE = Rule(
    Kind.WRONG, "quantized-stride", "slice the input first, or keep these weights in float"
)
_MULTIPLIER = Rule(Kind.WRONG, "depth-multiplier", "write it as a plain convolution")
_CRASH = Rule(Kind.REFUSED, "crash", "write it in another form")
_TRANSPOSED = Rule(
    Kind.WRONG, "transpose-conv", "insert zeros, then convolve", "zero_stuff_conv_transpose"
)
_ROWS = Rule(
    Kind.WRONG, "dense-shape", "reshape its input to (1, rows, features), and keep that rank"
)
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
    if groups > 1 and (
        not weights.constant
        or ((inputs % 4 or outputs // groups % 4) and outputs != groups * inputs**0 * 1)
    ):
        yield _GROUPS(
            node, f"has {groups} groups of {inputs} inputs and {outputs // groups} outputs"
        )
    if weights.dtype == "int8" and height == width == 1 and call.result[:3] != call.shape(0)[:3]:
        yield _STRIDE(node, "has int8 weights, a 1x1 kernel and a stride")


def depthwise(call: Call) -> Iterator[Finding]:
    node, multiplier = call.node, call.option("depth_multiplier")
    if call.shape(0)[3] * multiplier != call.result[3]:
        yield OPTION(node, f"declares a depth multiplier of {multiplier}, which its shapes lack")
    yield from _bias(call)
    if multiplier > 1 and not call.operand(1).constant:
        yield _CRASH(node, "has a depth multiplier and computed weights")
    if multiplier > 1 and call.shape(1)[1:3] == (1, 1) and call.shape(0)[3] > 1:
        yield _MULTIPLIER(node, "has a depth multiplier and a 1x1 kernel")


def transpose_conv(call: Call) -> Iterator[Finding]:
    yield from _bias(call, 3)
    if call.option("fused_activation_function", "NONE") != "NONE":
        yield _TRANSPOSED(call.node, "has a fused activation")


def fully_connected(call: Call) -> Iterator[Finding]:
    node, shape, weights = call.node, call.shape(0), call.operand(1)
    if weights.dtype == "uint8" or call.option("weights_format"):
        yield OPTION(node, "has uint8 weights")
    yield from _bias(call)
    if len(shape) == 1 or shape[-1] != call.shape(1)[-1]:
        yield _ROWS(node, f"reads {call.operand(0)} as rows of {call.shape(1)[-1]}")
    if not weights.constant and (bias := call.optional(2)) and bias.load and bias.load().any():
        yield _DROPPED(node, "has computed weights and a bias")
    if weights.dtype == "int8" and held(shape[:-1] + (1,)) != held(call.result[:-1] + (1,)):
        yield _ROWS(node, "has int8 weights, and flattens its rows")


def matmul(call: Call) -> Iterator[Finding]:
    node, left, right = call.node, call.operand(0), call.operand(1)
    if left is right and call.shape(0)[0] == 1:
        yield TWICE(node, "multiplies a tensor by itself")
    if right.constant and right.rank == 2:
        if call.option("adj_x") or call.option("adj_y"):
            yield _ADJOINT(node, "transposes an operand, and has a constant of rank 2")
    elif len({math.prod(s[:-2]) for s in (call.shape(0), call.shape(1), call.result)}) > 1:
        yield _BATCH(node, f"broadcasts the batch of {left} and {right}")


def resize(call: Call) -> Iterator[Finding]:
    yield from ()


def dequantize(call: Call) -> Iterator[Finding]:
    value = call.operand(0)
    if value.constant and len(call.result) < 2:
        yield OPTION(call.node, f"has a constant of rank {len(call.result)}")
    if not value.constant and not value.quantization:
        yield OPTION(call.node, f"has a computed {value.dtype} tensor")
