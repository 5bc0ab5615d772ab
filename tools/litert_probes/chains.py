"""Seeded chains of ops at random shapes, to find faults that nobody thought to look for."""

import math
from collections.abc import Iterator
from random import Random

from tools.litert_probes.layers import conv
from tools.litert_probes.program import C, Op, Outputs, V, X

Shape = list[int]
Link = tuple[Op, Shape] | None
_SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 16)


def _unary(pick: Random, x: Op, shape: Shape) -> Link:
    name = pick.choice(["TANH", "RELU", "GELU", "NEG", "LOGISTIC", "ABS", "SOFTMAX"])
    return Op(name, x, **({"beta": 1.0} if name == "SOFTMAX" else {})), shape


def _binary(pick: Random, x: Op, shape: Shape) -> Link:
    other = [pick.choice((1, size, size)) for size in shape][pick.randrange(len(shape)) :]
    operands = [x, pick.choice([C(*other), C(shape[-1]), C(), X(*other), Op("SIN", x)])]
    pick.shuffle(operands)
    name = pick.choice(["ADD", "MUL", "ADD", "MUL", "SUB", "SQUARED_DIFFERENCE"])
    fused = {"fused_activation_function": 1} if len(name) == 3 and pick.random() < 0.15 else {}
    return Op(name, *operands, **fused), shape


def _dense(pick: Random, x: Op, shape: Shape) -> Link:
    size, keep = pick.choice(_SIZES), pick.random() < 0.6
    op = Op(
        "FULLY_CONNECTED", x, C(size, shape[-1]), pick.choice([C(size), None]), keep_num_dims=keep
    )
    return op, [*shape[:-1], size] if keep else [math.prod(shape[:-1]), size]


def _matmul(pick: Random, x: Op, shape: Shape) -> Link:
    if len(shape) < 2:
        return None
    size, kind = pick.choice(_SIZES), pick.choice((X, X, C))
    if pick.random() < 0.3:
        return Op("BATCH_MATMUL", x, kind(*shape[:-2], size, shape[-1]), adj_y=True), [
            *shape[:-1],
            size,
        ]
    return Op("BATCH_MATMUL", x, kind(*shape[:-2], shape[-1], size)), [*shape[:-1], size]


def _window(pick: Random, x: Op, shape: Shape) -> Link:
    if len(shape) < 4:
        return None
    kernel, stride, size = pick.choice((1, 2, 3)), pick.choice((1, 1, 2)), shape[3]
    valid = int(min(shape[1:3]) >= kernel and pick.random() < 0.6)
    options = {"stride_w": stride, "stride_h": stride, "padding": valid}
    name = pick.choice(
        ["CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"]
    )
    if "POOL" in name:
        op = Op(name, x, filter_width=kernel, filter_height=kernel, **options)
    elif name == "CONV_2D":
        size = pick.choice(_SIZES)
        op = conv(x, C(size, kernel, kernel, shape[3]), C(size), **options)
    else:
        op = conv(x, C(1, kernel, kernel, size), C(size), name, depth_multiplier=1, **options)
    return op, [shape[0], *(-((valid * (kernel - 1) - n) // stride) for n in shape[1:3]), size]


def _pad(pick: Random, x: Op, shape: Shape) -> Link:
    if len(shape) < 3:
        return None
    axes = pick.choice([(1, 2), (1, 2), (len(shape) - 1,)])
    pads = [[pick.randrange(3) * (i in axes) for _ in "ab"] for i in range(len(shape))]
    op = pick.choice([Op("PAD", x, V(pads)), Op("PADV2", x, V(pads), V(1.5, "float32"))])
    return op, [size + sum(pad) for size, pad in zip(shape, pads, strict=True)]


def _reshape(pick: Random, x: Op, shape: Shape) -> Link:
    cut = pick.randrange(len(shape))
    merged = [*shape[:cut], math.prod(shape[cut : cut + 2]), *shape[cut + 2 :]]
    target = pick.choice([merged, [*shape[:cut], 1, *shape[cut:]], [1, *merged], [*merged, 1]])
    return (Op("RESHAPE", x, V(target)), target) if len(target) < 5 else None


def _transpose(pick: Random, x: Op, shape: Shape) -> Link:
    order = pick.sample(range(len(shape)), len(shape))
    return (Op("TRANSPOSE", x, V(order)), [shape[i] for i in order]) if shape[1:] else None


def _reduce(pick: Random, x: Op, shape: Shape) -> Link:
    axes = sorted(pick.sample(range(len(shape)), min(len(shape), pick.choice((1, 1, 2)))))
    keep = pick.random() < 0.5 or len(axes) == len(shape)
    op = Op(pick.choice(["MEAN", "SUM", "REDUCE_MAX"]), x, V(axes), keep_dims=keep)
    if keep and pick.random() < 0.5:
        return Op("SUB", Op("COS", x), op), shape
    return op, [1 if i in axes else n for i, n in enumerate(shape) if keep or i not in axes]


def _slice(pick: Random, x: Op, shape: Shape) -> Link:
    starts = [pick.randrange(size) * pick.randrange(2) for size in shape]
    sizes = [pick.randint(1, size - start) for size, start in zip(shape, starts, strict=True)]
    return Op("SLICE", x, V(starts), V(sizes)), sizes


def _join(pick: Random, x: Op, shape: Shape) -> Link:
    axis = pick.randrange(len(shape))
    operands = [x, pick.choice([x, Op("NEG", x), X(*shape), C(*shape)])]
    pick.shuffle(operands)
    doubled = [size * (1 + (i == axis)) for i, size in enumerate(shape)]
    return Op("CONCATENATION", *operands, axis=axis), doubled


def _mask(pick: Random, x: Op, shape: Shape) -> Link:
    mask = Op("GREATER", X(*shape), C(span=(0, 0)), out="bool")
    if pick.random() < 0.5:
        return Op("ADD", x, Op("CAST", mask, out="float32")), shape
    return Op("SELECT_V2", mask, x, pick.choice([C(), Op("NEG", x)]), out="float32"), shape


_LINKS = (_unary, _binary, _binary, _binary, _dense, _matmul, _window, _window, _window, _pad)
_LINKS += (_reshape, _transpose, _reduce, _slice, _join, _mask)


def chain(seed: int) -> Op | Outputs:
    pick = Random(seed)
    shape = [pick.choice(_SIZES) for _ in range(pick.choice((2, 3, 3, 4, 4, 4)))]
    shape[0] = pick.choice((1, 1, shape[0]))
    values, length = [X(*shape)], pick.randint(3, 5)
    while len(values) < length:
        if link := pick.choice(_LINKS)(pick, values[-1], shape):
            value, shape = link
            values.append(value)
    return Outputs(values[-2:]) if pick.random() < 0.1 else values[-1]


def chains() -> Iterator[Op | Outputs]:
    return map(chain, range(600))


def half_chains() -> Iterator[Op | Outputs]:
    return map(chain, range(600, 750))


FAMILIES = (chains, half_chains)
