import io

import numpy as np
import pytest
from PIL import Image

from pytest_edgeconform.report.pictures import depth_pictures, mask_pictures

PHOTO = Image.new("RGB", (576, 288), (120, 120, 120))
RAMP = np.tile(np.linspace(1, 5, 1000, dtype=np.float32), (1, 500, 1))


def pixels(picture):
    return np.asarray(Image.open(io.BytesIO(picture.png)).convert("RGB")).astype(int)


def test_equal_depths_look_equal_and_their_difference_is_dark():
    photo, reference, obtained, difference = depth_pictures(RAMP, RAMP, PHOTO)
    assert pixels(photo).shape == pixels(reference).shape == (144, 288, 3)
    assert reference.png == obtained.png
    assert pixels(reference)[0, 0].sum() < pixels(reference)[0, -1].sum()
    assert pixels(difference).max() < 32


def test_a_scaled_depth_is_not_normalised_back():
    reference, obtained, _ = depth_pictures(2 * RAMP, RAMP)
    assert reference.png != obtained.png


def test_one_wrong_pixel_survives_the_shrinking_and_sets_the_scale():
    wrong = RAMP.copy()
    wrong[0, 251, 751] += 0.5
    difference = depth_pictures(wrong, RAMP)[-1]
    assert difference.caption == "difference, 0 (dark) to 0.5: 0.1 of the reference's peak"
    bright = np.argwhere(pixels(difference)[..., 0] > 200)
    assert bright.mean(0) == pytest.approx((72, 216), abs=2)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_magenta(bad):
    _, obtained, difference = depth_pictures(np.full_like(RAMP, bad), RAMP)
    assert "NaN or Inf" in obtained.caption
    assert (pixels(obtained) == (255, 0, 255)).all()
    assert (pixels(difference) == (255, 0, 255)).all()


def test_a_trailing_channel_makes_no_difference():
    assert depth_pictures(RAMP[..., None], RAMP[..., None]) == depth_pictures(RAMP, RAMP)


def test_shapes_that_differ_give_no_difference():
    assert len(depth_pictures(RAMP[:, :9], RAMP)) == 2
    assert len(mask_pictures(PHOTO, RAMP[:, :9], RAMP)) == 2


def columns(start, stop):
    logits = np.full((1, 1, 16, 16), -5.0)
    logits[..., start:stop] = 5
    return logits


def test_masks_are_drawn_with_what_is_extra_and_what_is_missing():
    reference, obtained, difference = mask_pictures(PHOTO, columns(4, 12), columns(0, 8))
    assert difference.caption == "difference: 64 pixels extra (red), 64 missing (blue)"

    def blueness(picture):
        quarters = pixels(picture)[72, [36, 108, 180, 252]]
        return list(np.sign(np.round((quarters[:, 2] - quarters[:, 0]) / 40)))

    assert blueness(reference) == [1, 1, 0, 0]
    assert blueness(obtained) == [0, 1, 1, 0]
    assert blueness(difference) == [1, 0, -1, 0]


def test_the_prompt_is_drawn_in_the_photos_coordinates():
    points, box = [(100, 50, True), (500.5, 200, False)], (400, 280, 200, 100)
    for picture in mask_pictures(PHOTO, columns(0, 0), columns(0, 0), points, box):
        seen = pixels(picture)
        assert seen[25, 50] == pytest.approx((0, 200, 70), abs=8)
        assert seen[100, 250] == pytest.approx((235, 30, 30), abs=8)
        assert seen[100, 100] == pytest.approx((0, 200, 70), abs=8)
