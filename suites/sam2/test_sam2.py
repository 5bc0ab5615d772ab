"""The standard tests on SAM 2, and those of its prompt encoding."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from safetensors import safe_open

from pytest_edgeconform import Build, Case, ConformanceSuite
from pytest_edgeconform.checks.compare import Outputs, compare
from pytest_edgeconform.checks.findings import Measurement, Result
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.fuzz import Prompt, padding_result, prompts
from pytest_edgeconform.recipes.checks import shipped
from pytest_edgeconform.recipes.tensors import to_outputs, to_tensors
from pytest_edgeconform.releases import staging

from . import client, extras, model
from .recipe import recipe

Require = Callable[[Result], None]


def _when_reporting(variant: Any, options: Any) -> list[Case]:
    return [Case(variant, "decoder")] if options.out or options.report else []


def _when_given_tables(variant: Any, options: Any) -> list[Case]:
    return [Case(variant)] if variant.params["earlier_tables"] else []


class TestSam2(ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parents[2] / "snapshots"

    def write_references(self, build: Build, folder: Path) -> None:
        extras.write_references(build, folder / "reference")

    @pytest.mark.edge(program="decoder")
    def test_padding(
        self, edge_case: Case, edge_build: Build, edge_runner: Any, edge_require: Require
    ) -> None:
        """Any prompt that fits, encoded by the client and padded, decodes as it does upstream."""
        variant, upstream = edge_build.variant, edge_build.upstream
        decoder, length = variant.program("decoder"), variant.params["prompt_tokens"]
        size = variant.params["size"]
        inputs = upstream.inputs("decoder", next(iter(variant.samples(decoder))))
        with torch.no_grad():
            decode = model.upstream_decoder(upstream.model(), to_tensors(decoder, inputs), size)

        def padded(prompt: Prompt) -> Any:
            sparse = client.encode(prompt, upstream.tables(), size, length)
            return edge_runner(**inputs | {"sparse": sparse})

        def unpadded(prompt: Prompt) -> Outputs:
            with torch.no_grad():
                return to_outputs(decoder, decode(prompt))

        fitting = prompts(max_points=length - 1)
        # A browser's software GPU takes seconds for each prompt.
        count = 10 if variant.backend.name.endswith("-web") else 100
        sides = fitting, padded, unpadded
        edge_require(
            padding_result(edge_build, "decoder", edge_case.precision, *sides, examples=count)
        )

    @pytest.mark.edge(program="decoder")
    def test_fp16_pads(
        self, edge_case: Case, edge_build: Build, edge_runner: Any, edge_require: Require
    ) -> None:
        """Pads that have been through fp16 are still hidden."""
        samples = edge_build.variant.samples(edge_build.variant.program("decoder"))
        length, name = min((len(client.tokens(q.prompt)), name) for name, q in samples.items())
        inputs = dict(edge_build.upstream.inputs("decoder", name))
        inputs["sparse"] = inputs["sparse"].astype(np.float16).astype(np.float32)
        unpadded = inputs | {"sparse": inputs["sparse"][:, :, :length]}
        untouched = model.Decoder(edge_build.upstream.model())
        expected = edge_build.modules.run("decoder", untouched, unpadded)
        result = shipped.on_file(edge_build, "fp16_pads", "decoder", edge_case.precision)
        limits = edge_build.runs.judge("decoder", edge_case.precision).limits
        limits.hold(result, edge_runner(**inputs), expected, "upstream")
        edge_require(result)

    def test_tables(
        self, edge_build: Build, edge_snapshot: Path, edge_require: Require, tmp_path: Path
    ) -> None:
        """The files as they are written, against the checkpoint read without the model."""
        staging.write_tables(edge_build, tmp_path)
        expected = _tables_from(edge_snapshot, edge_build.variant.params["size"] // 16)
        edge_require(_compare_tables(edge_build, "tables", tmp_path, expected, "the weights"))

    @pytest.mark.edge(cases=_when_given_tables)
    def test_earlier_tables(self, edge_build: Build, edge_require: Require) -> None:
        folder, ours = (
            Path(edge_build.variant.params["earlier_tables"]),
            edge_build.upstream.tables(),
        )
        edge_require(_compare_tables(edge_build, "earlier_tables", folder, ours, "ours"))

    @pytest.mark.edge(cases=_when_reporting)
    def test_native_size(self, edge_build: Build, edge_require: Require) -> None:
        """Reported and not gated: a smaller image changes the masks by any amount."""
        result = edge_build.result("native_size", "decoder")
        result.details = dict(extras.against_native_size(edge_build))
        result.measurements += [
            Measurement(name, metric, value, higher_is_better=True, against="upstream at 1024")
            for name, figures in result.details.items()
            for metric, value in figures.items()
            if metric in ("iou_same_index", "iou_closest", "iou_picked")
        ]
        edge_require(result)


def _tables_from(snapshot: Path, side: int) -> Outputs:
    with safe_open(snapshot / "model.safetensors", "np") as weights:
        gaussian = weights.get_tensor("shared_image_embedding.positional_embedding")
        points, pad, no_mask = (
            weights.get_tensor(f"prompt_encoder.{name}_embed.weight")
            for name in ("point", "not_a_point", "no_mask")
        )
    centres = (np.arange(side) + 0.5) / side * 2 - 1
    angles = 2 * np.pi * np.stack(np.meshgrid(centres, centres), -1) @ gaussian
    found = {
        "gaussian": gaussian,
        **dict(zip(("point_embed_bg", "point_embed_fg", "box_tl", "box_br"), points, strict=True)),
        "not_a_point": pad[0],
        "img_pos": np.concatenate([np.sin(angles), np.cos(angles)], -1).transpose(2, 0, 1),
        "dense": no_mask.repeat(side * side),
    }
    return {f"prompt_{name}.bin": table.astype(np.float32) for name, table in found.items()}


def _compare_tables(
    build: Build, check: str, folder: Path, expected: Outputs, against: str
) -> Result:
    if absent := [name for name in expected if not (folder / name).is_file()]:
        raise UsageError(f"{folder} lacks the tables {', '.join(absent)}")
    stored = {name: np.fromfile(folder / name, "<f4") for name in expected}
    flat = {name: table.ravel() for name, table in expected.items()}
    found = compare(stored, flat, precision="exact", against=against)
    return replace(build.result(check), findings=found.findings, measurements=found.measurements)
