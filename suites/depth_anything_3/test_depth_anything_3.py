"""The standard tests on Depth Anything 3."""

from pathlib import Path

from pytest_edgeconform import ConformanceSuite

from .recipe import recipe


class TestDepthAnything3(ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parents[2] / "snapshots"
