"""Tensors that are too large for the accelerator's buffers, at WebGPU's default limits."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Tensor
from pytest_edgeconform.profiles.litert.rule import Call, Rule, held, sizes

_MIB = 2**20
#: A larger buffer is made and never bound, and one past twice this size is not made.
_MAX_BINDING = 128 * _MIB
_MAX_TEXTURE_SIDE = 16384

_REMEDY = "work in tiles, or at a smaller size"
_UNBOUND = Rule(Kind.WRONG, "tensor-size", _REMEDY)
_UNMADE = Rule(Kind.REFUSED, "tensor-size", _REMEDY)


def findings(call: Call, precision: str) -> Iterator[Finding]:
    wiring = call.wiring
    given = [tensor for tensor in call.inputs if tensor and tensor not in wiring.makers]
    for tensor in (*given, *call.node.outputs):
        inner = tensor in wiring.makers and tensor not in wiring.outputs
        width, height = _extent(tensor)
        size = width * height * 4 * (2 if precision == "fp16" else 4)
        if size > _MAX_BINDING and not (inner and max(width, height) <= _MAX_TEXTURE_SIDE):
            found = f"has a tensor {tensor} that takes {size / _MIB:.0f} MiB, past the limit of 128"
            yield (_UNMADE if inner and size > 2 * _MAX_BINDING else _UNBOUND)(call.node, found)


def _extent(tensor: Tensor) -> tuple[int, int]:
    """Its width and height in texels, each of which holds four channels."""
    batch, height, width, channels = (held(sizes(tensor)).get(axis, 1) for axis in "BHWC")
    return width * batch, height * math.ceil(channels / 4)
