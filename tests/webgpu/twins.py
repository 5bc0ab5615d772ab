"""For each rule, programs that break it, each with a twin that differs only in that respect."""

from dataclasses import replace
from itertools import pairwise

from tests.webgpu.graphs import (
    bools,
    channels_last,
    constant,
    dynamic,
    f16,
    f32,
    i8,
    i32,
    op,
    program,
    size,
    tensor,
)

ONE_AXIS = 65_535
#: The rule, the faulty program and the healthy one.
TWINS = []


def twins(rule, make, faulty, healthy):
    TWINS.append((rule, make(faulty), make(healthy)))


def unary(name, *args):
    return lambda x: op(name, x, *args, replace(x))


def binary(name, *args):
    return lambda x: op(name, x, replace(x), *args, replace(x))


def conv(x, weight, out, *, groups=1, transposed=False, extra=0, clamp=(), sizes=None):
    ones = sizes or (1,) * (x.rank - 2)
    name = "et_vk:conv_with_clamp" if clamp else "convolution"
    options = (ones, (0,) * len(ones), ones, transposed, (extra,), groups)
    return op(name, x, weight, None, *options, *clamp, out)


def layer_norm(shape=(8,), weight=None, bias=None):
    results = [f32(2, *shape), f32(2, 1), f32(2, 1)]
    return op("native_layer_norm", f32(2, *shape), shape, weight, bias, 1e-5, results)


def sdpa(head=8, key_heads=2, mask=None, length=5):
    query, key = f32(1, 2, length, head), f32(1, key_heads, length, head)
    return op("et_vk:sdpa", query, key, replace(key), mask, None, replace(query))


def cached(batch=1, causal=True):
    new, caches = [f32(batch, 2, 2, 8) for _ in "qkv"], [f32(batch, 9, 2, 8) for _ in "kv"]
    options = (0, 2, None, 0.0, causal, None)
    return op("sdpa_with_kv_cache.default", *new, *caches, *options, f32(batch, 2, 2, 8))


def resize(mode, before, after, factor=None):
    sizes, factors = (None, (factor, factor)) if factor else ((after, after), None)
    options = (sizes, False, factors) if mode == "bilinear" else (sizes, factors)
    return op(
        f"upsample_{mode}2d.vec", f32(1, 1, before, before), *options, f32(1, 1, after, after)
    )


def quantize(count=8, zero=0, least=-128):
    name = "quantized_decomposed:quantize_per_tensor"
    return op(name, f32(count), 0.1, zero, least, 127, 1, i8(count))


def q8_conv(columns=4, channels=4, groups=1, activation="none"):
    image, weights = (i8(1, 4, 4, columns), 0.1, 0), (i8(4, 36), i32(4), f32(4))
    geometry = ((3, 3), (1, 1), (1, 1), (1, 1), groups)
    out = i8(1, channels, 4, columns)
    return op("et_vk:q8ta_conv2d", *image, *weights, 0.1, 0, None, *geometry, activation, out)


def reduced(name, shape):
    return lambda axes: op(name, f32(2, 3, 4), axes, False, f32(*shape))


def relu_with(side):
    return lambda change: program(unary("relu")(f32(1, 2, 3, 4)), **{side: change})


def after_a_slice(name, *args):
    x = f32(2, 4)
    nodes = op("slice_copy.Tensor", f32(8, 4), 0, 0, 2, 1, x), unary(name, *args)(x)
    return program(*nodes, inputs=dynamic, outputs=dynamic)


def returning_a_constant(user):
    stored = constant([1, 2])
    model = program(op(user, stored, f32(2)))
    model.delegates()[0].graph.outputs = (stored,)
    return model


def skip(join):
    """``join`` of a dynamic input and of what a chain of ops makes of it."""

    def make(depth):
        chain = [x := f32(8, 4, 4)]
        chain += [replace(x) for _ in range(depth)]
        nodes = [op("tanh", *pair) for pair in pairwise(chain)]
        return program(*nodes, join(x, chain[-1], replace(x)), inputs=dynamic, outputs=dynamic)

    return make


