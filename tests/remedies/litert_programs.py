"""Pairs of small ``.tflite`` programs: one that breaks a rule, and one that follows its remedy."""

from typing import NamedTuple

import numpy as np

from tests.remedies.following import Claim
from tools.litert_probes import program
from tools.litert_probes.layers import conv
from tools.litert_probes.program import Channels, Composite, Newer, Op, Outputs, V


class X(program.X):
    """An input whose values depend on its shape alone, so that two programs can be compared."""

    def array(self, random):
        return super().array(np.random.default_rng(sum(map(abs, self.shape))))


def floats(*shape):
    return np.random.default_rng(len(shape)).uniform(-2, 2, shape).astype("float32")


def real(values):
    return V(values, "float32")


def reshape(x, *shape):
    return Op("RESHAPE", x, V(shape))


def cat(*parts, axis=-1):
    return Op("CONCATENATION", *parts, axis=axis)


def part(x, start, size):
    return Op("SLICE", x, V(start), V(size))


def cast(x, dtype):
    return Op("CAST", x, out=dtype)


def dense(x, weights, bias=None, **options):
    return Op("FULLY_CONNECTED", x, weights, bias, out="float32", **options)


def stored(constant, version):
    return Op("DEQUANTIZE", constant, out="float32", version=version)


class Pair(NamedTuple):
    claim: Claim
    faulty: object
    followed: object
    #: Whether the two compute the same from the same inputs.
    same: bool
    settings: dict


PAIRS = {}


def pair(rule, opens, faulty, followed, same=True, **settings):
    claim = Claim(f"litert.{rule}", opens)
    PAIRS[f"{rule}: {opens}".rstrip(": ")] = Pair(claim, faulty, followed, same, settings)


def on_old_phones(opens, faulty, followed, same=True):
    pair("conservative", opens, faulty, followed, same, profile="conservative")


ROW, ROWS, IMAGE, FIVE = X(1, 8), X(2, 6), X(1, 4, 4, 8), X(1, 2, 3, 4, 4)
INTS, IDS = X(1, 2, 6, dtype="int32", span=(-9, 9)), X(3, dtype="int32", span=(0, 8))
TABLE, STEPS, MASK = floats(9, 8), np.arange(12).reshape(1, 2, 6), X(5, 6, dtype="bool")
HALVES, ONE, WEIGHTS = TABLE.astype("float16"), real(1), floats(7, 6)
SWAP, PICKS = V([0, 2, 1]), np.eye(6, dtype="float32")[[4, 1]]
NEGATED, SQUARES, TOKENS = Op("NEG", ROWS), Op("MUL", ROW, ROW), X(1, 5, 6)

# Ops that the accelerator lacks
pair("unsupported-op", "write it in ops", Op("ZEROS_LIKE", ROWS), Op("MUL", ROWS, real(0)))
pair(
    "unsupported-op",
    "take the argmax",
    Op("ARG_MIN", ROWS, V(1), out="int32", output_type=2),
    Op("ARG_MAX", NEGATED, V(1), out="int32", output_type=2),
)
pair(
    "unsupported-op",
    "make it a constant",
    Op("ADD", ROWS, Op("FILL", V([2, 6]), ONE, out="float32")),
    Op("ADD", ROWS, ONE),
)
pair(
    "unsupported-op",
    "return the logits",
    Op("LOG_SOFTMAX", ROWS),
    Op("SUB", ROWS, Op("LOG", Op("SUM", Op("EXP", ROWS), V([1]), keep_dims=True))),
)
pair(
    "unsupported-op",
    "write it as relu(x) - relu(x - 1)",
    Op("RELU_0_TO_1", ROWS),
    Op("SUB", Op("RELU", ROWS), Op("RELU", Op("SUB", ROWS, ONE))),
)
pair(
    "unsupported-op",
    "write it as x * rsqrt",
    Op("L2_NORMALIZATION", ROW),
    Op("MUL", ROW, Op("RSQRT", Op("MUL", Op("MEAN", SQUARES, V([1]), keep_dims=True), real(8)))),
)
pair("composite", "", Composite("user.block", NEGATED, ROWS), NEGATED)
pair(
    "option",
    "",
    Op("STRIDED_SLICE", ROW, V([0, 7]), V([1, 0]), V([1, -1]), end_mask=2),
    Op("REVERSE_V2", ROW, V([1])),
)
pair("crash", "", Op("CUMSUM", IMAGE, V(-1)), Op("CUMSUM", IMAGE, V(3)))
pair(
    "op-version",
    "avoid the type",
    Op("TANH", X(2, 6, dtype="qint8"), version=3),
    Op("TANH", ROWS),
    same=False,
)
pair("missing-kernel", "convert it with", Newer("TANH", ROWS, version=90), Op("TANH", ROWS))
pair(
    "rank",
    "merge or split dimensions, so that no tensor has more than 4",
    Op("NEG", FIVE),
    Op("NEG", X(2, 3, 4, 4)),
    same=False,
)
pair("empty-tensor", "", cat(ROWS, part(ROWS, [0, 0], [2, 0]), NEGATED), cat(ROWS, NEGATED))
pair("single-input", "", Op("NEG", cat(ROWS)), NEGATED)

