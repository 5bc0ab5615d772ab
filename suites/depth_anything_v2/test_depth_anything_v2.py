"""The standard tests on Depth Anything V2, its mean SQNR and its pictures."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import pytest

from pytest_edgeconform import Build, Case, ConformanceSuite
from pytest_edgeconform.checks.findings import Measurement, Result
from pytest_edgeconform.checks.metrics import METRICS
from pytest_edgeconform.recipes.checks import shipped
from pytest_edgeconform.recipes.depth import depth_image

from .recipe import recipe
from .samples import source_image

OUTPUT = "predicted_depth"


def _when_quantized(variant: Any, options: Any) -> list[Case]:
    quantized = variant.quantized(variant.program("depth"))
    return [Case(variant, "depth", precision=variant.precisions[0])] if quantized else []


def _when_saving_pictures(variant: Any, options: Any) -> list[Case]:
    return [Case(variant, "depth")] if variant.params["pictures"] else []


class TestDepthAnythingV2(ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parents[2] / "snapshots"

    def write_references(self, build: Build, folder: Path) -> None:
        super().write_references(build, folder)
        _save_pictures(build, folder / "pictures")

    @pytest.mark.edge(cases=_when_quantized)
    def test_mean_sqnr(
        self, edge_case: Case, edge_build: Build, edge_require: Callable[[Result], None]
    ) -> None:
        """Reported only: each sample is held to the floor, which is the stricter test."""
        result = shipped.on_file(edge_build, "mean_sqnr", "depth", edge_case.precision)
        mean = fmean(METRICS["sqnr"](*maps) for maps in _maps(edge_build).values())
        result.measurements.append(
            Measurement(OUTPUT, "mean_sqnr", mean, higher_is_better=True, against="upstream")
        )
        edge_require(result)

    @pytest.mark.edge(cases=_when_saving_pictures)
    def test_pictures(self, edge_build: Build) -> None:
        variant = edge_build.variant
        _save_pictures(edge_build, variant.params["pictures"] / variant.backend.name)


def _maps(build: Build) -> dict[str, tuple[Any, Any]]:
    """For each sample, the file's depth and upstream's."""
    variant = build.variant
    return {
        sample: (
            build.runs.shipped("depth", sample, variant.precisions[0])[OUTPUT],
            build.upstream.expected("depth", sample)[OUTPUT],
        )
        for sample in variant.samples(variant.program("depth"))
    }


def _save_pictures(build: Build, folder: Path) -> None:
    for sample, (obtained, expected) in _maps(build).items():
        (place := folder / sample).mkdir(parents=True, exist_ok=True)
        inputs = build.upstream.inputs("depth", sample)
        source_image(inputs["pixel_values"]).save(place / "source.png")
        depth_image(expected).save(place / "golden_depth.png")
        depth_image(obtained).save(place / "prediction_depth.png")
