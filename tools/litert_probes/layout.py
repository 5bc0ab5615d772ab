"""Ops that move or reduce data: every axis of every rank, with and without a batch."""

from collections.abc import Iterator
from itertools import combinations, permutations, product

from tools.litert_probes.elementwise import DTYPES, SHAPES
from tools.litert_probes.program import C, Op, V, X

_AXES = [(shape, axis) for shape in SHAPES[1:7] for axis in range(len(shape))]


def _resized(shape: tuple[int, ...], axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def reductions() -> Iterator[Op]:
    for shape in SHAPES[1:7]:
        for count in range(1, len(shape) + 1):
            for axes in combinations(range(len(shape)), count):
                yield Op("SUM", X(*shape), V(axes))
                yield Op("MEAN", X(*shape), V(axes), keep_dims=True)
        yield Op("SOFTMAX", X(*shape), beta=1.0)
        yield Op("TOPK_V2", X(*shape), V(3), out="float32 int32")
        yield Op("CUMSUM", X(*shape), V(-1))
    for shape, axis in _AXES:
        yield Op("REDUCE_MAX", X(*shape), V(axis - len(shape)))
        yield Op("ARG_MAX", X(*shape), V(axis), out="int32", output_type=2)
        yield Op("CUMSUM", X(*shape), V(axis))
    for name in ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"):
        for dtype in ("float32", "int32", "int64", "qint8"):
            yield Op(name, X(2, 5, 6, dtype=dtype), V([-1]))
        yield Op(name, X(2, 5, 6), X(1, dtype="int32", span=(1, 1)))
        yield Op(name, X(*SHAPES[7]), V([1]))
        yield Op(name, X(1, 64, 64, 5), V([1, 2]))
    for name, axis in product(("REDUCE_ANY", "REDUCE_ALL"), range(3)):
        yield Op(name, X(2, 3, 2, dtype="bool"), V([axis]))
    yield Op("ARG_MAX", X(2, 6), V(1), out="int64", output_type=4)
    yield Op("ARG_MAX", X(2, 6, dtype="int32"), V(1), out="int32", output_type=2)
    yield Op("ARG_MIN", X(2, 6), V(1), out="int32", output_type=2)
    yield Op("SOFTMAX", X(2, 6), beta=2.0)
    yield Op("SOFTMAX", X(1, 3, 1000, span=(-200, 200)), beta=1.0)
    yield Op("CUMSUM", X(1, 3, 5, 6), V(2), exclusive=True)
    yield Op("CUMSUM", X(1, 3, 5, 6), V(2), reverse=True)
    yield Op("CUMSUM", X(1, 3, 5, 6, dtype="int32"), V(2))
    for size, count in [(6, 1), (6, 6), (100, 10), (1000, 5), (1000, 100), (5000, 300)]:
        yield Op("TOPK_V2", X(1, size), V(count), out="float32 int32")
    for shape, count in product(
        [(8,), (3, 8), (1, 5, 7), (1, 5, 32), (2, 3, 5, 8), (1, 40, 33), (1, 40, 3)], (1, 3, 4, 5)
    ):
        for span in [(-2, -1), (1, 2)]:
            yield Op("TOPK_V2", X(*shape, span=span), V(count), out="float32 int32")
    for name, span, size in product(
        ("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), [(-2, -1), (1, 2)], (5, 8)
    ):
        yield Op(name, X(1, 3, size, span=span), V([2]))
    for shape in [(1, 7), (3, 70), (1, 5, 7), (1, 1001)]:
        # Unless its length is a multiple of 4, a row that is all negative comes out wrong.
        yield Op("ARG_MAX", X(*shape, span=(1, 2)), V(-1), out="int32", output_type=2)
        yield Op("SOFTMAX", X(*shape, span=(-200, -190)), beta=1.0)
    yield Op("ARG_MAX", X(3, 8, span=(-2, -1)), V(-1), out="int32", output_type=2)
    yield Op("TOPK_V2", X(1, 8, dtype="int32", span=(0, 9999)), V(2), out="int32 int32")
    yield Op("SOFTMAX", X(1), beta=1.0)
    yield Op("SUM", X(2, 6), V([]))
    for axis in (-2, -3):
        yield Op("CUMSUM", X(2, 3, 5, 6), V(axis))


def joins() -> Iterator[Op]:
    for shape, axis in _AXES:
        same, wider = X(*shape), _resized(shape, axis, 4)
        yield Op("CONCATENATION", X(*shape), X(*wider), axis=axis)
        yield Op("CONCATENATION", C(*wider), X(*shape), axis=axis - len(shape))
        yield Op("CONCATENATION", same, same, axis=axis)
        yield Op("SPLIT", V(axis), X(*wider), out="float32 float32", num_splits=2)
        yield Op("SPLIT_V", X(*wider), V([1, 3]), V(axis), out="float32 float32", num_splits=2)
        yield Op("UNPACK", X(*_resized(shape, axis, 2)), out="float32 float32", num=2, axis=axis)
        yield Op("REVERSE_V2", X(*shape), V([axis]))
        yield Op("TILE", X(*shape), V(_resized((1,) * len(shape), axis, 2)))
    for shape in SHAPES[:6]:
        for axis in range(len(shape) + 1):
            yield Op("PACK", X(*shape), X(*shape), values_count=2, axis=axis)
            yield Op("PACK", X(*shape), C(*shape), values_count=2, axis=axis)
    same = X(1, 5, 6)
    yield Op("PACK", same, same, values_count=2, axis=1)
    yield Op("PACK", same, values_count=1, axis=1)
    yield Op("CONCATENATION", same, axis=1)
    yield Op("CONCATENATION", *(X(1, 2, 3) for _ in range(6)), axis=1)
    for count, axis in product((8, 12, 20, 40), (1, 2)):
        yield Op("CONCATENATION", *(Op("ADD", same, C(6)) for _ in range(count)), axis=axis)
    yield Op("SPLIT", V(1), X(2, 6), out="float32", num_splits=1)
    yield Op("SPLIT", V(-1), X(1, 5, 36), out="float32 " * 12, num_splits=12)
    yield Op("UNPACK", X(2, 1, 6), num=1, axis=1)
    yield Op("TILE", X(1, 3, 5, 8), V([2, 2, 2, 2]))
    for size in (1, 2, 3, 4, 5, 8):
        yield Op("REVERSE_V2", X(1, 3, size), V([2]))
        yield Op("TILE", X(1, 3, size), V([1, 1, 3]))
    yield Op("TILE", X(2, 6), V([2, 1], "int64"))
    for shape, axis in [
        ((5, 6), 0),
        ((5, 6), 1),
        ((2, 5, 6), 1),
        ((2, 5, 6), 3),
        ((6,), 0),
        ((6,), 1),
    ]:
        twice = X(*shape)
        yield Op("PACK", twice, twice, values_count=2, axis=axis)
    for first, second in [((1, 5, 6), (2, 5, 6)), ((1, 6), (1, 6)), ((1, 3, 5, 6), (1, 3, 5, 6))]:
        yield Op("CONCATENATION", X(*first), C(*second), axis=0)
    yield Op("ADD", X(2, 6), Op("CONCATENATION", C(1, 6), C(1, 6), axis=0))
    yield Op("CONCATENATION", X(2, 6), X(2, 6), axis=1, fused_activation_function=1)
    yield Op("TANH", Op("CONCATENATION", Op("NEG", same), axis=1))
    yield Op("SPLIT_V", X(2, 6), V([6]), V(1), num_splits=1)
    for sizes in ([4, 4], [1, -1], [3, 5]):
        yield Op("SPLIT_V", X(1, 3, 8), V(sizes), V(-1), out="float32 float32", num_splits=2)
    yield Op("TILE", X(1, 3, 5, 1), V([1, 1, 1, 6]))


def windows() -> Iterator[Op]:
    for shape, axis in _AXES:
        zeros, ones = (0,) * len(shape), (1,) * len(shape)
        start = V(_resized(zeros, axis, min(1, shape[axis] - 1)))
        yield Op("SLICE", X(*shape), start, V(_resized(shape, axis, -1)))
        yield Op("STRIDED_SLICE", X(*shape), start, V(shape), V(_resized(ones, axis, 2)))
        pads = V([[1, 2] if i == axis else [0, 0] for i in range(len(shape))])
        yield Op("PAD", X(*shape), pads)
        yield Op("PADV2", X(*shape), pads, V(1.5, "float32"))
        if shape[axis] > 2:
            yield Op("MIRROR_PAD", X(*shape), pads)
    image, frame = X(1, 4, 5, 6), V([[0, 0], [1, 1], [1, 1], [0, 0]])
    yield Op("MIRROR_PAD", image, frame, mode=1)
    yield Op("PADV2", image, frame, X())
    yield Op("PADV2", X(1, 4, 5, 6, dtype="int32"), frame, V(3))
    for batch, pad in product((1, 2), ([0, 1], [1, 0])):
        yield Op("PAD", X(batch, 3, 5, 6), V([pad, [0, 0], [0, 0], [0, 0]]))
        yield Op("PAD", X(batch, 5, 6), V([pad, [0, 0], [0, 0]]))
    for name, pad in product(("PAD", "MIRROR_PAD"), ([4, 4], [0, 4], [0, 3])):
        yield Op(name, X(1, 3, 5, 8), V([[0, 0], [0, 0], [0, 0], pad]))
    yield Op("MIRROR_PAD", X(3, 3, 5, 8), V([[1, 1], [0, 0], [0, 0], [0, 0]]))
    yield Op("PAD", image, V(frame.values, "int64"))
    yield Op("SLICE", image, V([0, 1, 1, 1], "int64"), V([1, 2, 2, 2], "int64"))
    yield Op("SLICE", image, X(4, dtype="int32", span=(0, 0)), V([1, 2, 2, 2]))
    yield Op("SLICE", X(*SHAPES[7]), V([0] * 5), V([1] * 5))
    start, end, step = V([0, 1, 1, 1]), V([1, -1, 4, 5]), V([1, 1, 1, 1])
    for mask in ("begin", "end", "ellipsis", "new_axis", "shrink_axis"):
        yield Op("STRIDED_SLICE", image, start, end, step, **{f"{mask}_mask": 2})
    yield Op("STRIDED_SLICE", image, V([0, 3, 0, 0]), V([1, 0, 5, 6]), V([1, -1, 1, 1]))
    yield Op("STRIDED_SLICE", image, start, V([1, 99, 99, 99]), step)
    yield Op("STRIDED_SLICE", image, V([0, -3, 0, -4]), end, step)
    yield Op("STRIDED_SLICE", image, V([0, 1, 1]), V([1, 3, 4]), V([1, 1, 1]))
    yield Op("STRIDED_SLICE", image, V([0, 1]), V([1, 3]), V([1, 1]))
    yield Op("STRIDED_SLICE", image, V([0] * 4), V([0] * 4), V([1, 2, 2, 2]), end_mask=15)
    yield Op(
        "STRIDED_SLICE", X(2, 5, 6), V([1] * 3), V([0] * 3), V([1, 2, 3]), begin_mask=2, end_mask=7
    )
    for shape in SHAPES[1:7]:
        update = X(*(max(size - 2, 1) for size in shape))
        for kind, offset in [(X, 1), (C, 0)]:
            start = kind(len(shape), dtype="int32", span=(offset, offset))
            yield Op("DYNAMIC_UPDATE_SLICE", X(*shape), update, start)


def lookups() -> Iterator[Op]:
    for (shape, axis), kind in product(_AXES, (X, C)):
        for count in (1, 4):
            indices = kind(count, dtype="int32", span=(shape[axis] // 2, shape[axis] - 1))
            yield Op("GATHER", X(*shape), indices, axis=axis)
        if kind is X:
            yield Op("GATHER", C(*shape), indices, axis=axis)
    for indices in (
        V(1),
        V([[0, 1], [2, 1]]),
        V([0, 2], "int64"),
        X(1, 2, dtype="int32", span=(0, 2)),
    ):
        yield Op("GATHER", X(3, 6), indices)
    yield Op("GATHER", X(3, 6), V([0, 5, 2]), axis=1, batch_dims=1)
    yield Op("GATHER", X(3, 6), V([0, 5, 2]), axis=-1)
    yield Op("ADD", X(2, 6), Op("GATHER", C(3, 6), V([0, 2])))
    for count in (3, 5, 9, 40):
        for kind, (shape, axis) in product((X, C), [((1, 7, 8), 1), ((1, 7, 7), 2), ((7, 8), 0)]):
            yield Op("GATHER", X(*shape), kind(count, dtype="int32", span=(0, 6)), axis=axis)
    yield Op("GATHER_ND", X(3, 6), V([[0], [2]]))
    for table, count in product([C(9, 8), C(9, 6), X(9, 8), C(9, 2, 4)], (1, 5)):
        yield Op("EMBEDDING_LOOKUP", X(count, dtype="int32", span=(1, 8)), table, out="float32")
    on, off = V(1, "float32"), V(0, "float32")
    for shape, axis in product([(), (1,), (3,), (1, 3), (3, 1), (2, 1, 1), (1, 1, 3)], (-1, 0)):
        indices = X(*shape, dtype="int32", span=(0, 4))
        yield Op("ONE_HOT", indices, V(5), on, off, out="float32", axis=axis)


def views() -> Iterator[Op]:
    forms = [(24,), (4, 6), (1, 4, 6), (2, 3, 4), (1, 2, 3, 4), (2, 2, 2, 3), (1, 2, 2, 2, 3)]
    for source, target in permutations(forms, 2):
        yield Op("RESHAPE", X(*source), V(target))
    yield Op("RESHAPE", X(1, 1), V([]))
    yield Op("RESHAPE", X(4, 6), X(1, dtype="int32", span=(24, 24)))
    yield Op("ADD", X(4, 6), Op("RESHAPE", C(24), V([4, 6])))
    for shape in (SHAPES[1], SHAPES[2], SHAPES[4], SHAPES[6]):
        for order in permutations(range(len(shape))):
            yield Op("TRANSPOSE", X(*shape), V(order))
    yield Op("TRANSPOSE", X(2, 5, 6), V([0, -1, -2]))
    yield Op("TRANSPOSE", X(*SHAPES[7]), V([0, 2, 1, 3, 4]))
    for batch, channels, block in product((1, 2), (1, 3, 4), (1, 2)):
        yield Op("SPACE_TO_DEPTH", X(batch, 4, 6, channels), block_size=block)
        yield Op("DEPTH_TO_SPACE", X(batch, 4, 6, channels * 4), block_size=block)
    for dtype in DTYPES:
        value = X(1, 3, 5, 6, dtype=dtype, span=(-9, 9))
        yield Op("RESHAPE", value, V([3, 30]))
        yield Op("TRANSPOSE", value, V([0, 3, 1, 2]))
        yield Op("CONCATENATION", value, C(1, 3, 5, 6, dtype=dtype), axis=1)
        yield Op("SLICE", value, V([0, 1, 1, 1]), V([1, 2, 2, 2]))
        yield Op("PAD", value, V([[0, 0], [1, 1], [1, 1], [0, 0]]))
        yield Op("TILE", value, V([1, 2, 1, 1]))
        yield Op("GATHER", value, V([2, 0]), axis=1)
        yield Op("SPLIT", V(3), value, out=f"{dtype} {dtype}", num_splits=2)


def others() -> Iterator[Op]:
    """Ops for which the accelerator's source has no parser."""
    yield Op("SQUEEZE", X(1, 5, 6), squeeze_dims=[0])
    yield Op("EXPAND_DIMS", X(5, 6), V(0))
    yield Op("BROADCAST_TO", X(1, 6), V([5, 6]), version=2)
    yield Op("FILL", V([2, 6]), X(), out="float32")
    yield Op("SHAPE", X(2, 6), out="int32", out_type=2)
    yield Op("RANK", X(2, 6), out="int32")
    yield Op("RANGE", X(dtype="int32", span=(0, 0)), V(5), V(1))
    yield Op("WHERE", X(2, 6, dtype="bool"), out="int64")
    yield Op("UNIQUE", X(6), out="float32 int32")
    yield Op("MATRIX_DIAG", X(2, 6))
    yield Op("MATRIX_SET_DIAG", X(3, 3), X(3))
    yield Op("SCATTER_ND", V([[0], [2]]), X(2, 6), V([4, 6]), out="float32")
    yield Op("SEGMENT_SUM", X(3, 6), V([0, 0, 1]))
    yield Op("REVERSE_SEQUENCE", X(2, 6), V([3, 4]), seq_dim=1)
    yield Op("SPACE_TO_BATCH_ND", X(1, 4, 4, 3), V([2, 2]), V([[0, 0], [0, 0]]))
    yield Op("BATCH_TO_SPACE_ND", X(4, 2, 2, 3), V([2, 2]), V([[0, 0], [0, 0]]))
    yield Op("LOCAL_RESPONSE_NORMALIZATION", X(1, 4, 4, 6), radius=1, bias=1, alpha=1, beta=0.5)
    yield Op("RFFT2D", X(4, 4), V([4, 4]), out="complex64")
    yield Op(
        "CONV_3D_TRANSPOSE",
        V([1, 3, 3, 3, 4]),
        C(1, 1, 1, 4, 2),
        X(1, 3, 3, 3, 2),
        out="float32",
        stride_d=1,
        stride_w=1,
        stride_h=1,
    )
    yield Op("FAKE_QUANT", X(2, 6), min=-1, max=1, num_bits=8)
    yield Op("BUCKETIZE", X(2, 6), out="int32", boundaries=[0.0, 1.0])
    yield Op("COMPLEX_ABS", Op("RFFT2D", X(4, 4), V([4, 4]), out="complex64"), out="float32")
    yield Op("UNSORTED_SEGMENT_SUM", X(3, 6), V([0, 0, 1]), V(2))
    yield Op("SPARSE_TO_DENSE", V([0, 2]), V([4]), X(2), V(0, "float32"), out="float32")
    for name in ("MULTIPLY", "MAXIMUM", "MINIMUM"):
        yield Op(f"STABLEHLO_{name}", X(2, 6), X(2, 6))
    yield Op("STABLEHLO_ADD", X(2, 6), X(2, 6))


FAMILIES = (reductions, joins, windows, lookups, views, others)
