"""The multiply-adds of LiteRT's ops."""

import math
from functools import partial

from pytest_edgeconform.formats import tflite
from pytest_edgeconform.formats.cost import formulas
from pytest_edgeconform.formats.cost.call import Call, Formula
from pytest_edgeconform.formats.cost.figures import Unknown
from pytest_edgeconform.formats.cost.formulas import with_weights

#: The builtin ops that stand for work which the file does not describe.
_OPAQUE = ("CUSTOM", "DELEGATE", "STABLEHLO_CUSTOM_CALL")
#: The places of an LSTM's matrices: four for the input, four for the state, and a projection.
_GATES = (*range(1, 9), 16)


def formula_for(op: str) -> Formula | None:
    """The formula of an op."""
    return partial(_if_ranked, _FORMULAS[op]) if op in _FORMULAS else None


def is_free(op: str) -> bool:
    """Whether an op that has no formula is known to have no multiply-adds."""
    return op in tflite.op_names() and op not in _OPAQUE


def _if_ranked(formula: Formula, call: Call) -> int:
    """A ``.tflite`` writes a tensor of unknown rank as it writes a scalar."""
    if not call.result() or not call.shape(0):
        raise Unknown("the file leaves the shapes of a product open")
    return formula(call)


def _batch_matmul(call: Call) -> int:
    return formulas.product(
        call.result(), call.shape(0)[-2 if call.attributes.get("adj_x") else -1]
    )


def _dot_general(call: Call) -> int:
    axes = call.attributes["lhs_contracting_dimensions"]
    return formulas.product(call.result(), math.prod(call.shape(0)[axis] for axis in axes))


def _general_convolution(call: Call) -> int:
    weight = call.shape(1)
    channels = weight[call.attributes["kernel_output_feature_dimension"]]
    return formulas.product(call.result(), math.prod(weight) // channels)


def _lstm(call: Call) -> int:
    """The basic kernel has five inputs, and all of its weights in one matrix."""
    return (with_weights(2) if len(call.operands) == 5 else with_weights(*_GATES))(call)


_BY_NAMES: dict[str, Formula] = {
    "FULLY_CONNECTED": lambda call: formulas.product(call.result(), call.shape(1)[-1]),
    "BATCH_MATMUL": _batch_matmul,
    "STABLEHLO_DOT_GENERAL": _dot_general,
    "CONV_2D DEPTHWISE_CONV_2D CONV_3D": lambda call: formulas.at_each_position(
        call.result(), call.shapes(1)
    ),
    "TRANSPOSE_CONV CONV_3D_TRANSPOSE": lambda call: formulas.at_each_position(
        call.shape(2), call.shapes(1)
    ),
    "Convolution2DTransposeBias": with_weights(1),
    "STABLEHLO_CONVOLUTION": _general_convolution,
    "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "BIDIRECTIONAL_SEQUENCE_LSTM": with_weights(
        *_GATES, *(at + 17 for at in _GATES), *range(40, 48)
    ),
    "RNN UNIDIRECTIONAL_SEQUENCE_RNN SVDF": with_weights(1, 2),
    "BIDIRECTIONAL_SEQUENCE_RNN": with_weights(1, 2, 5, 6, 10, 11),
}
_FORMULAS = formulas.by_op(_BY_NAMES)
