"""Unary and binary ops, selects and casts: ranks, broadcasts, constants and dtypes."""

from collections.abc import Iterator
from itertools import combinations, product

from tools.litert_probes.program import C, Op, V, X

SHAPES = [(), (6,), (3, 6), (1, 5, 6), (2, 5, 6), (1, 3, 5, 6), (2, 3, 5, 6), (1, 2, 3, 5, 6)]
DTYPES = ["float16", "int32", "int64", "int16", "int8", "uint8", "bool", "qint8", "quint8"]
POSITIVE = (0.5, 2)

_UNARY = [
    "ABS",
    "CEIL",
    "COS",
    "ELU",
    "EXP",
    "FLOOR",
    "GELU",
    "HARD_SWISH",
    "LEAKY_RELU",
    "LOGISTIC",
    "NEG",
    "RELU",
    "RELU6",
    "RELU_0_TO_1",
    "RELU_N1_TO_1",
    "ROUND",
    "SIGN",
    "SIN",
    "SQUARE",
    "TANH",
    "LOG",
    "RSQRT",
    "SQRT",
    "LOG_SOFTMAX",
    "L2_NORMALIZATION",
    "ZEROS_LIKE",
]
ARITHMETIC = [
    "ADD",
    "SUB",
    "MUL",
    "DIV",
    "MAXIMUM",
    "MINIMUM",
    "POW",
    "SQUARED_DIFFERENCE",
    "FLOOR_DIV",
    "FLOOR_MOD",
    "ATAN2",
    "ADD_N",
]
COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


def unary() -> Iterator[Op]:
    for name in _UNARY:
        span = POSITIVE if name in ("LOG", "RSQRT", "SQRT") else (-2, 2)
        for shape in SHAPES if name in ("TANH", "RELU") else [(2, 5, 6)]:
            yield Op(name, X(*shape, span=span))
        yield Op("ADD", X(2, 6), Op(name, C(2, 6, span=span)))
        for dtype in ("int32", "float16", "qint8"):
            yield Op(name, X(2, 6, dtype=dtype, span=span))
    yield Op("GELU", X(2, 6), approximate=True)
    yield Op("LEAKY_RELU", X(2, 6), alpha=0.2)
    yield Op("LEAKY_RELU", X(2, 6), alpha=1.5)
    yield Op("LEAKY_RELU", X(2, 6), alpha=-0.5)
    yield Op("LOGICAL_NOT", X(2, 6, dtype="bool"))
    for name in ("TANH", "LOGISTIC", "GELU", "ELU"):
        yield Op(name, X(2, 6, span=(-200, 200)))
    for source, target in product(["float32", *DTYPES[:7]], repeat=2):
        yield Op("CAST", X(2, 6, dtype=source, span=(0, 9)), out=target)
    yield Op("CAST", X(2, 6, span=(-9, 9)), out="int32")
    yield Op("BITCAST", X(2, 6), out="int32")
    for shape, alpha in product(SHAPES[2:7], [(1,), (6,), (1, 1, 6), (5, 6), (3, 5, 6), (3, 1, 1)]):
        yield Op("PRELU", X(*shape), C(*alpha))
    yield Op("PRELU", X(1, 3, 5, 6), X(6))
    yield Op("PRELU", X(6), C(6))
    yield Op("PRELU", X(1, 5, 6), C(1, 5, 6))
    yield Op("PRELU", X(1, 3, 5, 6), C(1, 3, 5, 6))
    yield Op("PRELU", X(1, 3, 5, 1), C(1))
    yield Op("ROUND", Op("MUL", Op("FLOOR", X(4, 8, span=(-9, 9))), V(0.5, "float32")))
    for name in ("SIN", "COS"):
        yield Op(name, X(4, 8, span=(-300, 300)))


