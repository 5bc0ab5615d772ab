"""Convolutions, matrix products, pools, resizes, composites and quantization."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from tools.litert_probes.elementwise import POSITIVE, SHAPES
from tools.litert_probes.program import C, Channels, Composite, Op, Outputs, V, X


def conv(
    image: X | Op, weights: X | Op, bias: X | None, name: str = "CONV_2D", **options: Any
) -> Op:
    return Op(name, image, weights, bias, **{"stride_w": 1, "stride_h": 1} | options)


def convolutions() -> Iterator[Op]:
    for batch, kernel, stride, padding in product((1, 2), (1, 2, 3), (1, 2), (0, 1)):
        image = X(batch, 7, 8, 6)
        options = {"stride_w": stride, "stride_h": stride, "padding": padding}
        yield conv(image, C(5, kernel, kernel, 6), C(5), **options)
        weights = C(1, kernel, kernel, 6)
        yield conv(image, weights, C(6), "DEPTHWISE_CONV_2D", depth_multiplier=1, **options)
        grown = [size * stride + padding * max(kernel - stride, 0) for size in (7, 8)]
        size = V([batch, *grown, 5])
        yield Op("TRANSPOSE_CONV", size, C(5, kernel, kernel, 6), image, out="float32", **options)
        for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
            yield Op(name, image, filter_width=kernel, filter_height=kernel, **options)
    image = X(1, 7, 8, 8)
    for outputs, inputs in [(8, 4), (6, 4), (8, 2), (8, 1), (16, 1)]:
        yield conv(image, C(outputs, 3, 3, inputs), C(outputs))
    for groups, inputs, outputs, kernel in product((2, 3), (1, 2, 4, 6), (1, 2, 4, 6), (3,)):
        weights = C(groups * outputs, kernel, kernel, inputs)
        yield conv(X(1, 7, 8, groups * inputs), weights, C(groups * outputs))
    for kernel, stride, padding in product(range(1, 6), range(1, 5), (0, 1)):
        for extra in range(stride if padding else 1):
            size = [n * stride + padding * (kernel - stride) + extra for n in (4, 5)]
            inputs = V([1, *size, 4]), C(4, kernel, kernel, 4), X(1, 4, 5, 4)
            options = {"stride_w": stride, "stride_h": stride, "padding": padding}
            yield Op("TRANSPOSE_CONV", *inputs, out="float32", **options)
    for kernel, size in product((2, 3, 4), (7, 9)):
        inputs = (
            V([1, size, size, 4]),
            C(4, kernel, kernel, 4),
            X(1, size // 2 + 1, size // 2 + 1, 4),
        )
        yield Op("TRANSPOSE_CONV", *inputs, out="float32", stride_w=2, stride_h=2)
    yield conv(X(1, 7, 8, 1), C(1, 1, 1, 4), C(4), "DEPTHWISE_CONV_2D", depth_multiplier=4)
    yield conv(X(1, 7, 8, 16), C(12, 3, 3, 8), C(12))
    yield conv(X(1, 7, 8, 1), C(4, 3, 3, 1), C(4))
    yield conv(X(1, 32, 32, 32), C(32, 3, 3, 32), C(32))
    yield conv(X(1, 28, 28, 3), C(16, 14, 14, 3), C(16), stride_w=14, stride_h=14, padding=1)
    for kernel, stride in [(7, 7), (3, 1), (2, 1)]:
        window = {
            "filter_width": kernel,
            "filter_height": kernel,
            "stride_w": stride,
            "stride_h": stride,
        }
        yield Op("MAX_POOL_2D", X(1, 7, 7, 5, span=(-2, -1)), **window)
        yield Op("AVERAGE_POOL_2D", X(2, 7, 7, 5), padding=1, **window)
    for weights, bias in product((X, C), repeat=2):
        yield conv(image, weights(5, 3, 3, 8), bias(5))
        yield conv(image, weights(1, 3, 3, 8), bias(8), "DEPTHWISE_CONV_2D", depth_multiplier=1)
    yield conv(image, X(8, 3, 3, 4), C(8))
    yield conv(C(1, 7, 8, 8), X(5, 3, 3, 8), C(5))
    yield conv(image, C(5, 3, 2, 8), C(5), dilation_w_factor=2, dilation_h_factor=3)
    for kernel, multiplier, kind in product((1, 3), (0, 2, 3), (X, C)):
        channels = 8 * (multiplier or 1)
        weights = kind(1, kernel, kernel, channels)
        yield conv(image, weights, C(channels), "DEPTHWISE_CONV_2D", depth_multiplier=multiplier)
    strides = {"stride_w": 2, "stride_h": 2}
    pool = {"filter_width": 2, "filter_height": 3, **strides}
    yield Op("L2_POOL_2D", image, **pool)
    for activation in (0, 1, 3):
        fused = {"fused_activation_function": activation}
        yield conv(image, C(5, 3, 3, 8), C(5), **fused)
        yield Op("MAX_POOL_2D", image, **pool, **fused)
        for kind, version in [(C, 3), (X, 3), (C, 4)]:
            inputs = V([1, 14, 16, 5]), kind(5, 4, 4, 8), image, C(5)
            yield Op("TRANSPOSE_CONV", *inputs, out="float32", version=version, **strides, **fused)
    for size, kernel in product([(15, 17), (16, 18)], (2, 3)):
        inputs = V([1, *size, 5]), C(5, kernel, kernel, 8), image
        yield Op("TRANSPOSE_CONV", *inputs, out="float32", padding=1, **strides)
    unit = {"stride_d": 1, "stride_w": 1, "stride_h": 1}
    yield Op("CONV_3D", X(1, 3, 3, 3, 2), C(2, 2, 2, 2, 4), None, **unit)


def resizes() -> Iterator[Op]:
    for name, size, mode in product(
        ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
        [(10, 14), (8, 9), (3, 4), (1, 1), (9, 13), (5, 7)],
        [{}, {"align_corners": True}, {"half_pixel_centers": True}],
    ):
        yield Op(name, X(1, 5, 7, 3), V(size), **mode)
        if size == (10, 14):
            yield Op(name, X(2, 5, 7, 3), V(size), **mode)
            yield Op(name, X(1, 1, 1, 3), V(size), **mode)
    both = {"align_corners": True, "half_pixel_centers": True}
    yield Op("RESIZE_NEAREST_NEIGHBOR", X(1, 5, 7, 3), V([9, 11]), **both)
    for source, target in [(3, 9), (6, 18), (7, 21), (14, 37), (10, 6), (12, 4), (8, 19)]:
        for mode in ({}, {"half_pixel_centers": True}):
            yield Op("RESIZE_NEAREST_NEIGHBOR", X(1, source, source, 2), V([target] * 2), **mode)
    yield Op("ADD", X(1, 4, 4, 3), Op("RESIZE_BILINEAR", C(1, 2, 2, 3), V([4, 4])))
    yield Op("RESIZE_BILINEAR", X(1, 2, 2, 3), X(2, dtype="int32", span=(4, 4)))


def products() -> Iterator[Op]:
    for shape, keep, weights in product(SHAPES[1:], (False, True), (C, X)):
        yield Op("FULLY_CONNECTED", X(*shape), weights(7, 6), C(7), keep_num_dims=keep)
    for weights, bias in product((C(7, 6), X(7, 6)), (None, X(7))):
        yield Op("FULLY_CONNECTED", X(3, 6), weights, bias)
    for shape in [(1, 2, 3, 2), (2, 2, 3, 2), (2, 2, 6), (1, 24)]:
        yield Op("FULLY_CONNECTED", X(*shape), C(7, 12), C(7))
    for shape, keep in product([(6,), (1, 5, 6), (2, 5, 6), (2, 3, 5, 6)], (False, True)):
        yield Op("FULLY_CONNECTED", X(*shape), X(7, 6), None, keep_num_dims=keep)
    yield Op("FULLY_CONNECTED", X(3, 6), X(7, 6), C(7, span=(0, 0)))
    for shape in [(3, 6), (1, 3, 6), (2, 3, 6), (1, 2, 3, 6)]:
        twice = X(*shape[:-2], 6, 6)
        yield Op("BATCH_MATMUL", twice, twice)
    twice = X(3, 6)
    yield Op("FULLY_CONNECTED", twice, twice, None)
    yield Op("FULLY_CONNECTED", C(3, 6), X(7, 6), None)
    yield Op("FULLY_CONNECTED", X(1, 5, 6), C(7, 6), C(7), fused_activation_function=1)
    batches = [(), (1,), (3,), (1, 1), (1, 3), (2, 1), (2, 3)]
    for left, right, kind in product(batches, batches, (X, C)):
        yield Op("BATCH_MATMUL", X(*left, 5, 6), kind(*right, 6, 7))
    for batch, kind in product([(), (1,), (3,), (2, 3)], (X, C)):
        yield Op("BATCH_MATMUL", X(*batch, 6, 5), kind(*batch, 6, 7), adj_x=True)
        yield Op("BATCH_MATMUL", X(*batch, 5, 6), kind(*batch, 7, 6), adj_y=True)
        yield Op("BATCH_MATMUL", X(*batch, 6, 6), kind(6, 6), adj_y=True)
        yield Op("BATCH_MATMUL", X(*batch, 1, 6), kind(*batch, 6, 7))
        yield Op("BATCH_MATMUL", C(*batch, 5, 6), X(*batch, 6, 7))
        same = X(*batch, 5, 6)
        yield Op("BATCH_MATMUL", same, same, adj_y=True)
    yield Op("BATCH_MATMUL", X(1, 2, 3, 5, 6), X(1, 2, 3, 6, 7))


def quantized() -> Iterator[Op]:
    def half(*shape: int) -> Op:
        return Op("DEQUANTIZE", C(*shape, dtype="float16"), out="float32", version=3)

    def byte(*shape: int) -> Op:
        return Op("DEQUANTIZE", C(*shape, dtype="qint8"), out="float32", version=2)

    for stored in (half, byte):
        yield Op("FULLY_CONNECTED", X(1, 5, 8), stored(7, 8), C(7), keep_num_dims=True)
        yield Op("FULLY_CONNECTED", X(5, 8), stored(7, 8), stored(7))
        yield conv(X(1, 7, 8, 8), stored(5, 3, 3, 8), C(5))
        yield conv(X(1, 7, 8, 8), stored(1, 3, 3, 8), C(8), "DEPTHWISE_CONV_2D", depth_multiplier=1)
        yield Op("BATCH_MATMUL", X(1, 5, 6), stored(6, 7))
        yield Op("CONCATENATION", X(1, 5, 6), stored(1, 5, 6), axis=1)
        yield Op("EMBEDDING_LOOKUP", X(3, dtype="int32", span=(0, 8)), stored(9, 8), out="float32")
        for shape in [(6,), (5, 6), (1, 5, 6), (1, 1, 5, 6)]:
            yield Op("ADD", X(1, 5, 6), stored(*shape))
        yield Op("MUL", X(5, 6), stored(1, 1, 6))
    yield Op("SUB", half(1, 5, 6), X(1, 5, 6))
    yield Op("PRELU", X(1, 3, 5, 6), half(1, 1, 6))
    yield Op("CONCATENATION", X(1, 3, 5, 8), half(1, 3, 5, 8), axis=3)
    yield Op("PACK", X(5, 8), half(5, 8), values_count=2, axis=0)
    yield Op("GATHER", half(9, 8), X(3, dtype="int32", span=(0, 8)))
    yield Op("SELECT_V2", X(1, 5, 8, dtype="bool"), X(1, 5, 8), half(1, 5, 8), out="float32")
    yield Op("BATCH_MATMUL", X(2, 5, 6), half(2, 6, 7))
    yield Op("ADD", X(4, 6), Op("RESHAPE", half(24), V([4, 6])))
    for shape in [(1, 6), (5, 6), (2, 5, 6)]:
        yield Op("ADD", X(*shape), byte(*shape))
    yield Op("FULLY_CONNECTED", X(5, 8), byte(7, 8), None)
    strides = {"stride_w": 2, "stride_h": 2, "padding": 1}
    for weights in (half(4, 2, 2, 8), byte(4, 2, 2, 8), Channels(4, 2, 2, 8)):
        yield Op(
            "TRANSPOSE_CONV", V([1, 8, 8, 4]), weights, X(1, 4, 4, 8), out="float32", **strides
        )
    for kernel, stride in product((1, 3), (1, 2)):
        weights = Channels(4, kernel, kernel, 8)
        for given in (weights, Op("DEQUANTIZE", weights, out="float32")):
            yield conv(X(1, 8, 8, 8), given, C(4), stride_w=stride, stride_h=stride)
    yield conv(X(1, 8, 8, 8), Channels(8, 3, 3, 4), C(8))
    yield conv(
        X(1, 8, 8, 8), Channels(1, 3, 3, 8, axis=3), C(8), "DEPTHWISE_CONV_2D", depth_multiplier=1
    )
    for shape, keep in product(
        [(5, 8), (1, 1, 8), (1, 5, 8), (2, 5, 8), (1, 1, 1, 8), (1, 3, 5, 8)], (False, True)
    ):
        yield Op("FULLY_CONNECTED", X(*shape), Channels(7, 8), C(7), keep_num_dims=keep)
        yield Op(
            "FULLY_CONNECTED",
            X(*shape, dtype="qint8"),
            C(7, 8, dtype="qint8"),
            None,
            keep_num_dims=keep,
        )
    for table in (Channels(9, 8), C(9, 8, dtype="qint8")):
        yield Op("EMBEDDING_LOOKUP", X(5, dtype="int32", span=(1, 8)), table, out="float32")
    yield Op("BATCH_MATMUL", X(1, 5, 8), C(8, 4, dtype="qint8"))
    for dtype in ("qint8", "quint8", "qint16", "float16"):
        yield Op("DEQUANTIZE", X(2, 6, dtype=dtype), out="float32")
        yield Op("QUANTIZE", X(2, 6), out=dtype)
        yield Op("QUANTIZE", X(2, 6, dtype="qint8"), out=dtype)
    for dtype in ("qint8", "quint8"):
        image, bias = X(1, 7, 8, 4, dtype=dtype), C(4, dtype="qint32")
        for kernel, stride in product((1, 3), (1, 2)):
            weights = C(4, kernel, kernel, 4, dtype=dtype)
            yield conv(image, weights, bias, stride_w=stride, stride_h=stride)
        yield conv(image, C(1, 3, 3, 4, dtype=dtype), bias, "DEPTHWISE_CONV_2D", depth_multiplier=1)
        for keep in (False, True):
            yield Op("FULLY_CONNECTED", image, C(4, 4, dtype=dtype), bias, keep_num_dims=keep)
        yield Op("FULLY_CONNECTED", X(3, 4, dtype=dtype), C(4, 4, dtype=dtype), bias)
        yield Op("AVERAGE_POOL_2D", image, stride_w=2, stride_h=2, filter_width=2, filter_height=2)
    for shape, keep in product([(5, 8), (1, 5, 8)], (False, True)):
        yield Op("FULLY_CONNECTED", X(*shape), C(7, 8, dtype="qint8"), C(7), keep_num_dims=keep)


def composites() -> Iterator[Op]:
    def norm(value: X | Op, scale: C) -> Op:
        mean = Op("MEAN", Op("SQUARE", value), V([-1]), keep_dims=True)
        return Op("MUL", Op("MUL", value, Op("RSQRT", mean)), scale)

    for shape in SHAPES[2:7]:
        value, scale, shift = X(*shape), C(6), C(6)
        yield Composite("odml.rms_norm", norm(value, scale), value, scale, epsilon=1e-9)
        centred = Op("SUB", value, Op("MEAN", value, V([-1]), keep_dims=True))
        body = Op("ADD", norm(centred, scale), shift)
        yield Composite("odml.group_norm", body, value, scale, shift, epsilon=1e-9)
    value = X(2, 6)
    for name in ("odml.l2_norm", "user.block"):
        yield Composite(name, Op("TANH", value), value)
        yield Composite(name, Op("LOG_SOFTMAX", value), value)


def graphs() -> Iterator[Op]:
    """Op versions, dynamic shapes, empty tensors and unusual outputs."""
    for version in range(2, 7):
        for name in ("ABS", "EXP", "GELU", "LOGISTIC", "TANH", "RELU", "RELU6", "RSQRT", "SQRT"):
            span = POSITIVE if "SQRT" in name else (-2, 2)
            yield Op(name, X(2, 6, span=span), version=version)
        for name in ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV"):
            yield Op(name, X(2, 6), X(2, 6), version=version)
        yield Op("LESS", X(2, 6), X(2, 6), out="bool", version=version)
        yield Op(
            "SELECT_V2", X(2, 6, dtype="bool"), X(2, 6), X(2, 6), out="float32", version=version
        )
        yield Op("STRIDED_SLICE", X(6), V([0]), V([4]), V([2]), version=version)
        yield Op("TOPK_V2", X(2, 6), V(2), out="float32 int32", version=version)
    yield Op("TANH", X(-1, 5, 6))
    yield Op("FULLY_CONNECTED", X(1, -1, 6), C(7, 6), C(7), keep_num_dims=True)
    value = X(1, 5, 6)
    inner = Op("TANH", value)
    for results in [(inner, Op("NEG", inner)), (inner, value), (inner, inner), (inner, C(2, 6))]:
        yield Outputs(results)
    same = Op("RESHAPE", inner, V([1, 5, 6]))
    yield from (Op("RESHAPE", value, V([1, 5, 6])), Outputs((inner, same)), Op("SUB", inner, same))
    yield Op("MUL", value, Op("RESHAPE", value, V([1, 1, 5, 6])))
    yield Op("SLICE", value, V([0, 0, 0]), V([1, 5, 6]))
    yield Op("TRANSPOSE", value, V([0, 1, 2]))
    yield Outputs((inner, Op("CONCATENATION", inner, axis=1)))
    for name in ("ADD", "SUB", "MUL", "DIV", "MAXIMUM"):
        yield Op("ADD", X(1, 6), Op(name, C(1, 6), C(1, 6)))
    for name, other in product(("ADD", "MUL"), (C(), C(1, 5, 6))):
        yield Op("SUB", value, Op(name, C(1, 5, 6), other))
    yield Op("TANH", X(0, 6))
    yield Op("CONCATENATION", X(1, 0, 6), X(1, 5, 6), axis=1)


FAMILIES = (convolutions, resizes, products, quantized, composites, graphs)
