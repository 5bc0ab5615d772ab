"""Rules for quantized ops."""

import math

from pytest_edgeconform.profiles.webgpu.common import (
    WHOLE_WORDS,
    dispatched,
    floats,
    in_words,
    ranked,
    read_as,
    scalars,
    typed,
)
from pytest_edgeconform.profiles.webgpu.rule import OUT, Call, Check, Table, each, refused, wrong
from pytest_edgeconform.profiles.webgpu.signs import non_negative

_FORM = refused(
    "quantized-form",
    "has no quantized shader for that form",
    "leave this layer out of the quantization",
)
_WIDTH = refused(
    "quantized-width",
    "does not take the padding that lowering adds to such weights",
    "pad the layer's inputs to a multiple of 8, or leave it out of the quantization",
)


@wrong(
    "quantized-range",
    "ignores the range, and clamps to the whole of int8",
    "quantize activations to the range -128 to 127, or clamp them first",
    "clamp_before_quantizing",
)
def _range(call: Call) -> str | bool:
    least, most = call.values(3, 4)
    # A weight's scale is chosen so that it never passes -127.
    source = call.constants.get(call.arg(0), call.arg(0))
    unreached = least == -127 and (source.constant or non_negative(call.graph, source))
    return (most < 127 or (least > -128 and not unreached)) and f"has the range {least} to {most}"


def _packed_width(weight: int) -> Check:
    """Two 4-bit weights share a byte, and a row has no room to spare."""

    def test(call: Call) -> str | bool:
        width, stored = call.shape(0)[-1], call.shape(weight)[1]
        return stored != (width + 1) // 2 and f"has {width} inputs, and weights for {2 * stored}"

    return _WIDTH(test)


def _group_scales(scales: int) -> Check:
    """Each group of inputs has a scale for each output. The group's size follows the scales."""

    def test(call: Call) -> str | bool:
        (groups, outputs, *_), size = call.shape(scales), call.arg(scales + 1)
        few = groups * size < call.shape(0)[-1] or outputs < call.shape(OUT)[-1]
        return few and f"has too few scales, {groups} by {outputs}, for groups of {size}"

    return _FORM(test)


@_FORM
def _per_row(call: Call) -> str | bool:
    block, limits = call.arg(2), call.values(4, 5)
    fits = math.prod(block) == block[-1] == call.shape(0)[-1] and limits == [-128, 127]
    return not fits and f"has blocks of {list(block)} and the range {limits}"


@_FORM
def _no_activation(call: Call) -> str | bool:
    return call.arg(-2) != "none" and f"has the activation {call.arg(-2)} fused"


@_FORM
def _no_broadcast(call: Call) -> str | bool:
    return len({call.numel(0), call.numel(1), call.numel(OUT)}) > 1 and "broadcasts"


@_FORM
def _embedding_width(call: Call) -> str | bool:
    width = call.shape(OUT)[-1]
    return width % 32 != 0 and f"has a width of {width}, not a multiple of 32"


def _only(name: str, position: int, value: object) -> Check:
    return _FORM(
        lambda call: (found := call.arg(position)) != value and f"has {name} {found}, not {value}"
    )


def _channels(weight: int, axis: int, position: int, like: int) -> Check:
    """The weight has just a tensor's channels, though the lowering pads them to fours."""

    def test(call: Call) -> str | bool:
        stored, channels = call.shape(weight)[axis], call.shape(like)[position]
        return stored != channels and f"has {channels} channels, and weights for {stored}"

    return _FORM(test)


def _one_for_each(axis: int, *positions: int) -> Check:
    """Scales and bias have just one value for each output channel."""

    def test(call: Call) -> str | bool:
        channels = call.shape(OUT)[axis]
        stored = {call.numel(at) for at in positions if call.arg(at) is not None} - {channels}
        return bool(stored) and f"has {channels} channels, and scales or a bias for {min(stored)}"

    return _FORM(test)


def _rows(call: Call) -> int:
    """Zero points are bytes, one for each row, and up to four may share a word."""
    return max(4, math.prod(call.shape(0)[:-1]))


def _weights(position: int) -> tuple[Check, Check]:
    return typed("int8 uint8", position), in_words("bytes of weights", lambda c: c.numel(position))