def with_constant(name, *args, before="neg"):
    return lambda value: program(
        op(before, f32(4), x := f32(4)), op(name, x, constant(value), *args, f32(4))
    )


def q4_linear(width=16, groups=4):
    """Lowering pads the weights to a multiple of 8 inputs."""
    weights, scales = tensor("uint8", 8, -(-width // 8) * 4), f32(groups, 8)
    return op("et_vk:linear_q4gsw", f32(3, width), weights, scales, 4, None, f32(3, 8))


def dynamic_bools(shape):
    return program(binary("logical_and")(bools(*shape)), inputs=dynamic, outputs=dynamic)


# Every op
twins("unregistered-op", lambda name: unary(name)(f32(4)), "log10", "exp")
twins("unjudged", lambda name: unary(name)(f32(4)), "et_vk:adamw_step", "exp")
twins("unjudged", lambda args: op("_softmax", f32(4), *args, f32(4)), (3, False), (0, False))
twins(
    "half-precision",
    lambda x: program(unary("relu")(x), inputs=lambda _: f32(4), outputs=lambda _: f32(4)),
    f16(4),
    f32(4),
)
twins("empty-tensor", unary("relu"), f32(0, 4), f32(1, 4))
twins("buffer-limit", unary("relu"), f32(2**25 + 1), f32(2**25))
twins("buffer-limit", lambda length: sdpa(length=length), 4097, 4096)
twins("dtype", binary("minimum"), i32(4), f32(4))
twins("dtype", unary("permute_copy", (1, 0)), bools(4, 4), i32(4, 4))
twins("dtype", lambda out: op("full", (4,), 1, out), i32(4), f32(4))
twins("integer-arithmetic", binary("add.Tensor", 1), i32(4), f32(4))
twins("integer-arithmetic", lambda x: op("eq.Scalar", x, 1, bools(4)), i32(4), f32(4))
twins("integer-arithmetic", lambda least: op("ge.Scalar", i32(4), least, bools(4)), 1, 0)
twins("rank", unary("constant_pad_nd", (0, 0), 0.0), f32(1, 1, 1, 2, 2), f32(1, 1, 2, 2))
twins("rank", binary("mul.Tensor"), f32(*[1] * 9), f32(*[1] * 8))
twins("packed-bytes", unary("view_copy", (-1,)), bools(15), bools(16))
twins("packed-bytes", binary("logical_and"), bools(15), bools(16))
twins("scalar-type", lambda dim: unary("_softmax", dim, False)(f32(4, 4)), 1.0, 1)
twins("scalar-ignored", lambda zero: quantize(zero=zero), 1.0, 0.0)
for call, most in [
    (unary("slice_copy.Tensor", 0, 0, None, 1), 64),
    (lambda x: op("cat", [x], 0, replace(x)), 64),
    (lambda x: op("where.self", bools(1), x, x, replace(x)), 64),
    (lambda x: op("_to_copy", x, i32(*x.shape)), 64),
    (unary("_softmax", 1, False), 256),
    (lambda x: op("gather", f32(4, 1), 0, i32(*x.shape), x), 256),
    (lambda x: op("mm", x, f32(1, 1), replace(x)), 32),
    (unary("et_vk:rms_norm", f32(1), 1e-6), 1),
]:
    twins("dispatch-limit", call, f32(most * ONE_AXIS + 1, 1), f32(most * ONE_AXIS, 1))

# Elements and reductions
twins("broadcast", lambda y: op("lt.Tensor", f32(2, 4), y, bools(2, 4)), f32(4), f32(2, 4))
twins("rounding-mode", lambda mode: binary("div.Tensor_mode", mode)(f32(4)), "trunc", "floor")
twins("reduce-last", reduced("amax", (2, 3)), (1,), (-1,))
twins("reduce-last", lambda dim: op("argmax", f32(2, 3), dim, False, i32(2)), None, 1)
twins("reduce-adjacent", reduced("sum.dim_IntList", (2,)), (0, 2), (-1, 1))
twins("reduce-adjacent", reduced("mean.dim", ()), None, (0, 1, 2))

twins(
    "pow-negative-base",
    lambda base: program(
        op("et_vk:prepack", constant([base]), packed := f32(1)),
        op("clone", packed, None, copy := f32(1)),
        op("pow.Tensor_Tensor", copy, f32(4), f32(4)),
    ),
    -2,
    2,
)
twins("pow-negative-base", with_constant("pow.Tensor_Tensor"), 2, 0.5)
twins(
    "pow-negative-base",
    lambda before: with_constant("pow.Tensor_Tensor", before=before)(3),
    "tanh",
    "relu",
)
twins("pow-zero-base", lambda power: unary("pow.Tensor_Scalar", power)(f32(4)), 0, 2)
for exact in (3, 2.5, 2**-20):
    twins("floor-divide-rounding", with_constant("div.Tensor_mode", "floor"), 0.1, exact)

# Movement
twins("mixed-dtypes", lambda y: op("cat", [f32(4), y], 0, f32(8)), i32(4), f32(4))
twins("mixed-dtypes", lambda value: op("constant_pad_nd", i32(4), (1, 1), value, i32(6)), 1, 0)
twins("negative-pad", lambda pads: unary("constant_pad_nd", pads, 0)(f32(4)), (-1, 1), (0, 0))
twins("expand-size", lambda to: op("expand_copy", f32(1, 4), to, False, f32(2, 4)), (2, -1), (2, 4))
twins("index-form", lambda x: op("index.Tensor", x, [i32(2)], f32(2)), f32(4, 1), f32(4))
twins(
    "negative-index",
    lambda index: op("index.Tensor", f32(4), [constant([index], "int32")], f32(1)),
    -1,
    3,
)
twins("cast", lambda out: op("_to_copy", bools(4), out), i32(4), f32(4))

# Layers
twins(
    "bias-shape",
    lambda bias: op("addmm", bias, f32(2, 3), f32(3, 4), 1, 1, f32(2, 4)),
    f32(1, 4),
    f32(4),
)
twins("conv1d", lambda n: conv(f32(1, 4, 8), f32(4, 4 // n, 1), f32(1, 4, 8), groups=n), 2, 4)
twins(
    "output-padding",
    lambda n: conv(f32(1, 1, 4, 4), f32(1, 1, 1, 1), f32(1, 1, 4, 4), transposed=True, extra=n),
    1,
    0,
)
twins(
    "fused-clamp",
    lambda shape: conv(f32(*shape), f32(*shape), f32(*shape), clamp=(0.0, 6.0)),
    (1, 1, 1),
    (1, 1, 1, 1),
)
twins("layer-norm-width", layer_norm, (6,), (8,))
twins("layer-norm-dims", layer_norm, (2, 8), (1, 8))
twins("layer-norm-bias", lambda bias: layer_norm(weight=f32(8), bias=bias), None, f32(8))
twins("layer-norm-bias", lambda value: layer_norm(weight=constant([value] * 8)), 2, 1)
twins("layer-norm-weight", lambda value: layer_norm(bias=constant([value] * 8)), 1, 0)
twins(
    "group-norm-affine",
    lambda w: op("native_group_norm", f32(1, 4, 2, 2), w, w, 1, 4, 4, 2, 1e-5, [f32(1, 4, 2, 2)]),
    None,
    f32(4),
)
twins("rms-norm-weight", lambda w: unary("et_vk:rms_norm", w, 1e-6)(f32(2, 8)), f32(1), f32(1, 8))
twins(
    "pool-window",
    lambda x: op("max_pool2d_with_indices", x, (3,), (2,), (0,), (1,), True, [f32(1, 1, 1, 1)]),
    f32(1, 1, 2, 2),
    f32(1, 1, 3, 3),
)

# Sampling
twins("resize-scale", lambda before: resize("bilinear", before, before * 3 // 2, 1.5), 5, 4)
twins("resize-scale", lambda factor: resize("nearest", 5, int(5 * factor), factor), 1.7, 2.0)
twins("resize-scale", lambda before: resize("nearest", before, 2 * before, 2.02), 33, 32)
twins("nearest-rounding", lambda after: resize("nearest", 14, after), 46, 45)
twins(
    "grid-sample-mode",
    lambda mode: unary("grid_sampler_2d", f32(1, 2, 2, 2), 0, mode, True)(f32(1, 1, 2, 2)),
    0,
    1,
)

# Attention
twins("attention-head-size", sdpa, 6, 8)
twins("attention-shapes", lambda heads: sdpa(key_heads=heads), 1, 2)
twins("attention-mask", lambda mask: sdpa(mask=mask), f32(5, 5), f32(2, 5, 5))
twins("attention-mask", lambda mask: sdpa(mask=mask), bools(2, 5, 5), f32(2, 5, 5))
twins("kv-cache", cached, 2, 1)
twins("kv-cache", lambda causal: cached(causal=causal), False, True)
twins(
    "rotary-shape",
    lambda table: unary("et_vk:apply_rotary_emb_interleaved", table)(f32(2, 5, 8)),
    f32(2, 5, 8),
    f32(5, 8),
)

# Quantized ops
twins("packed-bytes", quantize, 6, 8)
twins("packed-bytes", q8_conv, 6, 4)
twins("quantized-range", lambda least: quantize(least=least), -127, -128)
twins("quantized-width", q4_linear, 12, 16)
twins("quantized-form", lambda groups: q4_linear(groups=groups), 3, 4)
twins("quantized-form", lambda activation: q8_conv(activation=activation), "relu", "none")
twins("quantized-form", lambda groups: q8_conv(groups=groups), 2, 1)
twins("quantized-form", lambda channels: q8_conv(channels=channels), 3, 4)

# The delegate's boundary
twins("io-count", relu_with("inputs"), lambda _: None, replace)
twins("constant-output", returning_a_constant, "et_vk:prepack", "relu")
twins("io-dtype", relu_with("inputs"), lambda x: tensor("float64", *x.shape), replace)
twins("io-shape", relu_with("outputs"), lambda _: f32(1, 2, 3, 5), replace)
twins("input-layout", relu_with("inputs"), channels_last, replace)
twins("output-layout", relu_with("outputs"), channels_last, replace)
twins(
    "output-layout",
    lambda channels: program(unary("relu")(f32(1, channels, 3, 4)), outputs=channels_last),
    2,
    1,
)

# Dynamic shapes
twins(
    "symint-source",
    lambda x: program(
        op("clone", i32(1), None, copy := i32(1)),
        op("et_vk:select_as_symint", x or copy, 0, 0, size()),
    ),
    None,
    i32(1),
)
twins(
    "dynamic-op",
    lambda name: program(unary(name, 0.1)(f32(8, 4)), inputs=dynamic, outputs=dynamic),
    "leaky_relu",
    "pow.Tensor_Scalar",
)
twins(
    "dynamic-op",
    lambda keep: program(op("mean.dim", f32(8, 4), (1,), keep, f32(8)), inputs=dynamic),
    True,
    False,
)
twins(
    "dynamic-view",
    lambda sizes: program(unary("view_copy", sizes)(f32(4, 8)), inputs=dynamic, outputs=dynamic),
    (4, -1),
    (-1, 8),
)
twins("dynamic-unknown", lambda name: after_a_slice(name, 0.1), "leaky_relu", "pow.Tensor_Scalar")
twins("dynamic-op", dynamic_bools, (1, 8), (8, 4))
twins("dynamic-unknown", dynamic_bools, (8, 3), (6, 4))
for join in (
    lambda x, deep, out: op("add.Tensor", deep, x, 1, out),
    lambda x, deep, out: op("where.self", constant([True], "bool"), x, deep, out),
    lambda x, deep, out: op("bmm", x, deep, out),
):
    twins("dynamic-join", skip(join), 2, 1)
