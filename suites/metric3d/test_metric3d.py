"""The standard tests on Metric3D."""

from pathlib import Path

from pytest_edgeconform import ConformanceSuite

from .recipe import recipe


class TestMetric3D(ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parents[2] / "snapshots"
