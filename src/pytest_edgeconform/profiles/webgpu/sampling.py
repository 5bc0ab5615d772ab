"""Rules for ops that resize or sample an image."""

import math
from array import array
from collections.abc import Iterator

from pytest_edgeconform.profiles.webgpu.common import floats, ranked, read_as, scalars, typed
from pytest_edgeconform.profiles.webgpu.rule import OUT, Call, Table, each, refused, wrong

#: Bounds the work on a file whose sizes are absurd.
_LONGEST_SIDE = 1 << 16
#: Up to this output height plus width, PyTorch's nearest resize ignores the factor of a side
#: that keeps or doubles its size.
_SMALL_IMAGE = 128

_SCALE = wrong(
    "resize-scale",
    "takes the ratio from the shapes, and so samples other places than PyTorch",
    "resize with matrix products, or to a size",
    "resize_by_matmul",
)


def _sides(call: Call, scales: int) -> Iterator[tuple[int, int, float | None]]:
    """For height and width: the size before, the size after, and the scale factor if given."""
    factors = call.arg(scales) or (None, None)
    return zip(call.shape(0)[2:], call.shape(OUT)[2:], factors, strict=True)


def _scaled(call: Call, scales: int) -> str:
    return f"scales {list(call.shape(0)[2:])} by {list(call.arg(scales))}, which is not whole"


@_SCALE
def _bilinear(call: Call) -> str | bool:
    # PyTorch ignores the factor with align_corners, and where the size does not change.
    uneven = not call.arg(2) and any(
        factor
        and before not in (1, after)
        and not math.isclose(before * factor, after, rel_tol=1e-7)
        for before, after, factor in _sides(call, 3)
    )
    return uneven and _scaled(call, 3)


def _other_pixels(before: int, after: int, factor: float | None) -> bool:
    """Whether PyTorch, which rounds in float32, picks other pixels than exact division does."""
    (step,) = array("f", [1 / factor if factor else before / after])
    places = array("f", (step * index for index in range(min(after, _LONGEST_SIDE))))
    return any(
        min(int(place), before - 1) != index * before // after for index, place in enumerate(places)
    )


@_SCALE
def _nearest_scale(call: Call) -> str | bool:
    small = sum(call.shape(OUT)[2:]) <= _SMALL_IMAGE
    differ = call.arg(2) and any(
        _other_pixels(before, after, factor)
        for before, after, factor in _sides(call, 2)
        if not (small and after in (before, 2 * before))
    )
    return bool(differ) and _scaled(call, 2)


@wrong(
    "nearest-rounding",
    "divides exactly, and so picks the next pixel in places where PyTorch rounds down",
    "resize with matrix products, or to another size",
    "resize_by_matmul",
)
def _nearest_size(call: Call) -> str | bool:
    differ = not call.arg(2) and any(_other_pixels(*side) for side in _sides(call, 2))
    return differ and f"resizes {list(call.shape(0)[2:])} to {list(call.shape(OUT)[2:])}"


@refused(
    "grid-sample-mode",
    "samples only with mode='bilinear', padding_mode='border' and align_corners=True",
    "rescale the grid for align_corners=True, and pad the image to get other borders",
)
def _grid_mode(call: Call) -> str | bool:
    mode, padding, aligned = call.values(2, 3, 4)
    other = (mode, padding, aligned) != (0, 1, True)
    return other and f"has mode {mode}, padding mode {padding} and align_corners={aligned}"


_IMAGE = (*floats(0, OUT), ranked(4, 4, 0))

TABLE: Table = {
    **each("upsample_bilinear2d.vec", *_IMAGE, _bilinear),
    **each("upsample_nearest2d.vec", *_IMAGE, _nearest_scale, _nearest_size),
    **each("grid_sampler_2d", *_IMAGE, typed("float32", 1), _grid_mode, scalars(3, int)),
    **each("et_vk:grid_priors", typed("float32", OUT), read_as(int, 1), read_as(float, 2)),
}
