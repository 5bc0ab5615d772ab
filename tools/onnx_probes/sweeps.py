"""Probes of the forms that real models have and the node tests lack."""

import random
from collections.abc import Iterator
from itertools import product

import numpy as np
from onnx import TensorProto, helper

from tools.onnx_probes.probe import Probe, build


def sweeps() -> Iterator[Probe]:
    for family in (_convs, _pools, _resizes, _products, _norms, _reductions, _moves, _pairs, _rest):
        yield from filter(None, family(random.Random(0)))


def _of(op, *operands, opset=18, fed=1, outputs=1, domain="", **attributes) -> Probe | None:
    """An operand is a shape to fill with noise, a list of integers, an array, or ``None``.

    The first ``fed`` are inputs, and the others constants.
    """
    noise, arrays = np.random.default_rng(0), {}
    for at, operand in enumerate(operands):
        if isinstance(operand, tuple):
            arrays[f"x{at}"] = np.asarray(noise.standard_normal(operand), np.float32)
        elif operand is not None:
            arrays[f"x{at}"] = np.asarray(operand, np.int64 if isinstance(operand, list) else None)
    names = [f"x{at}" if operand is not None else "" for at, operand in enumerate(operands)]
    results = [f"y{at}" for at in range(outputs)]
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    feeds = {name: arrays.pop(name) for name in names[:fed]}
    name = " ".join(f"{op} {operands} {attributes} at {opset}".split())[:200]
    return build(name, node, feeds, arrays, opset)


def _floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def _convs(pick: random.Random) -> Iterator[Probe | None]:
    def conv(data, weight, **form):
        ones = [1] * (len(data) - 2)
        plain = {"strides": ones, "dilations": ones, "pads": [0] * 2 * len(ones)}
        return _of("Conv", data, weight, weight[:1], **plain | form)

    yield _of("Conv", (1, 4, 7, 7), (8, 4, 3, 3))
    yield _of("Conv", (1, 4, 7, 7), (8, 4, 3, 3), kernel_shape=[3, 3])
    for channels in (*range(1, 13), 15, 18, 21, 33, 129):
        for maps in (8, 6):
            yield conv((1, channels, 7, 7), (maps, channels, 3, 3))
    for group, form in product(
        (1, 2), ({"strides": [2, 2]}, {"dilations": [2, 2]}, {"pads": [1] * 4})
    ):
        yield conv((2, 6 * group, 7, 7), (8, 6, 3, 3), group=group, **form)
    for kernel, form in product((1, 3), ({"strides": [2, 2]}, {"pads": [1] * 4})):
        yield conv((1, 6, 3, 3), (8, 6, kernel, kernel), **form)
    for op, side in product(("Conv", "ConvTranspose"), ("SAME_UPPER", "SAME_LOWER", "VALID")):
        for stride in ([1, 1], [2, 2]):
            form = {"auto_pad": side, "strides": stride, "dilations": [1, 1]}
            yield _of(op, (1, 4, 8, 7), (4, 4, 3, 3), kernel_shape=[3, 3], **form)
    kernels = [(1, 1), (3, 1), (1, 3), (3, 3), (5, 5), (7, 7), (2, 3), (4, 4), (1,), (3,), (5,)]
    for channels, kernel in product((3, 6, 9), kernels):
        for size in [[9] * len(kernel)] + [kernel] * (channels == 6):
            yield conv((1, channels, *size), (8, channels, *kernel))
    for op, count in (("Conv", 40), ("ConvTranspose", 36)):
        for _ in range(count):
            kernel = pick.choice([*kernels, (2, 2), (2, 2, 2), (3, 3, 3)])
            rank, group = len(kernel), pick.choice((1, 1, 1, 2, 4))
            inner, outer = pick.choice((1, 2, 3, 4, 6, 8)), pick.choice((1, 2, 3, 4, 8))
            form = {"group": group, "strides": [pick.choice((1, 1, 2))] * rank}
            form["dilations"] = [pick.choice((1, 1, 1, 2))] * rank
            form["pads"] = [size // 2 * pick.choice((0, 1, 1, 1)) for size in kernel * 2]
            weight = (outer * group, inner) if op == "Conv" else (inner * group, outer)
            if op != "Conv" and form["strides"][0] == 2 and pick.random() < 0.5:
                form["output_padding"] = [1] * rank
            data = (pick.choice((1, 2)), inner * group, *(13, 14, 7)[:rank])
            bias = [(outer * group,)] * pick.choice((0, 1))
            yield _of(op, data, (*weight, *kernel), *bias, **form)


def _pools(pick: random.Random) -> Iterator[Probe | None]:
    for op, rank, ceil, pad in product(("MaxPool", "AveragePool"), (1, 2, 3), (0, 1), (0, 1)):
        form = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [pad] * 2 * rank}
        for counted in [{}] + [{"count_include_pad": 1}] * (op == "AveragePool"):
            yield _of(op, (2, 4, *(8, 9, 6)[:rank]), ceil_mode=ceil, **form, **counted)
    for op, rank in product(("GlobalAveragePool", "GlobalMaxPool"), (1, 2, 3)):
        yield _of(op, (2, 6, *(8, 9, 3)[:rank]))