_ROWS = in_words("rows", _rows)
_INT8 = (typed("int8", 0, OUT), WHOLE_WORDS)
_WEIGHTED = (*_INT8, *_weights(3), _no_activation, read_as(float, 1, 6), read_as(int, 2, 7))
_CONV = (*_WEIGHTED, ranked(4, 4, 0), in_words("output columns", lambda c: c.shape(OUT)[-1]))
_DENSE = (_channels(3, 0, 1, OUT), _only("groups", -3, 1), scalars(-3, int))
_LINEAR = (_channels(3, 0, -1, OUT), _channels(3, 1, -1, 0))

TABLE: Table = {
    **each(
        "quantized_decomposed:quantize_per_tensor",
        *floats(0),
        typed("int8", OUT),
        WHOLE_WORDS,
        read_as(float, 1),
        read_as(int, 2),
        _range,
    ),
    **each(
        "quantized_decomposed:dequantize_per_tensor",
        typed("int8", 0),
        *floats(OUT),
        WHOLE_WORDS,
        read_as(float, 1),
        read_as(int, 2),
    ),
    **each(
        "torchao:choose_qparams_affine", *floats(0), typed("int8 float32", OUT), _per_row, _ROWS
    ),
    **each(
        "et_vk:q8ta_add", *_INT8, _no_broadcast, read_as(float, 2, 4, 6, 8), read_as(int, 3, 5, 7)
    ),
    **each("et_vk:q8ta_relu", *_INT8, read_as(float, 1, 3), read_as(int, 2, 4)),
    **each(
        "et_vk:q8ta_pixel_shuffle",
        *_INT8,
        scalars(5, int),
        read_as(float, 1, 3),
        read_as(int, 2, 4),
    ),
    **each("et_vk:q8ta_conv2d", *_CONV, *_DENSE),
    **each("et_vk:q8ta_conv2d_transposed", *_CONV, *_DENSE, _only("dilation", 13, (1, 1))),
    **each(
        "et_vk:q8ta_conv2d_pw",
        *_CONV,
        *_DENSE,
        _only("stride", 10, (1, 1)),
        _only("padding", 11, (0, 0)),
        _only("dilation", 12, (1, 1)),
        _channels(3, 1, 1, 0),
        _one_for_each(1, 5, 8),
    ),
    **each(
        "et_vk:q8ta_conv2d_dw",
        *_CONV,
        scalars(13, int),
        _channels(3, 2, 1, 0),
        _one_for_each(1, 5, 8),
    ),
    **each(
        "et_vk:q8ta_linear et_vk:q8ta_linear_gemv",
        *_WEIGHTED,
        *_LINEAR,
        in_words("output features", lambda call: call.shape(OUT)[-1]),
        _one_for_each(-1, 5, 8),
    ),
    **each(
        "et_vk:linear_q8ta_q8csw",
        typed("int8", 0, 3),
        typed("float32", OUT),
        in_words("bytes", lambda call: call.numel(0)),
        *_weights(3),
        *_LINEAR,
        _one_for_each(-1, 5, 6),
        read_as(float, 1),
        read_as(int, 2),
    ),
    **each(
        "et_vk:linear_qcs4w",
        *floats(0, 2, OUT),
        *_weights(1),
        _channels(1, 0, -1, OUT),
        _packed_width(1),
    ),
    **each(
        "et_vk:linear_q4gsw",
        *floats(0, 2, 4, OUT),
        *_weights(1),
        _channels(1, 0, -1, OUT),
        _packed_width(1),
        scalars(3, int),
        _group_scales(2),
    ),
    **each(
        "et_vk:linear_dq8ca_q4gsw",
        *floats(0, 1, 5, 7, OUT),
        typed("int8", 2),
        *_weights(3),
        _channels(3, 0, -1, OUT),
        _packed_width(3),
        scalars(6, int),
        _group_scales(5),
        _ROWS,
    ),
    **each(
        "et_vk:embedding_q4gsw",
        *floats(1, OUT),
        typed("int32", 3),
        scalars(2, int),
        _embedding_width,
        dispatched(64 * 32),
    ),
}
