"""The forms on which versions differ, more closely: a rule is dropped only if all of them work."""

from collections.abc import Callable, Iterator
from itertools import product
from random import Random

from tools.litert_probes.elementwise import ARITHMETIC, COMPARISONS
from tools.litert_probes.layers import conv
from tools.litert_probes.program import C, Channels, Newer, Op, Outputs, V, X


def _half(*shape: int) -> Op:
    return Op("DEQUANTIZE", C(*shape, dtype="float16"), out="float32", version=3)


def _byte(*shape: int) -> Op:
    return Op("DEQUANTIZE", C(*shape, dtype="qint8"), out="float32", version=2)


def _rows(*shape: int) -> Op:
    return Op("DEQUANTIZE", Channels(*shape), out="float32", version=2)


def groups() -> Iterator[Op | Outputs]:
    frame = V([[0, 0], [1, 1], [1, 1], [0, 0]])
    for count, inputs, outputs in [
        (4, 2, 2),
        (2, 3, 5),
        (3, 6, 4),
        (5, 1, 2),
        (16, 3, 1),
        (2, 4, 8),
    ]:
        channels, made = count * inputs, count * outputs

        def grouped(image: X | Op, weights=C, kernel=3, made=made, inputs=inputs, **options) -> Op:
            return conv(image, weights(made, kernel, kernel, inputs), C(made), **options)

        image = X(1, 6, 7, channels)
        yield grouped(X(2, 6, 7, channels))
        yield grouped(image, kernel=1)
        yield grouped(image, stride_w=2, stride_h=2, padding=1)
        yield grouped(image, dilation_w_factor=2, dilation_h_factor=2)
        yield grouped(image, fused_activation_function=1)
        yield from (grouped(image, weights) for weights in (_half, _byte, Channels, X))
        quantized = X(*image.shape, dtype="qint8"), C(made, 3, 3, inputs, dtype="qint8")
        yield conv(*quantized, C(made, dtype="qint32"))
        yield grouped(Op("PAD", image, frame), padding=1)
        yield grouped(Op("PADV2", image, frame, V(1.5, "float32")), padding=1)
        for name in ("ADD", "MUL"):
            first = grouped(image)
            yield from (Op(name, first, C(made)), Outputs((first, Op(name, first, C(made)))))
            yield grouped(Op(name, image, C(channels)), padding=1)
    for weights, kernel, factors in product((C, _half), (1, 3), (C(), C(16), C(16, span=(3, 3)))):
        yield conv(Op("MUL", X(1, 6, 7, 16), factors), weights(8, kernel, kernel, 8), C(8))


def alignments() -> Iterator[Op]:
    """Seeded broadcasts against a constant, for each binary op and way to store the constant."""
    pick = Random(0)
    names = ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "LESS", "POW"]
    for index in range(240):
        full = [pick.choice((1, 2, 3, 5, 8)) for _ in range(pick.randint(2, 4))]
        shapes = [full, [pick.choice((1, size, size)) for size in full]]
        pick.shuffle(shapes)
        shorter = pick.randrange(2)
        shapes[shorter] = shapes[shorter][pick.randrange(len(full)) :]
        name, dtype = names[index % len(names)], "float32"
        if name in ("ADD", "MUL", "MAXIMUM"):
            dtype = pick.choice(("float32", "int32", "qint8"))
        span = (1, 9) if dtype == "int32" else (0.5, 2)
        value: X | Op = X(*shapes[0], dtype=dtype, span=span)
        constant: X | Op = C(*shapes[1], dtype=dtype, span=span)
        if dtype == "float32" and name in ("ADD", "SUB", "MUL"):
            if pick.random() < 0.3:
                constant = _half(*shapes[1])
            if len(shapes[0]) > 1 and pick.random() < 0.6:
                weights = C(shapes[0][-1], 4), C(shapes[0][-1])
                value = Op("FULLY_CONNECTED", X(*shapes[0][:-1], 4), *weights, keep_num_dims=True)
        operands = [value, constant]
        pick.shuffle(operands)
        yield Op(name, *operands, out="bool" if name == "LESS" else "")