def partners(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Every shape of rank up to 4 that broadcasts against ``shape`` without enlarging it."""
    for rank in range(5):
        tail = (1, 1, 1, 1, *shape)[4 + len(shape) - rank :]
        yield from dict.fromkeys(product(*((1, size) for size in tail)))


def broadcasts() -> Iterator[Op]:
    for shape in [*SHAPES[:7], (1, 6), (3, 1), (2, 1, 6), (1, 5, 1), (5, 5), (5, 5, 5)]:
        for other in partners(shape):
            yield Op("SUB", X(*shape), C(*other))
            yield Op("SUB", X(*shape), X(*other))
            if len(shape) < 4:
                yield Op("MUL", C(*other), X(*shape))
                yield Op("SUB", X(*other), X(*shape))
                yield Op("ADD", X(*other), C(*shape))
    for full in [(3, 6), (2, 5, 6), (1, 3, 5, 6), (2, 3, 5, 6)]:
        for first, second in combinations(range(len(full)), 2):
            left, right = ([*full[:axis], 1, *full[axis + 1 :]] for axis in (first, second))
            yield Op("MUL", X(*left), X(*right))
            yield Op("SUB", X(*right), C(*left))
            yield Op("SUB", X(*left), C(*right))
    for other in partners((2, 3, 5, 6)):
        yield Op("ADD", X(*other), X(2, 3, 5, 6))
        yield Op("SUB", X(*other), C(2, 3, 5, 6))
    for other in partners((1, 3, 5, 6)):
        yield Op("SUB", X(*other), X(1, 3, 5, 6))
        yield Op("MUL", X(*other), C(1, 3, 5, 6))


def binary() -> Iterator[Op]:
    for name in ARITHMETIC + COMPARISONS:
        out = "bool" if name in COMPARISONS else ""
        span = POSITIVE if name == "POW" else (-2, 2)
        if name in ("EQUAL", "NOT_EQUAL"):
            span = (2**23, 2**23 + 2)  # Three values, so that some are equal.
        same = X(2, 5, 6, span=span)
        yield Op(name, same, same, out=out)
        yield Op(name, X(1, 2, 3, 5, 6), X(1, 2, 3, 5, 6), out=out)
        for kind, shape in product((X, C), [(2, 5, 6), (6,), (), (5, 6), (2, 5, 1)]):
            if name in ("ATAN2", "ADD_N") and shape != same.shape:
                continue  # Their CPU kernels do not broadcast.
            yield Op(name, same, kind(*shape, span=span), out=out)
            yield Op(name, kind(*shape, span=span), same, out=out)
        for dtype in ("int32", "int64", "float16", "qint8", "bool"):
            if (name, dtype) == ("FLOOR_DIV", "qint8"):
                continue  # Its CPU kernel ignores the scale.
            left = X(2, 5, 6, dtype=dtype, span=(-9, 9))
            for kind, shape in [(X, (2, 5, 6)), (C, (6,)), (C, ())]:
                yield Op(name, left, kind(*shape, dtype=dtype, span=(2, 5)), out=out)
    for name, activation in product(("ADD", "SUB", "MUL", "DIV"), (1, 2, 3)):
        yield Op(name, X(2, 6), C(6), fused_activation_function=activation)
    yield Op("ADD", X(2, 6), Op("ADD", C(2, 6), C(2, 6)))
    yield Op("ADD_N", X(2, 6), X(2, 6), X(2, 6))
    for exponent in (2, 3, 4, 5, 0.5, -1, -2, 1, 0):
        # Any other power of a negative number is NaN, which is a matter of the data.
        yield Op(
            "POW", X(2, 6, span=(-2, 2) if exponent in (2, 3) else POSITIVE), V(exponent, "float32")
        )
    for name, dtype in [
        ("LOGICAL_AND", "bool"),
        ("LOGICAL_OR", "bool"),
        ("BITWISE_XOR", "int32"),
        ("RIGHT_SHIFT", "int32"),
        ("SUB", "int32"),
    ]:
        for kind, shape in product((X, C), partners((2, 5, 6))):
            if name in ("LOGICAL_AND", "SUB") or shape in ((), (6,), (2, 5, 6)):
                pair = X(2, 5, 6, dtype=dtype, span=(0, 9)), kind(*shape, dtype=dtype, span=(1, 5))
                if shape == (1, 2, 5, 1) and dtype == "bool":
                    continue  # Too few truth values to show a fault every time.
                yield Op(name, *pair)
                yield Op(name, *pair[::-1])
    for shape, other in product([(6,), (3, 6), (1, 5, 6), (1, 3, 5, 6)], [(6,), (1, 6), (1, 1, 6)]):
        yield Op("ADD", X(*shape, dtype="int32"), C(*other, dtype="int32", span=(-9, 9)))
    yield Op("ADD", X(2, 6, dtype="int32", span=(2**25, 2**26)), V(1))
    for name, shape in product(
        ("ADD", "MUL", "DIV", "MAXIMUM", "LESS"), [(6,), (3, 6), (1, 3, 5, 8)]
    ):
        pair = [kind(*shape, dtype="int32", span=(1, 99)) for kind in (C, X)]
        out = "bool" if name == "LESS" else ""
        yield Op(name, *pair, out=out)
        yield Op(name, *pair[::-1], out=out)
        yield Op(name, C(dtype="int32", span=(40, 60)), pair[1], out=out)
    for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        yield Op(
            name, X(4, 8, dtype="int32", span=(-99, 99)), X(4, 8, dtype="int32", span=(-9, -2))
        )
    for shape, other in [
        ((6,), (1, 6)),
        ((3, 6), (1, 1, 6)),
        ((5, 6), (1, 5, 6)),
        ((2, 5, 6), (1, 1, 1, 6)),
    ]:
        yield Op("MUL", X(*shape), C(*other, span=(3, 3)))
    for shape in [(6,), (3, 6), (2, 5, 6), (2, 3, 5, 6)]:
        yield Op("MUL", X(*shape), C(*shape, span=(3, 3)))
        yield Op("MUL", X(1, *shape[1:]), C(*shape, span=(3, 3)))


def selects() -> Iterator[Op]:
    for shape in SHAPES[1:]:
        for cond, then, other in product((X, C), repeat=3):
            if X in (cond, then, other):
                mask = cond(*shape, dtype="bool")
                yield Op("SELECT_V2", mask, then(*shape), other(*shape), out="float32")
        for scalar in (C(), C(1), X(), X(1), C(1, 1), C(6)):
            yield Op("SELECT_V2", X(*shape, dtype="bool"), scalar, X(*shape), out="float32")
        yield Op("SELECT_V2", X(*shape, dtype="bool"), C(), C(), out="float32")
        yield Op("SELECT", X(*shape, dtype="bool"), X(*shape), X(*shape), out="float32")
        yield Op("SELECT", X(shape[0], dtype="bool"), X(*shape), X(*shape), out="float32")
    for shape in SHAPES[2:7]:
        for kind, mask in product((X, C), partners(shape)):
            if len(mask) <= len(shape):
                yield Op("SELECT_V2", kind(*mask, dtype="bool"), X(*shape), C(), out="float32")
    for shape in [(5, 5), (1, 5, 5), (5, 5, 5), (1, 5, 5, 5), (5, 5, 5, 5)]:
        for mask in [(5,), (5, 5), (1, 5, 5), (5, 5, 5), (1, 1, 5, 5)]:
            yield Op("SELECT_V2", X(*mask, dtype="bool"), C(), X(*shape), out="float32")
        mask, value = X(*shape, dtype="bool"), X(*shape)
        yield Op("SELECT_V2", mask, value, value, out="float32")
        yield Op("SELECT_V2", mask, value, X(), out="float32")
        yield Op("SELECT_V2", mask, value, V(-3e38, "float32"), out="float32")
    for dtype in ("int32", "bool"):
        for other in (C(dtype=dtype), C(1, 5, 6, dtype=dtype)):
            yield Op(
                "SELECT_V2", X(1, 5, 6, dtype="bool"), X(1, 5, 6, dtype=dtype), other, out=dtype
            )
    for dtype in DTYPES:
        values = X(1, 5, 6, dtype=dtype), X(1, 5, 6, dtype=dtype)
        yield Op("SELECT_V2", X(1, 5, 6, dtype="bool"), *values, out=dtype)
    for dtype, kind in product(("qint8", "quint8"), (X, C)):
        mask, value = kind(1, 5, 6, dtype="bool"), X(1, 5, 6, dtype=dtype)
        for other in (
            X(1, 5, 6, dtype=dtype),
            *(C(*s, dtype=dtype) for s in [(), (1,), (1, 5, 6)]),
        ):
            if kind is C or isinstance(other, C):
                yield Op("SELECT_V2", mask, other, value, out=dtype)
            if isinstance(other, C):
                yield Op("SELECT_V2", mask, value, other, out=dtype)
                yield Op("SELECT", mask, value, other, out=dtype)


def quantized_broadcasts() -> Iterator[Op]:
    pairs = [
        *[((1, 5, 6), other) for other in [(5, 6), (6,), (1, 6), (1, 1, 6)]],
        *[((1, 1, 5, 6), (1, 5, 6)), ((5, 6), (1, 5, 6)), ((1, 2, 5, 6), (2, 5, 6))],
    ]
    for left, right in pairs:
        yield Op("ADD", X(*left, dtype="qint8"), X(*right, dtype="qint8"))
    for name, dtype in [("MUL", "qint8"), ("SUB", "quint8")]:
        yield Op(name, X(1, 5, 6, dtype=dtype), X(5, 6, dtype=dtype))
    inner = (Op("RELU", X(*shape, dtype="qint8")) for shape in pairs[0])
    yield Op("RELU", Op("ADD", *inner))


FAMILIES = (unary, broadcasts, binary, selects, quantized_broadcasts)
