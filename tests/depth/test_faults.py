"""Faults that real recipes have had, each of which must fail its check."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pytest_edgeconform import Rewrite, Tolerance
from pytest_edgeconform.checks.compare import compare
from pytest_edgeconform.recipes.checks import claims, files, shipped
from pytest_edgeconform.rewrites import RewriteError, fold_layer_scale
from suites.depth_anything_3 import rewrites
from suites.depth_anything_3.recipe import chosen_rewrites
from suites.depth_anything_3.recipe import recipe as da3
from suites.depth_anything_v2.model import skip_attention_mask
from suites.metric3d.recipe import recipe as metric3d
from tests.depth import small


@pytest.fixture(scope="module")
def unfolded():
    rest = [r for r in chosen_rewrites("matmul", "separable") if r is not fold_layer_scale]
    with small.build(replace(small.DA3, rewrites=rest), size=56) as build:
        yield build


@pytest.fixture(scope="module")
def eager_da3():
    with small.build(da3, size="84x112") as build:
        yield build


def test_without_the_layer_scale_fold_the_rules_name_the_op_and_the_cure(unfolded):
    assert claims.eager(unfolded, "depth", "coffee").passed
    text = unfolded.runs.artifact("depth").check_rules(static=True).describe()
    assert "would compute wrong numbers" in text
    assert "MUL" in text
    assert "backbone.pretrained.blocks.0.ls" in text
    assert "fold_layer_scale" in text


@pytest.mark.gpu
def test_without_the_fold_the_accelerator_takes_every_op_and_is_wrong(unfolded):
    assert shipped.load(unfolded, "depth", "fp32").passed
    result = shipped.shipped(unfolded, "depth", "coffee", "fp32")
    assert not result.passed
    assert "MUL" in result.describe()
    assert "fold_layer_scale" in result.describe()


def test_a_position_embedding_frozen_without_its_offset_is_not_exact(eager_da3):
    exact = rewrites.freeze_position_embedding

    def without_offset(net):
        net.backbone.pretrained.interpolate_offset = 0
        return exact.change(net)

    assert claims.rewrite_alone(eager_da3, "depth", exact, "coffee").passed
    usual = Rewrite("freeze_by_size", exact.reason, without_offset)
    text = claims.rewrite_alone(eager_da3, "depth", usual, "coffee").describe()
    assert "expected at most 2e-05" in text


@pytest.mark.parametrize("lossy", [rewrites.drop_uv_embedding, rewrites.drop_align_corners])
def test_a_lossy_rewrite_is_held_to_its_budget(eager_da3, lossy):
    within = claims.rewrite_alone(eager_da3, "depth", lossy, "coffee")
    assert within.passed, within.describe()
    assert {"correlation", "mean_rel"} <= {one.metric for one in within.measurements}
    tight = replace(lossy, budget=[Tolerance("mean_rel", 1e-3)])
    over = claims.rewrite_alone(eager_da3, "depth", tight, "coffee")
    assert "mean_rel against upstream is" in over.describe()


def test_the_two_lossy_rewrites_can_be_chosen_together():
    with small.build(da3, size="84x112", resize="unaligned", uv_embedding="drop") as build:
        result = claims.eager(build, "depth", "coffee")
    assert result.passed, result.describe()
    assert result.measurements[0].value > 0.01


def test_sdpa_splits_depth_anything_v2():
    with small.build(small.V2, size=28, attn="sdpa") as build:
        text = build.runs.artifact("depth").check_coverage().describe()
    assert "delegates, expected at most 1" in text
    assert "backbone.encoder.layer.0.attention" in text


@pytest.mark.parametrize(("opset", "faults"), [(11, []), (18, ["its opset is 18, expected 11"])])
def test_the_opset_is_part_of_metric3ds_contract(opset, faults):
    with small.build(metric3d, size=56, settings={"opset": opset}) as build:
        assert files.contract(build, "metric3d_vit_small").passed
        findings = build.runs.artifact("metric3d_vit_small").check_coverage().findings
    assert [finding.message for finding in findings] == faults


def test_a_nearly_flat_quantized_map_fails_whatever_its_sqnr():
    with small.build(small.V2) as build:
        floors = build.variant.program("depth").tolerances
    depth = np.linspace(4, 6, 64, dtype=np.float32)
    flat = 5 + np.resize(np.float32([0.01, -0.01]), 64)
    found = compare({"d": flat}, {"d": depth}, precision="quantized", tolerances=floors)
    assert {one.metric for one in found.measurements if not one.passed} == {"correlation"}


def test_a_mask_that_hides_tokens_is_not_skipped():
    with small.build(small.V2, size=28) as build:
        net = build.modules.with_only([skip_attention_mask])
    with pytest.raises(RewriteError, match="hides some tokens"):
        net.backbone(torch.ones(1, 3, 28, 28), attention_mask=torch.tensor([[1, 1, 1, 0, 0]]))