# Types
pair(
    "dtype",
    "",
    Op("SQUARED_DIFFERENCE", INTS, V(0)),
    cast(Op("SQUARE", cast(INTS, "float32")), "int32"),
)
pair(
    "index-type",
    "",
    Op("SLICE", ROWS, V([0, 1], "int64"), V([2, 3], "int64")),
    part(ROWS, [0, 1], [2, 3]),
)
pair(
    "constant-type",
    "",
    cat(X(1, 4, dtype="int16"), V([[1, 2]], "int16")),
    cat(X(1, 4, dtype="int32"), V([[1, 2]])),
    same=False,
)
pair(
    "integer-constant-first",
    "",
    Op("SUB", V(STEPS), INTS),
    cast(Op("SUB", real(STEPS), cast(INTS, "float32")), "int32"),
)
pair(
    "pad-type",
    "",
    Op("PAD", INTS, V([[0, 0], [1, 1], [0, 0]])),
    cast(Op("PAD", cast(INTS, "float32"), V([[0, 0], [1, 1], [0, 0]])), "int32"),
)
pair("half-constant", "", cat(ROW, stored(V(HALVES[:1], "float16"), 3)), cat(ROW, real(HALVES[:1])))
pair(
    "half-table",
    "",
    Op("GATHER", stored(V(HALVES, "float16"), 3), IDS),
    Op("GATHER", real(HALVES), IDS),
)

# Operands
pair(
    "computed-operand",
    "",
    Op("RESHAPE", ROWS, X(1, dtype="int32", span=(12, 12))),
    reshape(ROWS, 12),
)
pair(
    "computed-bias",
    "",
    dense(ROWS, real(WEIGHTS), bias := X(7)),
    Op("ADD", dense(ROWS, real(WEIGHTS)), reshape(bias, 1, 7)),
)
pair("same-operand", "leave it out", Op("MAXIMUM", NEGATED, NEGATED), NEGATED)
pair(
    "same-operand",
    "make one of the two",
    Op("BATCH_MATMUL", TOKENS, TOKENS, adj_y=True),
    Op("BATCH_MATMUL", TOKENS, Op("TRANSPOSE", TOKENS, SWAP)),
)
pair(
    "scalar-operand",
    "",
    Op("SUB", ROWS, Op("MEAN", ROWS, V([0, 1]))),
    Op("SUB", ROWS, Op("MEAN", ROWS, V([0, 1]), keep_dims=True)),
)
pair(
    "select-broadcast",
    "",
    Op("SELECT_V2", MASK, X(1, 6), real(0), out="float32"),
    Op("MUL", cast(MASK, "float32"), X(1, 6)),
)
pair(
    "mask-rank",
    "",
    Op("SELECT_V2", MASK, TOKENS, real(0), out="float32"),
    Op("SELECT_V2", reshape(MASK, 1, 5, 6), TOKENS, real(0), out="float32"),
)
pair(
    "gather-indices",
    "flatten the indices",
    Op("GATHER", real(TABLE), PLACES := X(1, 3, dtype="int32", span=(0, 8))),
    reshape(Op("GATHER", real(TABLE), reshape(PLACES, 3)), 1, 3, 8),
)
pair(
    "gather-indices",
    "take slices",
    Op("GATHER", ROWS, V([4, 1]), axis=1),
    cat(part(ROWS, [0, 4], [2, 1]), part(ROWS, [0, 1], [2, 1])),
    backend="litert-web",
    version="2.5",
)

