"""Rules for matrix products, convolutions, normalisations and pools."""

import math

from pytest_edgeconform.profiles.webgpu.common import (
    MAX_WORKGROUPS,
    dispatched,
    floats,
    ranked,
    read_as,
    scalars,
    typed,
)
from pytest_edgeconform.profiles.webgpu.rule import OUT, Call, Table, changed, each, refused, wrong

#: The side of the square of outputs that one workgroup of a matrix product computes.
_TILE = 32

_BIAS = refused(
    "bias-shape",
    "does not broadcast the bias of a matrix product",
    "give the bias one value for each column, or add it in a separate op",
)


@_BIAS
def _addmm_bias(call: Call) -> str | bool:
    fits = call.shape(0) in (call.shape(OUT), call.shape(OUT)[1:])
    return not fits and f"adds {call.arg(0)} to {call.arg(OUT)}"


@_BIAS
def _linear_bias(call: Call) -> str | bool:
    fits = call.arg(2) is None or call.numel(2) == call.shape(OUT)[-1]
    return not fits and f"adds {call.arg(2)} to {call.arg(OUT)}"


def _row_tiles(call: Call) -> int:
    if call.node.op == "aten.linear.default":
        return math.ceil(math.prod(call.shape(OUT)[:-1]) / _TILE)
    *batch, rows, _ = call.shape(OUT)
    return math.prod(batch) * math.ceil(rows / _TILE)


_TILED = (
    dispatched(1, f"tiles of {_TILE} rows", _row_tiles),
    dispatched(_TILE, "columns", lambda call: call.shape(OUT)[-1]),
)


@refused(
    "conv1d",
    "has 1-D convolutions only with one group or one filter for each channel, "
    "and transposed ones only from 1.7",
    "write it as a 2-D convolution of height 1",
    "convolve_in_2d",
)
def _conv1d(call: Call) -> str | bool:
    if len(call.shape(0)) != 3:
        return False
    groups, channels, filters = call.arg(8), call.shape(0)[1], call.shape(OUT)[1]
    if call.arg(6):
        return not changed(call.edition, "transposed-conv1d") and "is 1-D and transposed"
    plain = groups == 1 or groups == channels == filters
    return not plain and f"is 1-D with {groups} groups from {channels} to {filters} channels"


@refused(
    "output-padding",
    "needs the output padding of a transposed convolution to be less than its stride",
    "use less padding in the convolution, and slice its result",
)
def _output_padding(call: Call) -> str | bool:
    pads, strides = call.arg(7), call.arg(3)
    pairs = zip(_pair(pads), _pair(strides), strict=True)
    over = call.arg(6) and any(pad >= stride for pad, stride in pairs)
    return over and f"has output padding {list(pads)} and stride {list(strides)}"


def _pair(sizes: tuple[int, ...]) -> tuple[int, int]:
    return sizes[0], sizes[-1]


def _gemm_pixels(call: Call) -> int:
    """A 2-D convolution with one group runs as a matrix product with a column for each pixel."""
    gemm = len(call.shape(0)) == 4 and call.arg(8) == 1 and not call.arg(6)
    if not gemm or (changed(call.edition, "tiled-conv2d") and _fits_shared_memory(call)):
        return 0
    return call.numel(OUT) // call.shape(OUT)[1]


