"""Nodes that a WebGPU provider takes, and then computes wrongly or fails on.

Each provider's data file lists the rules that its probes disproved.
"""

from collections.abc import Iterator
from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Node
from pytest_edgeconform.formats.onnx import OPSET
from pytest_edgeconform.profiles.onnx.forms import operand, small_values
from pytest_edgeconform.profiles.rule import Rule

#: A size times a float32 scale that is this near the next integer was meant to be that integer.
_ALMOST_WHOLE = 0.999

CONV_CHANNELS = Rule(
    "onnx.conv-channels",
    Kind.WRONG,
    "this provider miscomputes a multiple of 3 channels, above 3 and no multiple of 4, "
    "when the output channels are a multiple of 4",
    "pad the input and the weight with zero channels, to a multiple of 4",
    "pad_conv_channels",
)
RESIZE_ROUNDING = Rule(
    "onnx.resize-rounding",
    Kind.WRONG,
    "this provider rounds the new size to the nearest, where ONNX rounds it down",
    "give the size instead of a scale factor",
)
_ALL_AXES = "leave out axes, and give a value for every axis"
RESIZE_CROP_AXES = Rule(
    "onnx.resize-crop-axes", Kind.WRONG, "this provider crops the wrong region", _ALL_AXES
)
RESIZE_NEGATIVE_AXES = Rule(
    "onnx.resize-negative-axes",
    Kind.WRONG,
    "this provider does not resize along it",
    "count the axes from the front",
)
RESIZE_SCALE_AXES = Rule(
    "onnx.resize-scale-axes", Kind.REFUSED, "this provider fails when it runs", _ALL_AXES
)
CONV_TRANSPOSE_PADS = Rule(
    "onnx.conv-transpose-pads",
    Kind.WRONG,
    "this provider uses their mean, and so shifts the result",
    "leave the pads at 0, and slice the result",
)
POOL_DILATIONS = Rule(
    "onnx.pool-dilations",
    Kind.WRONG,
    "this provider ignores them",
    "write it as slices and an elementwise maximum or mean",
)
SOFTMAX_AXIS = Rule(
    "onnx.softmax-axis",
    Kind.WRONG,
    "this provider normalizes that axis alone, and not all from there on",
    "export at opset 13 or later",
)
POW_TYPES = Rule(
    "onnx.pow-types",
    Kind.WRONG,
    "this provider reads both as one type",
    "cast the exponent to the type of the base",
)
DFT_PRECISION = Rule(
    "onnx.dft-precision",
    Kind.UNVERIFIED,
    "on some adapters that puts it past the tolerance",
    "run it on the adapter that you ship to, or write it as a matmul with a constant basis",
)


def findings(node: Node) -> Iterator[Finding]:
    if search := _SEARCHES.get(node.op):
        yield from search(node)


def _conv(node: Node) -> Iterator[Finding]:
    data, weight = operand(node, 0), operand(node, 1)
    if data is None or weight is None or weight.numel is None or weight.rank not in (3, 4):
        return
    maps, channels, *kernel = map(int, weight.shape or ())
    same = node.attributes.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER") and max(kernel) > 1
    padded = same or any(node.attributes.get("pads") or ())
    pointwise = max(*kernel, *node.attributes.get("strides") or (1,)) == 1
    # These two are computed as a matrix product, by another kernel.
    product = not padded and (pointwise or list((data.shape or ())[2:]) == kernel)
    awkward = channels > 3 and channels % 3 == 0 and channels % 4 and maps % 4 == 0
    if awkward and not product and node.attributes.get("group", 1) == 1:
        yield CONV_CHANNELS.at(node, f"has {channels} input and {maps} output channels")


def _resize(node: Node) -> Iterator[Finding]:
    data, axes = operand(node, 0), node.attributes.get("axes")
    scales = operand(node, 1 if (node.attributes[OPSET] or 0) < 11 else 2)
    scaled = scales is not None and scales.numel != 0
    if data is None:
        return
    if axes and len(axes) != data.rank:
        if scaled:
            yield RESIZE_SCALE_AXES.at(node, "has scales for some axes only")
        elif min(axes) < 0:
            yield RESIZE_NEGATIVE_AXES.at(node, "has a negative axis")
        elif node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
            yield RESIZE_CROP_AXES.at(node, "crops along some axes only")
    elif scaled and not axes:
        factors = small_values(scales) or []
        for size, factor in zip(data.shape or "?" * len(factors), factors, strict=False):
            if isinstance(size, int) and 0.5 <= size * factor % 1 < _ALMOST_WHOLE:
                yield RESIZE_ROUNDING.at(node, f"scales {size} by {factor:.4g}")
            elif isinstance(size, str) and factor % 1:
                found = RESIZE_ROUNDING.at(node, f"scales a dynamic size by {factor:.4g}")
                yield replace(found, kind=Kind.UNVERIFIED)


def _dft(node: Node) -> Iterator[Finding]:
    yield DFT_PRECISION.at(node, "uses the GPU's own sine and cosine")


def _conv_transpose(node: Node) -> Iterator[Finding]:
    pads = node.attributes.get("pads") or ()
    sides = zip(pads, pads[len(pads) // 2 :], strict=False)
    if any((start + end) // 2 != start for start, end in sides):
        yield CONV_TRANSPOSE_PADS.at(node, "has other pads at the end than at the start")


def _pool(node: Node) -> Iterator[Finding]:
    sizes, steps = (node.attributes.get(name) or () for name in ("kernel_shape", "dilations"))
    if any(size > 1 and step > 1 for size, step in zip(sizes, steps, strict=False)):
        yield POOL_DILATIONS.at(node, "has dilations")


def _softmax(node: Node) -> Iterator[Finding]:
    data, axis = operand(node, 0), node.attributes.get("axis", 1)
    if (node.attributes[OPSET] or 0) < 13 and data and data.shape and isinstance(axis, int):
        later = data.shape[axis:][1:]
        if any(size != 1 for size in later):
            yield SOFTMAX_AXIS.at(node, f"is over axis {axis} of {data}, at an opset before 13")


def _pow(node: Node) -> Iterator[Finding]:
    types = [tensor.dtype for tensor in node.inputs if tensor]
    if "float32" in types and {"int32", "uint32"}.intersection(types):
        yield POW_TYPES.at(node, f"mixes {' and '.join(types)}")


_SEARCHES = {
    "AveragePool": _pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DFT": _dft,
    "MaxPool": _pool,
    "Pow": _pow,
    "Resize": _resize,
    "Softmax": _softmax,
}
