"""What goes wrong where the accelerator merges a node into its neighbour, or removes it."""

import math
from collections.abc import Iterator

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Tensor
from pytest_edgeconform.profiles.litert.calls import Call, held, sizes, varies
from pytest_edgeconform.profiles.litert.layers import flattens, grouped, uneven_groups
from pytest_edgeconform.profiles.litert.layout import filler
from pytest_edgeconform.profiles.litert.rules import APART, CRASH, rule

_LOST = rule(
    Kind.WRONG,
    "lost-output/merged",
    "return relu(x) - relu(-x) in its place, or leave it out",
    "copy_merged_outputs",
)
_PADDING = rule(Kind.WRONG, "merged-padding", *APART)
_WIDENED = rule(Kind.WRONG, "merged-broadcast", *APART)
_SCALED = rule(Kind.WRONG, "merged-scale", *APART)
_SUMMED = rule(Kind.WRONG, "merged-sum", *APART)
_COPY = rule(Kind.WRONG, "single-input", "leave the op out")

_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_REDUCTIONS = ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
_COPIES = ("SLICE", "STRIDED_SLICE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "CONCATENATION")
_NEVER_NEGATIVE = ("ABS", "EXP", "LOGISTIC", "RELU", "RELU6", "SOFTMAX", "SQRT", "SQUARE")
_KEEP_SIGNS = (*_POOLS, *_COPIES, "PAD", "RESHAPE", "TRANSPOSE", "QUANTIZE", "DEQUANTIZE")
#: A maximum is the same with a padding this low as with none.
_LOW = -1e4


def findings(call: Call) -> Iterator[Finding]:
    yield from _copy(call)
    readers = call.wiring.readers[call.node.outputs[0]]
    if len(readers) != 1 or uneven_groups(call) or uneven_groups(readers[0]):
        return
    if call.node.op in ("PAD", "PADV2"):
        yield from _padding(call, readers[0])
    elif _is_sum(call) and readers[0].node.op in _REDUCTIONS:
        yield from _lost(call, readers[0])
        if readers[0].node.op in ("REDUCE_MAX", "REDUCE_MIN"):
            yield _SUMMED.at(call.node, f"is merged with the {readers[0].node.op} after it")
    elif _merges(call, readers[0]):
        yield from _lost(call, readers[0])
        scaling = call if _is_affine(call) else readers[0]
        if sizes(scaling.computed[0])[-1:] != scaling.result[-1:]:
            yield _WIDENED.at(scaling.node, "widens one channel to several, next to a layer")
        if call.node.op == "MUL" and grouped(readers[0]):
            (factors,) = (tensor for tensor in call.inputs if tensor and tensor.constant)
            if sizes(factors) and varies(factors, (-1,)):
                yield _SCALED.at(call.node, "scales each channel before a grouped convolution")


def _lost(call: Call, reader: Call) -> Iterator[Finding]:
    if call.node.outputs[0] in call.wiring.outputs:
        yield _LOST.at(
            call.node, f"makes an output, and is merged with the {reader.node.op} after it"
        )


def _copy(call: Call) -> Iterator[Finding]:
    node, wiring = call.node, call.wiring
    if node.op not in _COPIES or len(call.computed) != 1 or call.shape(0) != call.result:
        return
    (source,), (result,) = call.computed, node.outputs
    if "SLICE" in node.op and any(source in reader.inputs for reader in wiring.readers[result]):
        yield CRASH.at(node, "takes a whole tensor, for an op that also reads that tensor")
    alone = source in wiring.makers and len(wiring.readers[source]) == 1
    if alone and {source, result} <= wiring.outputs:
        yield _LOST.at(node, "copies one output to another")
    if node.op == "CONCATENATION" and not alone:
        yield _COPY.at(node, "has one input")


def _is_affine(call: Call) -> bool:
    """An addition or a product with one number for each channel, or one for all."""
    constants = [tensor for tensor in call.inputs if tensor and tensor.constant]
    return call.node.op in ("ADD", "MUL") and [math.prod(sizes(c)[:-1]) for c in constants] == [1]


def _is_sum(call: Call) -> bool:
    """A reduction takes such an ADD in. A maximum or a minimum is then wrong for some values."""
    shapes = list(map(sizes, call.computed))
    return call.node.op == "ADD" and shapes == [call.result] * 2 and not call.activation


def _is_layer(call: Call) -> bool:
    op, weights = call.node.op, call.optional(1)
    if weights is None or not weights.constant or not weights.dtype.startswith("float"):
        return False
    dense = op == "FULLY_CONNECTED" or (op == "BATCH_MATMUL" and weights.rank == 2)
    return dense or op in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")


def _is_convolution(call: Call) -> bool:
    """The accelerator runs a FULLY_CONNECTED over several rows as one."""
    if call.node.op == "FULLY_CONNECTED":
        return _is_layer(call) and not held(call.shape(0)).keys().isdisjoint("HW")
    return call.node.op in ("CONV_2D", "DEPTHWISE_CONV_2D") and call.operand(1).constant


def _merges(first: Call, second: Call) -> bool:
    if first.activation:
        return False
    if _is_layer(first) and _is_affine(second):
        return not (first.node.op == "FULLY_CONNECTED" and flattens(first))
    if not (_is_affine(first) and _is_layer(second)):
        return False
    if first.node.op == "MUL":
        return True
    # A sum moves into the bias only where no padding would miss it.
    plain = _is_convolution(second) and second.node.op != "DEPTHWISE_CONV_2D"
    unpadded = second.option("padding") != "SAME" or second.shape(1)[1:3] == (1, 1)
    return plain and unpadded and second.shape(0)[-1] == second.shape(1)[-1]


def _padding(call: Call, reader: Call) -> Iterator[Finding]:
    op, amounts = reader.node.op, call.values(1)
    if len(amounts) != 8 or any(amounts[:2]):
        return
    value = filler(call)
    if not any(amounts[6:]) and (op in _POOLS or _is_convolution(reader)):
        yield from _lost(call, reader)
        if op == "MAX_POOL_2D":
            harmless = value <= _LOW or (value <= 0 and _never_negative(call, call.operand(0)))
        else:
            harmless = op != "AVERAGE_POOL_2D" and value == 0
        if any(amounts) and not harmless:
            yield _PADDING.at(call.node, f"pads with {value:g}, and becomes the {op}'s own padding")
    appended = not any(amounts[:7]) and call.shape(0)[3] % 4 == 0
    if op == "ADD" and appended and value and len(reader.computed) == 2:
        yield _PADDING.at(
            call.node, f"adds channels of {value:g}, which the ADD after it takes as 0"
        )


def _never_negative(call: Call, tensor: Tensor, depth: int = 6) -> bool:
    if tensor.quantization and tensor.quantization.zero_point[:1] == (
        {"int8": -128}.get(tensor.dtype, 0),
    ):
        return True
    if (maker := call.wiring.makers.get(tensor)) is None or not depth:
        return False
    if maker.node.op in _NEVER_NEGATIVE or maker.activation in ("RELU", "RELU6"):
        return True
    return maker.node.op in _KEEP_SIGNS and all(
        _never_negative(maker, source, depth - 1) for source in maker.computed
    )
