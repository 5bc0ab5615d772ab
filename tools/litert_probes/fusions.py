"""Pairs of ops that the accelerator merges into one."""

import math
from collections.abc import Callable, Iterator
from itertools import product

from tools.litert_probes.layers import conv
from tools.litert_probes.program import C, Op, Outputs, V, X

_WINDOW = {"filter_width": 3, "filter_height": 3, "stride_w": 1, "stride_h": 1}
_UP = {"stride_w": 2, "stride_h": 2, "padding": 1, "out": "float32"}

#: Each takes an image of 6 by 6 with 4 channels.
_LAYERS: dict[str, Callable[[Op | X], Op]] = {
    "conv": lambda x: conv(x, C(4, 3, 3, 4), C(4), padding=1),
    "same": lambda x: conv(x, C(4, 3, 3, 4), C(4)),
    "relu": lambda x: conv(x, C(4, 1, 1, 4), C(4), fused_activation_function=1),
    "groups": lambda x: conv(x, C(4, 3, 3, 1), C(4)),
    "computed": lambda x: conv(x, X(4, 3, 3, 4), C(4)),
    "depthwise": lambda x: conv(x, C(1, 3, 3, 4), C(4), "DEPTHWISE_CONV_2D", depth_multiplier=1),
    "dense": lambda x: Op("FULLY_CONNECTED", x, C(4, 4), C(4), keep_num_dims=True),
    "flat": lambda x: Op("FULLY_CONNECTED", x, C(4, 4), C(4)),
    "matmul": lambda x: Op("BATCH_MATMUL", x, C(4, 4)),
    "up": lambda x: Op("TRANSPOSE_CONV", V([1, 12, 12, 4]), C(4, 2, 2, 4), x, C(4), **_UP),
    "max": lambda x: Op("MAX_POOL_2D", x, padding=1, **_WINDOW),
    "average": lambda x: Op("AVERAGE_POOL_2D", x, padding=1, **_WINDOW),
}


def _padded(source: Op | X, pads: list[list[int]], value: float) -> Op:
    if value:
        return Op("PADV2", source, V(pads), V(value, "float32"))
    return Op("PAD", source, V(pads))


def paddings() -> Iterator[Op | Outputs]:
    frame = [[0, 0], [1, 1], [1, 1], [0, 0]]
    for (name, layer), value in product(_LAYERS.items(), (0, 1.5)):
        image = _padded(X(1, 4, 4, 4), frame, value)
        yield from (layer(image), Outputs((layer(image), image)))
        yield Outputs((layer(image), Op("NEG", image)))
        yield layer(_padded(X(1, 6, 6, 2), [[0, 0], [0, 0], [0, 0], [0, 2]], value))
        if name in ("conv", "max"):
            yield layer(Op("MIRROR_PAD", X(1, 4, 4, 4), V(frame)))
    for value in (-math.inf, -3e38):
        yield _LAYERS["max"](_padded(X(1, 4, 4, 4, span=(-2, -1)), frame, value))
    for name in ("RELU", "ABS", "LOGISTIC"):
        yield _LAYERS["max"](_padded(Op(name, X(1, 4, 4, 4)), frame, 0))
    yield _LAYERS["max"](_padded(_LAYERS["relu"](X(1, 4, 4, 4)), frame, 0))
    for name, pads in product(("dense", "matmul"), ([[0, 0], [1, 1], [0, 0]],)):
        yield _LAYERS[name](_padded(X(1, 4, 4), pads, 1.5))
    for name, value, size, pad in product(
        ("ADD", "MUL"), (0, 1.5), (4, 6), ([0, 4], [0, 2], [2, 0])
    ):
        image = _padded(X(1, 3, 5, size), [[0, 0], [0, 0], [0, 0], pad], value)
        for other in (X(1, 3, 5, size + sum(pad)), C(size + sum(pad)), C()):
            yield from (Op(name, image, other), Op(name, other, image))


def affines() -> Iterator[Op | Outputs]:
    for layer, name in product(_LAYERS.values(), ("ADD", "MUL", "SUB")):
        for constant in (C(4), C()) if name != "SUB" else (C(4),):
            first = layer(X(1, 6, 6, 4))
            yield from (Op(name, first, constant), Outputs((first, Op(name, first, constant))))
            first = Op(name, X(1, 6, 6, 4), constant)
            yield from (layer(first), Outputs((first, layer(first))))
    for shape, name in product([(1, 4), (3, 4), (1, 3, 4)], ("ADD", "MUL")):
        first = _LAYERS["dense"](X(*shape))
        yield Outputs((first, Op(name, first, C(4))))
        yield Outputs((first, Op(name, first, C(4)), Op("NEG", first)))
        yield Op(name, Op("FULLY_CONNECTED", X(*shape), C(1, 4), C(1), keep_num_dims=True), C(4))
        first = Op(name, X(*shape), C(4))
        yield Outputs((first, _LAYERS["dense"](first)))
    for name in ("ADD", "MUL"):
        first = _LAYERS["conv"](X(1, 6, 6, 4))
        yield Outputs((first, Op(name, first, C(1, 4, 4, 4))))
        yield Op(name, conv(X(1, 6, 6, 4), C(1, 1, 1, 4), C(1)), C(4))
        yield _LAYERS["conv"](Op(name, X(1, 6, 6, 1), C(4)))


def identities() -> Iterator[Op | Outputs]:
    shape = [1, 3, 5, 4]
    copies: list[Callable[[Op | X], Op]] = [
        lambda x: Op("RESHAPE", x, V(shape)),
        lambda x: Op("SLICE", x, V([0] * 4), V(shape)),
        lambda x: Op("STRIDED_SLICE", x, V([0] * 4), V(shape), V([1] * 4)),
        lambda x: Op("PAD", x, V([[0, 0]] * 4)),
        lambda x: Op("CONCATENATION", x, axis=1),
        lambda x: Op("RESIZE_BILINEAR", x, V([3, 5])),
        lambda x: Op("RESIZE_NEAREST_NEIGHBOR", x, V([3, 5])),
        lambda x: Op("TRANSPOSE", x, V([0, 1, 2, 3])),
        lambda x: Op("CAST", x),
    ]
    for copy in copies:
        given = X(*shape)
        inner = Op("TANH", given)
        yield from (copy(given), copy(inner), Outputs((inner, copy(inner))))
        yield from (Outputs((inner, copy(given))), Op("SUB", inner, copy(inner)))
        yield Outputs((copy(inner), Op("NEG", inner)))
        yield Op("CONCATENATION", inner, copy(inner), axis=3)
    inner = Op("TANH", X(1, 5, 6))
    yield Outputs((inner, Op("RESHAPE", inner, V([1, 1, 5, 6]))))
    yield Op("BATCH_MATMUL", inner, Op("RESHAPE", inner, V([1, 1, 5, 6])), adj_y=True)


FAMILIES = (paddings, affines, identities)