# Axes and options
pair(
    "channels-of-four",
    "",
    Op("REVERSE_V2", ROWS, V([1])),
    part(Op("REVERSE_V2", cat(real(np.zeros((2, 2))), ROWS), V([1])), [0, 0], [2, 6]),
)
pair(
    "ignored-option",
    "",
    Op("CUMSUM", IMAGE, V(3), exclusive=True),
    Op("SUB", Op("CUMSUM", IMAGE, V(3)), IMAGE),
)
pair(
    "wrong-axis",
    "reshape to rank 4",
    Op("CUMSUM", ROWS, V(0)),
    reshape(Op("CUMSUM", reshape(ROWS, 1, 1, 2, 6), V(2)), 2, 6),
)
pair("pad-rank", "", Op("PAD", ROWS, V([[0, 0], [0, 2]])), cat(ROWS, real(np.zeros((2, 2)))))
pair(
    "dense-shape",
    "reshape its input",
    dense(LINE := X(6), real(WEIGHTS)),
    dense(reshape(LINE, 1, 6), real(WEIGHTS)),
)
pair(
    "matmul-adjoint",
    "",
    Op("BATCH_MATMUL", TOKENS, real(WEIGHTS), adj_y=True),
    Op("BATCH_MATMUL", TOKENS, real(WEIGHTS.T)),
)

# Quantization
STRIDES = {"stride_w": 2, "stride_h": 2}
pair(
    "quantized-stride",
    "",
    conv(IMAGE, Channels(4, 1, 1, 8), real([0] * 4), **STRIDES),
    conv(
        Op("STRIDED_SLICE", IMAGE, V([0] * 4), V([1, 4, 4, 8]), V([1, 2, 2, 1])),
        Channels(4, 1, 1, 8),
        real([0] * 4),
    ),
    same=False,
)
pair(
    "quantized-ranks",
    "",
    Op("ADD", WHOLE := X(1, 5, 6, dtype="qint8"), LOWER := X(5, 6, dtype="qint8")),
    Op("ADD", WHOLE, reshape(LOWER, 1, 5, 6)),
)
pair(
    "table-scale",
    "",
    Op("EMBEDDING_LOOKUP", IDS, program.C(9, 8, dtype="qint8"), out="float32"),
    Op("EMBEDDING_LOOKUP", IDS, Channels(9, 8), out="float32"),
    same=False,
)
pair(
    "weight-only",
    "",
    dense(X(5, 8), stored(program.C(7, 8, dtype="qint8"), 2)),
    dense(X(5, 8), Channels(7, 8)),
    same=False,
)

# The profile for older phones
on_old_phones(
    "let the next op",
    Op("ADD", TOKENS, Op("BROADCAST_TO", LINES := X(1, 1, 6), V([1, 5, 6]), version=2)),
    Op("ADD", TOKENS, LINES),
)
on_old_phones("merge or split", Op("NEG", FIVE), Op("NEG", X(2, 3, 4, 4)), same=False)
on_old_phones("pick with slices", Op("GATHER", ROWS, V([4, 1]), axis=1), dense(ROWS, real(PICKS)))
on_old_phones(
    "reshape, then",
    Op("PACK", ROWS, NEGATED, values_count=2, axis=0),
    cat(reshape(ROWS, 1, 2, 6), reshape(NEGATED, 1, 2, 6), axis=0),
)
on_old_phones(
    "return the scores",
    Op("TOPK_V2", Op("TANH", ROW), V(2), out="float32 int32"),
    Op("TANH", ROW),
    same=False,
)
on_old_phones(
    "take slices",
    Op("SPLIT", V(1), ROWS, out="float32 float32", num_splits=2),
    Outputs(part(ROWS, [0, start], [2, 3]) for start in (0, 3)),
)