def stored_weights() -> Iterator[Op]:
    for stored in (_byte, _rows):
        for shape, keep, bias in product(
            [(1, 8), (5, 8), (1, 1, 8), (1, 5, 8), (2, 5, 8), (1, 3, 5, 8)],
            (False, True),
            (C(12), None),
        ):
            yield Op("FULLY_CONNECTED", X(*shape), stored(12, 8), bias, keep_num_dims=keep)
        yield Op("FULLY_CONNECTED", X(5, 8), stored(12, 8), C(12, span=(0, 0)))
        for batch in [(), (1,), (3,), (2, 3)]:
            yield Op("BATCH_MATMUL", X(*batch, 5, 6), stored(6, 7))
            yield Op("BATCH_MATMUL", X(*batch, 5, 6), stored(*batch, 7, 6), adj_y=True)
        for shape in [(5, 6), (3, 1, 6), (2, 5, 6), (2, 3, 5, 6)]:
            yield Op("MUL", X(*shape), stored(*shape))
            yield Op("SUB", stored(*shape), X(1, *shape[-3:]))
            yield Op("CONCATENATION", X(*shape), stored(*shape), axis=1)
        indices = X(3, dtype="int32", span=(0, 8))
        yield Op("GATHER", stored(9, 8), indices)
        yield Op("EMBEDDING_LOOKUP", indices, stored(9, 8), out="float32")
    for shape in [(6,), (5, 6), (2, 5, 6), (2, 3, 5, 6)]:
        for axis in range(len(shape)):
            yield Op("CONCATENATION", _half(*shape), X(*shape), axis=axis)
    for batch, weights in product([(), (1,), (3,), (2, 3)], (C, _half)):
        yield Op("BATCH_MATMUL", X(*batch, 6, 5), weights(6, 7), adj_x=True)
        yield Op("BATCH_MATMUL", X(*batch, 5, 6), weights(7, 6), adj_y=True)
        yield Op("BATCH_MATMUL", X(*batch, 6, 5), weights(7, 6), adj_x=True, adj_y=True)
    yield Op("BATCH_MATMUL", X(1, 5, 8), C(4, 8, dtype="qint8"), adj_y=True)


def corners() -> Iterator[Op | Outputs]:
    for shape in [(6,), (3, 6), (1, 5, 7), (2, 3, 5, 6)]:
        given = X(*shape)
        inner = Op("TANH", given)
        yield from (Op("RELU_0_TO_1", given), Op("DIV", given, given), Op("DIV", inner, inner))
        yield Op("DIV", given, given, fused_activation_function=1)
        yield Op("NEG", Op("SPLIT", V(0), inner, out="float32", num_splits=1))
        yield Outputs((inner, Op("SPLIT", V(-1), inner, out="float32", num_splits=1)))
        yield from (Outputs((inner, inner)), Outputs((inner, Op("NEG", inner), inner)))
        for name in ("SQRT", "RSQRT"):
            yield Op(name, X(*shape, span=(0.5, 2)), version=2)
    for shape, pads in product(
        [(1, 3, 5, 6), (1, 1, 1, 4), (2, 3, 5, 8), (1, 5, 6), (2, 5, 6)], ([2, 0], [1, 3])
    ):
        for rest in ([0, 0], [1, 2]):
            amounts = V([pads, *[rest] * (len(shape) - 1)])
            yield Op("PAD", X(*shape), amounts)
            yield Op("PADV2", X(*shape), amounts, V(1.5, "float32"))
    for size, pads in product((1, 4, 6, 7), ([0, 1], [0, 5], [2, 0], [4, 1], [3, 3])):
        yield Op("PADV2", X(1, 3, size), V([[0, 0], [0, 0], pads]), V(1.5, "float32"))
    for batch, block in product((2, 5), (2, 3)):
        yield Op("SPACE_TO_DEPTH", X(batch, 6, 12, 2), block_size=block)
        yield Op("DEPTH_TO_SPACE", X(batch, 3, 2, 2 * block**2), block_size=block)
    for empty, other, axis in [((1, 5, 0), (1, 5, 6), 2), ((1, 2, 0, 8), (1, 2, 3, 8), 2)]:
        yield Op("CONCATENATION", X(*other), X(*empty), axis=axis)
        yield Op("CONCATENATION", C(*empty), X(*other), axis=axis)


