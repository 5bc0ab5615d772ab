"""Tensors that are too large for the accelerator, at the limits of software Vulkan."""

import math
from collections.abc import Iterator

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Tensor
from pytest_edgeconform.profiles.litert.calls import Call, held, sizes
from pytest_edgeconform.profiles.litert.rules import UNJUDGED, rule

_MIB = 2**20
_MAX_BUFFER = 128 * _MIB
_MAX_TEXTURE_SIDE = 16384
#: 65,535 workgroups, of 16 texels each.
_MAX_CHANNELS = 65535 * 64

_REMEDY = "work in tiles, or at a smaller size"
_UNBOUND = rule(Kind.WRONG, "tensor-size/unbound", _REMEDY)
#: Only some builds keep an inner tensor in a texture, where it may be larger than a buffer.
_NO_TEXTURE = rule(Kind.REFUSED, "tensor-size/no-texture", _REMEDY)
_WEIGHTS = rule(Kind.REFUSED, "tensor-size/weights", _REMEDY)
_UNMADE = rule(Kind.REFUSED, "tensor-size/inner", _REMEDY)


def findings(call: Call, precision: str) -> Iterator[Finding]:
    wiring, computing = call.wiring, 2 if precision == "fp16" else 4
    given = [tensor for tensor in call.inputs if tensor and tensor not in wiring.makers]
    for tensor in (*given, *call.node.outputs):
        batch, height, width, channels = (held(sizes(tensor)).get(axis, 1) for axis in "BHWC")
        # A texel holds four channels.
        columns, rows = width * batch, height * math.ceil(channels / 4)
        if tensor.constant:
            broken = _UNBOUND if call.node.op in ("FULLY_CONNECTED", "CONV_2D") else UNJUDGED
            size = math.prod(sizes(tensor)) * (1 if tensor.quantization else computing)
        elif tensor in given or tensor in wiring.outputs:
            broken, size = _UNBOUND, columns * rows * 4 * (2 if tensor.dtype == "float16" else 4)
            if channels > _MAX_CHANNELS:
                yield broken.at(
                    call.node, f"has {_shown(tensor)} with over {_MAX_CHANNELS:,} channels"
                )
        else:
            broken = _UNMADE if max(columns, rows) > _MAX_TEXTURE_SIDE else _NO_TEXTURE
            size = columns * rows * 4 * computing
        if size > _MAX_BUFFER:
            found = f"has {_shown(tensor)} that takes {size / _MIB:.1f} MiB; a buffer holds 128"
            if tensor.constant and call.node.op == "FULLY_CONNECTED":
                yield _WEIGHTS.at(call.node, found)
            yield broken.at(call.node, found)


def _shown(tensor: Tensor) -> str:
    return f"a {'constant' if tensor.constant else 'tensor'} {tensor}"