def _resizes(pick: random.Random) -> Iterator[Probe | None]:
    transforms = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    for mode, transform in product(("nearest", "linear", "cubic"), transforms):
        form = {"mode": mode, "coordinate_transformation_mode": transform, "nearest_mode": "floor"}
        for scale in (2, 0.6):
            yield _of("Resize", (1, 3, 6, 7), None, _floats(1, 1, scale, scale), **form)
        for size in ([11, 16], [4, 3]):
            yield _of("Resize", (2, 3, 6, 7), None, None, [2, 3, *size], **form)
        if transform == "half_pixel":
            yield _of("Resize", (1, 3, 6), None, _floats(1, 1, 2), **form)
            yield _of("Resize", (1, 2, 3, 4, 5), None, _floats(1, 1, 2, 2, 2), **form)
            yield _of("Resize", (1, 3, 6, 7), _floats(), _floats(), [1, 3, 9, 9], opset=11, **form)
            yield _of("Resize", (1, 3, 6, 7), None, None, [9, 12], axes=[2, 3], **form)
    for mode in ("nearest", "linear"):
        yield _of("Resize", (1, 3, 6, 7), _floats(1, 1, 2, 2), opset=10, mode=mode)
    for axes in ([2, 3], [3, 2], [-2, -1], [3]):
        count, roi = len(axes), _floats(0.1, 0.4, 0.7, 0.9)
        yield _of("Resize", (1, 3, 6, 7), None, _floats(2, 3)[:count], axes=axes)
        yield _of("Resize", (1, 3, 6, 7), None, None, [9, 12][:count], axes=axes)
        crop = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
        roi = roi[:: 3 - count]
        yield _of("Resize", (1, 3, 6, 7), roi, None, [4, 5][:count], axes=axes, **crop)
    for mode, padding, corners in product(
        ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        form = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        yield _of("GridSample", (2, 3, 6, 7), (2, 4, 5, 2), fed=2, **form)


def _products(pick: random.Random) -> Iterator[Probe | None]:
    for (left, right), fed in product(
        [
            ((1, 17, 32), (32, 48)),
            ((2, 17, 30), (30, 9)),
            ((2, 3, 17, 8), (2, 3, 8, 17)),
            ((2, 1, 9, 12), (3, 12, 16)),
            ((1, 64), (64, 10)),
            ((9, 12), (2, 12, 5)),
            ((2, 9, 12), (12,)),
            ((12,), (12, 9)),
            ((2, 2, 3, 9, 4), (2, 2, 3, 4, 9)),
        ],
        (1, 2),
    ):
        yield _of("MatMul", left, right, fed=fed)
    for (rows, inner, columns), turned in product(((1, 32, 12), (9, 30, 7), (8, 16, 8)), (0, 1)):
        weight = (columns, inner) if turned else (inner, columns)
        yield _of("Gemm", (rows, inner), weight, (columns,), transB=turned)
    for equation in ("bhqd,bhkd->bhqk", "bqc,bchw->bqhw", "bhwc,hkc->bhwk", "i,j->ij", "ij,jk"):
        terms = equation.split("->")[0].split(",")
        shapes = [tuple(2 + ord(letter) % 4 for letter in term) for term in terms]
        yield _of("Einsum", *shapes, fed=2, equation=equation)


def _norms(pick: random.Random) -> Iterator[Probe | None]:
    for width in (1, 6, 7, 64):
        for bias in ([], [(width,)]):
            yield _of("LayerNormalization", (2, 5, width), (width,), *bias, epsilon=1e-6)
        yield _of("RMSNormalization", (2, 5, width), (width,), opset=23, epsilon=1e-6)
    for shape in ((2, 6), (2, 6, 9), (1, 8, 5, 4), (2, 3, 5, 7), (1, 4, 3, 4, 5)):
        each, spread = (shape[1],), np.linspace(0.5, 2, shape[1], dtype=np.float32)
        yield _of("BatchNormalization", shape, each, each, each, spread, momentum=0.9)
        if len(shape) > 2:
            yield _of("InstanceNormalization", shape, each, each)
        for axis, opset in ((1, 11), (1, 18), (-1, 18)):
            yield _of("Softmax", shape, axis=axis, opset=opset)


def _reductions(pick: random.Random) -> Iterator[Probe | None]:
    kinds = ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
    for kind in kinds:
        yield _of(f"Reduce{kind}", (2, 3, 4, 5), axes=[2, 3], keepdims=0, opset=11)
        yield _of(f"Reduce{kind}", (2, 3, 4, 5), [0, 2])
    yield _of("ReduceLogSum", np.ones((2, 3), np.float32), axes=[1], opset=11)
    for axis in (0, 1, -1):
        yield _of("CumSum", (3, 4, 5), np.array(axis))
        yield _of("TopK", (6, 7, 40), [3], axis=axis, outputs=2)
    for length, parts, onesided, inverse in product((8, 10), (1, 2), (0, 1), (0, 1)):
        form = {"onesided": onesided, "inverse": inverse}
        yield _of("DFT", (2, length, parts), axis=1, **form)
        yield _of("DFT", (2, length, 4, parts), None, np.array(2), opset=20, **form)


def _moves(pick: random.Random) -> Iterator[Probe | None]:
    for rank in (1, 3, 5, 6, 8):
        shape = (2, 3, 4, 2, 3, 2, 2, 2)[:rank]
        yield _of("Transpose", shape, perm=pick.sample(range(rank), rank))
        yield _of("Reshape", shape, [-1, 2], allowzero=1)
        yield _of("Slice", shape, [1], [2**63 - 1], [-1], [1])
        yield _of("Expand", (*shape[:-1], 1), [1] * (rank - 1) + [4])
        yield _of("Gather", shape, np.array(-1), axis=rank - 1)
        yield _of("Gather", shape, np.array([[0, 1], [1, 1]]), fed=2)
        yield _of("Tile", shape, [2] + [1] * (rank - 1))
    for count in (1, 3, 7, 8, 12, 40):
        yield _of("Concat", *[(2, 3)] * count, fed=count, axis=1)
        yield _of("Split", (2, 3 * count), [3] * count, outputs=count, axis=1)
    yield _of("Concat", (2, 3), (2, 0), fed=2, axis=1)
    for start, end, step in ((0, 9, 2), (-1, -(2**63) + 1, -1), (5, 1, -2), (-3, -1, 1)):
        yield _of("Slice", (3, 9), [start], [end], [1], [step])
    for mode, pads in product(
        ("constant", "reflect", "edge", "wrap"), ([1, 2, 2, 1], [0, -1, 1, 2])
    ):
        yield _of("Pad", (1, 2, 5, 6), [0, 0, *pads[:2], 0, 0, *pads[2:]], mode=mode, opset=19)
    yield _of("Pad", (2, 5), [0, 1, 0, 2], np.float32(1.5))
    yield _of("Pad", (2, 5), pads=[0, 1, 0, 2], value=1.5, opset=10)
    yield _of("Slice", (2, 5), starts=[1], ends=[4], axes=[1], opset=9)
    yield _of("Split", (2, 5), split=[2, 3], axis=1, outputs=2, opset=11)
    yield _of("Squeeze", (2, 1, 5), axes=[1], opset=11)
    yield _of("Squeeze", (2, 1, 5))
    yield _of("Unsqueeze", (2, 5), axes=[1], opset=11)
    # The node tests of these two have only types that some providers lack.
    yield _of("Cast", (2, 5), to=TensorProto.INT32)
    for upper in (0, 1):
        yield _of("Trilu", (2, 4, 5), np.array(1), upper=upper)
    yield _of("Clip", (2, 5), min=-0.5, max=0.5, opset=10)


def _pairs(pick: random.Random) -> Iterator[Probe | None]:
    shapes = [((2, 3, 5), ()), ((2, 1, 4, 4), (3, 1, 1)), ((2, 3, 1), (1, 1, 8)), ((), ())]
    for op, pair in product(("Add", "Mul", "Div", "Less"), shapes):
        yield _of(op, *pair, fed=2)
    for left, right in shapes:
        yield _of("Where", np.resize([True, False, False], left), right, left, fed=3)
        yield _of("And", np.resize([True, False], left), np.resize([True, True, False], right))
    for exponent in (np.float32(2), np.float32(3), np.float32(-1), np.int64(2), np.int32(2)):
        yield _of("Pow", (2, 5), exponent)


def _rest(pick: random.Random) -> Iterator[Probe | None]:
    """Recurrent layers, and the fused ops that ONNX Runtime's own tools write into files."""
    for (op, gates), direction in product((("LSTM", 4), ("GRU", 3)), ("forward", "bidirectional")):
        ways, lstm = 1 + (direction != "forward"), op == "LSTM"
        weights = (ways, gates * 4, 3), (ways, gates * 4, 4), (ways, gates * 8)
        form = {"hidden_size": 4, "direction": direction} | (
            {} if lstm else {"linear_before_reset": 1}
        )
        states = [(ways, 2, 4)] * (1 + lstm)
        yield _of(op, (5, 2, 3), *weights, None, *states, outputs=2 + lstm, **form)
    for op, operands in {
        "Gelu": [],
        "QuickGelu": [],
        "FastGelu": [(8,)],
        "BiasGelu": [(8,)],
        "SkipLayerNormalization": [(2, 3, 8), (8,), (8,)],
        "SkipSimplifiedLayerNormalization": [(2, 3, 8), (8,)],
    }.items():
        yield _of(op, (2, 3, 8), *operands, domain="com.microsoft")
