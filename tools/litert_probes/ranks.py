"""Ranks 5 and 6, which only some builds of the accelerator take."""

import math
from collections.abc import Iterator
from itertools import product
from random import Random

from tools.litert_probes.program import C, Op, V, X

_SHAPES = [(1, 2, 3, 5, 6), (2, 3, 2, 5, 8), (1, 2, 3, 2, 5, 4), (2, 3, 2, 2, 3, 6)]
_UNARY = "ABS COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGISTIC NEG RELU RSQRT SIN SQRT SQUARE TANH"
_BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM POW SQUARED_DIFFERENCE LESS GREATER EQUAL"
_POSITIVE = (0.5, 2)


def _with(shape: tuple[int, ...], axis: int, size: object) -> list:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def high_elementwise() -> Iterator[Op]:
    pick = Random(0)
    for shape in _SHAPES:
        value = X(*shape, span=_POSITIVE)
        yield from (Op(name, value) for name in _UNARY.split())
        yield Op("CAST", X(*shape, span=(-9, 9)), out="int32")
        for other in (X(*shape), C()):
            yield Op("SELECT_V2", X(*shape, dtype="bool"), value, other, out="float32")
        for name in _BINARY.split():
            for other in (X(*shape, span=_POSITIVE), C(span=_POSITIVE)):
                yield Op(name, value, other, out="bool" * (name in ("LESS", "GREATER", "EQUAL")))
        for kind in (X, C):
            others = [shape, *(_with(shape, axis, 1) for axis in range(len(shape)))]
            others += [shape[start:] for start in range(1, len(shape))]
            others += [[pick.choice((1, size)) for size in shape] for _ in range(3)]
            for other in others:
                yield Op(pick.choice(("ADD", "SUB", "MUL")), value, kind(*other))
            yield Op("MUL", X(*_with(shape, len(shape) - 2, 1)), kind(*_with(shape, 2, 1)))
    yield Op("TANH", X(1, 2, 2, 2, 2, 3, 4))
    yield Op("RESHAPE", X(1, 2, 2, 2, 2, 3, 4), V([1, 16, 12]))


def high_layout() -> Iterator[Op]:
    pick = Random(0)
    for shape in _SHAPES:
        value, rank = X(*shape), len(shape)
        for target in ([-1], [shape[0], -1], [1, -1, shape[-1]], [*shape[:3], -1], shape[::-1]):
            yield Op("RESHAPE", value, V(target))
            yield Op("RESHAPE", Op("RESHAPE", X(1, 1, *_flat(shape)), V(target)), V(shape))
        for _ in range(8):
            yield Op("TRANSPOSE", value, V(pick.sample(range(rank), rank)))
        for axis in range(rank):
            zeros, ones = (0,) * rank, (1,) * rank
            start = V(_with(zeros, axis, shape[axis] - 1))
            yield Op("SLICE", value, start, V(_with(shape, axis, 1)))
            yield Op("STRIDED_SLICE", value, V(zeros), V(shape), V(_with(ones, axis, 2)))
            yield Op("CONCATENATION", value, X(*_with(shape, axis, 2)), axis=axis)
            yield Op("PAD", value, V(_with(([0, 0],) * rank, axis, [1, 2])))
            yield Op("TILE", value, V(_with(ones, axis, 2)))
            yield Op("GATHER", value, V([shape[axis] - 1, 0]), axis=axis)
            yield Op("PACK", X(*shape[1:]), X(*shape[1:]), values_count=2, axis=axis)
            pair = X(*_with(shape, axis, 2))
            yield Op("SPLIT", V(axis), pair, out="float32 float32", num_splits=2)
            yield Op("UNPACK", pair, out="float32 float32", num=2, axis=axis)
            for name, keep in product(("SUM", "MEAN"), (False, True)):
                yield Op(name, value, V([axis]), keep_dims=keep)
            yield Op("REDUCE_MAX", value, V([axis]))
        yield Op("MEAN", value, V([rank - 3, rank - 2, rank - 1]), keep_dims=True)
        yield Op("CONCATENATION", value, C(*shape), axis=rank - 2)
        yield Op("SOFTMAX", value, beta=1.0)
        for keep in (False, True):
            yield Op("FULLY_CONNECTED", value, C(7, shape[-1]), C(7), keep_num_dims=keep)
        yield Op("BATCH_MATMUL", value, X(*shape[:-2], shape[-1], 7))
        yield Op("BATCH_MATMUL", value, X(*shape), adj_y=True)
        yield Op("BATCH_MATMUL", value, C(shape[-1], 7))


def _flat(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1]


FAMILIES = (high_elementwise, high_layout)
