"""Pictures for the HTML report: reference, obtained and difference, as small PNGs."""

import io
import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from pytest_edgeconform.checks.findings import Picture
from pytest_edgeconform.checks.metrics import peak, ratio
from pytest_edgeconform.report.text import number

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

Size = tuple[int, int]
Colour = tuple[int, int, int]

#: The longer side of a picture, in pixels.
_SIDE = 288
_DEPTH = [(38, 22, 84), (44, 96, 152), (36, 162, 140), (150, 210, 84), (252, 238, 120)]
_HEAT = [(8, 8, 16), (110, 24, 70), (222, 84, 44), (255, 232, 160)]
_NOT_FINITE = (255, 0, 255)
_MASKS = [(0, 170, 255), (255, 196, 0), (190, 110, 255), (0, 224, 190)]
_EXTRA, _MISSING = (255, 48, 48), (48, 140, 255)
_POSITIVE, _NEGATIVE = (0, 200, 70), (235, 30, 30)


def depth_pictures(
    obtained: Array, expected: Array, photo: Image.Image | None = None
) -> list[Picture]:
    """Two depth maps on the reference's colour scale, and their difference on its own.

    Of a batch, the first map is shown. NaN and Inf are magenta.
    """
    ours, theirs = _planes(obtained)[0], _planes(expected)[0]
    size = _fitted(photo.size if photo else (theirs.shape[1], theirs.shape[0]))
    finite = theirs[np.isfinite(theirs)]
    low, high = map(float, np.percentile(finite, [1, 99])) if finite.size else (0.0, 0.0)
    pictures = [_picture("photo", photo.convert("RGB").resize(size))] if photo else []
    for caption, plane in (
        (f"reference, {number(low)} (dark) to {number(high)}", theirs),
        ("obtained, on the same scale", ours),
    ):
        pictures.append(_coloured(caption, plane, low, high, _DEPTH, size))
    if ours.shape == theirs.shape:
        with np.errstate(invalid="ignore"):
            difference = np.abs(ours - theirs)
        top = peak(difference[np.isfinite(difference)])
        share = number(ratio(top, peak(finite)), 2)
        caption = f"difference, 0 (dark) to {number(top, 2)}: {share} of the reference's peak"
        pictures.append(_coloured(caption, _pooled(difference, size), 0, top, _HEAT, size))
    return pictures


def depth_output_pictures(
    sample: object, obtained: Mapping[str, Array], expected: Mapping[str, Array]
) -> list[Picture]:
    """For ``Program.pictures``, where every output is a depth map."""
    return [one for name in expected for one in depth_pictures(obtained[name], expected[name])]


def mask_pictures(
    photo: Image.Image,
    obtained_logits: Array,
    expected_logits: Array,
    points: Sequence[tuple[float, float, bool]] = (),
    box: Sequence[float] | None = None,
) -> list[Picture]:
    """Masks with their prompt over the photo, each mask in its own colour, and where they differ.

    The logits span the whole photo and are cut at 0. ``points`` are ``(x, y, positive)`` and
    ``box`` is ``(x0, y0, x1, y1)``, in the photo's pixels.
    """
    ours, theirs = _planes(obtained_logits), _planes(expected_logits)
    small = photo.convert("RGB").resize(_fitted(photo.size))
    views = {"reference": _masked(small, theirs), "obtained": _masked(small, ours)}
    if ours.shape == theirs.shape:
        view = small.convert("L").point(lambda grey: grey // 16 * 8).convert("RGB")
        extra, missing = (ours > 0) & ~(theirs > 0), (theirs > 0) & ~(ours > 0)
        for colour, wrong in ((_EXTRA, extra), (_MISSING, missing)):
            marks = Image.fromarray(_pooled(wrong.max(0), small.size))
            view.paste(colour, mask=marks.resize(small.size, Image.Resampling.NEAREST))
        caption = (
            f"difference: {extra.sum():,} pixels extra (red), {missing.sum():,} missing (blue)"
        )
        views[caption] = view
    for view in views.values():
        _draw_prompt(view, small.width / photo.width, points, box)
    return [_picture(caption, view) for caption, view in views.items()]


def _planes(array: Array) -> Array:
    """As ``[count, height, width]``. A last dimension of 1 is taken for a channel."""
    planes = np.atleast_2d(np.asarray(array, np.float64))
    planes = planes[..., 0] if planes.ndim > 2 and planes.shape[-1] == 1 else planes
    return planes.reshape(-1, *planes.shape[-2:])


def _fitted(size: Size) -> Size:
    width, height = (max(1, round(side * _SIDE / max(size))) for side in size)
    return width, height


def _pooled(plane: Array, size: Size) -> Array:
    """No larger than ``size``, by the largest of each block, so that one bad pixel still shows."""
    for axis, room in enumerate(reversed(size)):
        starts = np.arange(0, plane.shape[axis], math.ceil(plane.shape[axis] / room))
        plane = np.maximum.reduceat(plane, starts, axis)
    return plane


def _coloured(
    caption: str, plane: Array, low: float, high: float, stops: Sequence[Colour], size: Size
) -> Picture:
    steps = 48
    finite = np.isfinite(plane)
    shares = np.clip((np.where(finite, plane, low) - low) / (high - low or 1), 0, 1)
    indices = np.where(finite, np.rint(shares * (steps - 1)), steps).astype(np.uint8)
    ramp = [
        np.interp(np.linspace(0, 1, steps), np.linspace(0, 1, len(stops)), channel)
        for channel in zip(*stops, strict=True)
    ]
    image = Image.fromarray(indices).resize(size, Image.Resampling.NEAREST)
    image.putpalette(np.vstack([np.transpose(ramp), _NOT_FINITE]).astype(np.uint8).tobytes())
    return _picture(caption + ("" if finite.all() else "; NaN or Inf in magenta"), image)


def _masked(photo: Image.Image, logits: Array) -> Image.Image:
    """Over a muted photo, and the largest mask first, so that it hides none inside it."""
    view = ImageEnhance.Color(photo).enhance(0.3)
    for plane, colour in sorted(zip(logits, cycle(_MASKS)), key=lambda p: -(p[0] > 0).sum()):
        bounded = np.clip(np.nan_to_num(plane), -1e4, 1e4).astype(np.float32)
        scaled = Image.fromarray(bounded).resize(photo.size, Image.Resampling.BILINEAR)
        inside = np.asarray(scaled) > 0
        eroded = Image.fromarray(inside.astype(np.uint8)).filter(ImageFilter.MinFilter(3))
        opacity = inside * np.where(np.asarray(eroded), 100, 255)
        view.paste(colour, mask=Image.fromarray(opacity.astype(np.uint8)))
    return view


def _draw_prompt(
    view: Image.Image,
    scale: float,
    points: Sequence[tuple[float, float, bool]],
    box: Sequence[float] | None,
) -> None:
    draw = ImageDraw.Draw(view)
    if box is not None:
        (left, right), (top, bottom) = (sorted(scale * v for v in box[i::2]) for i in (0, 1))
        draw.rectangle((left, top, right, bottom), outline=_POSITIVE, width=2)
    for x, y, positive in points:
        dot = (scale * x - 6, scale * y - 6, scale * x + 6, scale * y + 6)
        draw.ellipse(dot, _POSITIVE if positive else _NEGATIVE, outline="white", width=2)


def _picture(caption: str, image: Image.Image) -> Picture:
    """With a palette, a photo takes a third of the bytes."""
    if image.mode == "RGB":
        image = image.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1)
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return Picture(caption, buffer.getvalue())