def _fits_shared_memory(call: Call) -> bool:
    """Whether the shader that keeps a tile of the input in 16 KiB takes this convolution."""
    batch, filters, height, _ = call.shape(OUT)
    kernel = call.shape(1)[2:]
    lanes = next(lanes for lanes in (8, 4, 2, 1) if filters > 2 * lanes or lanes == 1)
    tile = (32 // lanes, 16)
    sides = zip(tile, kernel, _pair(call.arg(3)), _pair(call.arg(5)), strict=True)
    read = math.prod((n - 1) * stride + (k - 1) * gap + 1 for n, k, stride, gap in sides)
    taps = math.prod(kernel)
    rows = batch * math.ceil(height / tile[0])
    columns = math.ceil(call.shape(OUT)[3] / tile[1]) * math.ceil(filters / (4 * lanes))
    return taps > 1 and read + 4 * lanes * taps <= 4096 and max(rows, columns) <= MAX_WORKGROUPS


@refused(
    "fused-clamp",
    "takes a fused activation only on a 2-D, untransposed convolution with sizes given in pairs",
    "keep the lowering from fusing them: write relu(y) as y.clamp(min=0)",
    "unfuse_relu",
)
def _fused_clamp(call: Call) -> str | bool:
    if len(call.shape(0)) != 4:
        return f"fuses an activation with a {len(call.shape(0)) - 2}-D convolution"
    if call.arg(6):
        return "fuses an activation with a transposed convolution"
    single = any(len(sizes) != 2 for sizes in call.values(3, 4, 5))
    return single and "has one number for its stride, padding or dilation"


@refused(
    "layer-norm-width",
    "normalises rows in fours",
    "pad the last dimension to a multiple of 4, or write the norm out",
    "pad_layer_norm",
)
def _norm_width(call: Call) -> str | bool:
    width = call.shape(0)[-1]
    return width % 4 != 0 and f"has a last dimension of {width}"


@wrong(
    "layer-norm-dims",
    "normalises the last dimension only",
    "flatten those dimensions into one",
    "flatten_layer_norm",
)
def _norm_dims(call: Call) -> str | bool:
    return math.prod(call.arg(1)[:-1]) != 1 and f"normalises over {len(call.arg(1))} dimensions"


def _lone(call: Call, given: int, missing: int, neutral: float) -> bool:
    """Whether one of weight and bias stands alone, and dropping it would change the result."""
    if call.arg(given) is None or call.arg(missing) is not None:
        return False
    values = call.constant(given)
    return values is None or bool((values != neutral).any())


@wrong("layer-norm-bias", "then ignores the weight", "give it a zero bias", "add_zero_bias")
def _norm_bias(call: Call) -> str | bool:
    return _lone(call, 2, 3, 1) and "has a weight and no bias"


@wrong("layer-norm-weight", "then ignores the bias", "give it a weight of ones", "add_zero_bias")
def _norm_weight(call: Call) -> str | bool:
    return _lone(call, 3, 2, 0) and "has a bias and no weight"


@refused(
    "group-norm-affine", "needs both", "give it a weight of ones and a zero bias", "write_out_norms"
)
def _group_affine(call: Call) -> str | bool:
    return len(call.values(1, 2)) < 2 and "lacks a weight or a bias"


@wrong(
    "rms-norm-weight",
    "reads the weight as one value for each element of a row",
    "multiply by a vector of ones first, which the lowering then fuses in its place",
    "unit_rms_weight",
)
def _rms_weight(call: Call) -> str | bool:
    row = call.shape(0)[-1:]
    fits = call.shape(1)[-1:] == row and (call.numel(1),) == row
    return not fits and f"scales {call.arg(0)} by {call.arg(1)}"


@refused(
    "pool-window",
    "needs the window to fit in the padded input, even with ceil_mode",
    "use a smaller window",
)
def _pool_window(call: Call) -> str | bool:
    sides = zip(call.shape(0)[2:], *map(_pair, call.values(1, 3, 4)), strict=True)
    over = any(size + 2 * pad <= gap * (window - 1) for size, window, pad, gap in sides)
    return over and f"has a window of {list(call.arg(1))} on {call.arg(0)}"


_IMAGE = ranked(4, 4, 0)

TABLE: Table = {
    **each("mm bmm", *floats(0, 1, OUT), *_TILED),
    **each(
        "linear",
        *floats(0, 1, 2, OUT),
        ranked(2, 2, 0).before("batched-linear"),
        ranked(1, 16, 0),
        ranked(2, 2, 1),
        _linear_bias,
        *_TILED,
    ),
    **each("addmm", *floats(0, 1, 2, OUT), _addmm_bias, *_TILED),
    **each(
        "convolution",
        *floats(0, 1, 2, OUT),
        ranked(3, 4, 0),
        scalars(8, int),
        _conv1d,
        _output_padding,
        dispatched(_TILE, "output pixels", _gemm_pixels),
    ),
    **each("et_vk:conv_with_clamp", typed("float32", 0, 1, 2, OUT), _fused_clamp, scalars(8, int)),
    **each(
        "native_layer_norm", *floats(0, 2, 3), _norm_width, _norm_dims, _norm_bias, _norm_weight
    ),
    **each("native_group_norm", *floats(0, 1, 2), _IMAGE, _group_affine, scalars(6, int)),
    **each(
        "_native_batch_norm_legit_no_training", *floats(0, 1, 2, 3, 4), _IMAGE, read_as(float, 6)
    ),
    **each(
        "et_vk:rms_norm",
        *floats(0, 1, OUT),
        dispatched(1, "rows", lambda call: math.prod(call.shape(0)[:-1])),
        _rms_weight,
    ),
    **each("avg_pool2d", *floats(0, OUT), _IMAGE, read_as(int, 6)),
    **each(
        "max_pool2d_with_indices", *floats(0), typed("float32 int32", OUT), _IMAGE, _pool_window
    ),
}
