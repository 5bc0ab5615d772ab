"""Depth metrics as the suites report them, live stand-ins, and pictures."""

import numpy as np
import pytest
import torch

from pytest_edgeconform.checks.compare import compare
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.recipes import depth
from pytest_edgeconform.report.pictures import depth_output_pictures

DEPTH = np.linspace(1, 5, 64, dtype=np.float32).reshape(1, 8, 8)


def reported(obtained, expected=DEPTH):
    found = compare({"d": obtained}, {"d": expected}, tolerances=depth.DEPTH_METRICS)
    return {one.metric: one.value for one in found.measurements}, found.findings


def test_a_scaled_map_is_perfect_only_once_aligned_and_still_fails():
    values, findings = reported(DEPTH * 1.5)
    assert values.pop("part_error") >= 0.49
    expected = {"error": 0.5, "correlation": 1, "mean_rel": 0.5, "abs_rel": 0.5, "delta1": 0}
    assert values == pytest.approx(expected | {"abs_rel_aligned": 0, "delta1_aligned": 1}, abs=1e-6)
    assert findings


def test_pixels_with_no_depth_are_left_out_of_the_relative_metrics():
    sky = np.where(DEPTH < 2, 0, DEPTH)
    values, _ = reported(np.where(DEPTH < 2, 9, DEPTH), sky)
    assert (values["abs_rel"], values["delta1"], values["delta1_aligned"]) == (0, 1, 1)
    assert values["mean_rel"] > 0.5


def test_a_map_that_is_mostly_one_value_is_not_alive():
    ramp = torch.tensor(DEPTH)
    assert depth.alive(ramp) is ramp
    with pytest.raises(EdgeError, match="is 0 in 75% of its pixels"):
        depth.alive((ramp - 4).relu())


def test_our_map_is_drawn_on_the_references_scale_and_survives_nan():
    assert depth.depth_image(DEPTH).getextrema() == (0, 255)
    assert depth.depth_image(np.minimum(DEPTH, 2), DEPTH).getextrema() == (0, 64)
    assert len(depth_output_pictures(None, {"d": DEPTH * np.nan}, {"d": DEPTH})) == 3