def op_versions() -> Iterator[Op]:
    """The versions that later CPU kernels have."""
    for version in range(14, 20):
        yield Newer("FULLY_CONNECTED", X(3, 8), C(4, 8), C(4), version=version)
    for version in (4, 5, 6, 7):
        yield Newer("BATCH_MATMUL", X(1, 5, 6), X(1, 6, 7), version=version)
        indices = X(3, dtype="int32", span=(0, 8))
        yield Newer("EMBEDDING_LOOKUP", indices, C(9, 8), out="float32", version=version)
    image, unit = X(1, 4, 4, 4), {"stride_w": 1, "stride_h": 1}
    for version in (7, 8):
        yield Newer("CONV_2D", image, C(4, 1, 1, 4), C(4), version=version, **unit)
        yield Newer("CONCATENATION", image, X(1, 4, 4, 4), axis=1, version=version)
    for version in (3, 4):
        yield Newer("RESIZE_BILINEAR", image, V([5, 5]), version=version)
        yield Newer("MAX_POOL_2D", image, filter_width=2, filter_height=2, version=version, **unit)
    for version in (9, 10):
        yield Newer("CAST", X(2, 6, dtype="int32"), out="float32", version=version)
    for version in range(4, 11):
        yield Newer("DEQUANTIZE", X(2, 6, dtype="quint8"), out="float32", version=version)
    for version in (2, 3):
        yield Newer("SUM", X(2, 6), V([1]), version=version)
        mask = Newer("GREATER", X(2, 6), X(2, 6), out="bool", version=version)
        yield Op("CAST", mask, out="float32")


#: Each makes one op of an operand, which may be a constant, and that operand's shape.
_FORMS: list[Callable[[X, list[int]], Op]] = [
    lambda x, s: Op("RESHAPE", x, V([s[0], -1])),
    lambda x, s: Op("TRANSPOSE", x, V(list(range(len(s)))[::-1])),
    lambda x, s: Op("SLICE", x, V([0] * (len(s) - 1) + [1]), V([*s[:-1], 2])),
    lambda x, s: Op("STRIDED_SLICE", x, V([0] * len(s)), V(s), V([2] * len(s))),
    lambda x, s: Op("TILE", x, V([1] * (len(s) - 1) + [2])),
    lambda x, s: Op("REVERSE_V2", x, V([0])),
    lambda x, s: Op("PAD", x, V([[0, 0]] * (len(s) - 1) + [[1, 2]])),
    lambda x, s: Op("SUM", x, V([-1]), keep_dims=True),
    lambda x, s: Op("MEAN", x, V([0])),
    lambda x, s: Op("REDUCE_MAX", x, V([1])),
    lambda x, s: Op("SOFTMAX", x, beta=1.0),
    lambda x, s: Op("CUMSUM", x, V(len(s) - 1)),
    lambda x, s: Op("GATHER", x, V([1, 0]), axis=1),
    lambda x, s: Op("CAST", x, out="int32"),
    lambda x, s: Op("TANH", x),
    lambda x, s: Op("SPLIT", V(-1), x, out="float32 float32", num_splits=2),
    lambda x, s: Op("FULLY_CONNECTED", x, X(7, s[-1]), None, keep_num_dims=True),
    lambda x, s: Op("BATCH_MATMUL", x, X(*s[:-2], s[-1], 7)),
]


def constants() -> Iterator[Op | Outputs]:
    """Ops whose data is a constant, read by another op."""
    for form, shape in product(_FORMS, ([3, 8], [1, 5, 6], [2, 5, 6], [1, 3, 5, 6], [2, 3, 5, 6])):
        made = form(C(*shape), shape)
        yield Op("ADD", made, X(1, dtype=made.dtype))
    for name in (*ARITHMETIC, *COMPARISONS, "LOGICAL_AND", "LOGICAL_OR", "RIGHT_SHIFT"):
        dtype = "bool" if "LOGICAL" in name else "int32" if "SHIFT" in name else "float32"
        pair = (C(1, 5, 6, dtype=dtype, span=(1, 3)) for _ in "ab")
        made = Op(name, *pair, out="bool" if name in COMPARISONS else "")
        yield Op(
            "ADD", X(1, 5, 6), made if made.dtype == "float32" else Op("CAST", made, out="float32")
        )
    for name, batch, size in product(
        ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1, 2), ([8, 9], [2, 2])
    ):
        for mode in ({"align_corners": True}, {"half_pixel_centers": True}):
            yield Op("ADD", X(batch, *size, 6), Op(name, C(batch, 3, 4, 6), V(size), **mode))
    for left, right in product([(), (1,), (3,), (1, 3)], repeat=2):
        yield Op("BATCH_MATMUL", C(*left, 5, 6), X(*right, 6, 7))


FAMILIES = (groups, alignments, stored_weights, corners, op_versions, constants)
