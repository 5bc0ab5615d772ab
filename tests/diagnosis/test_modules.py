import numpy as np
import pytest
import torch
from torch import nn

from pytest_edgeconform.diagnosis.modules import (
    export_divergence,
    file_divergence,
    first_divergence,
)
from pytest_edgeconform.diagnosis.sketch import ordered
from pytest_edgeconform.rewrites import fold_layer_scale
from tests.diagnosis.vit import PIXELS, lowered, vit

INPUTS = [PIXELS.numpy()]


def tanh_gelu(block):
    block.mlp[1] = nn.GELU("tanh")


def wrong_eps(block):
    block.norm1.eps = 1e-2


def own_code(block):
    block.cap = 1.0


def one_weight(block):
    block.attn.v.weight[3, 5] += 0.05


FAULTS = [(tanh_gelu, ".mlp.1"), (wrong_eps, ".norm1"), (own_code, ""), (one_weight, ".attn.v")]


def between(upstream, rewritten):
    runs = (lambda: upstream(PIXELS), lambda: rewritten(PIXELS))
    return first_divergence(*runs, upstream, rewritten)


def test_an_exact_rewrite_is_not_blamed_for_moving_work_between_modules():
    upstream, rewritten = vit(range(12)), vit(range(12))
    fold_layer_scale.apply(rewritten)
    assert between(upstream, rewritten) == []


@pytest.mark.parametrize(("plant", "inner"), FAULTS)
def test_a_bad_rewrite_names_its_block(plant, inner):
    upstream, rewritten = vit(range(12)), vit(range(12))
    plant(rewritten.blocks[7])
    fold_layer_scale.apply(rewritten)
    (cause,) = between(upstream, rewritten)
    assert cause.where == (f"blocks.7{inner}",)
    assert not any(module._forward_hooks for module in upstream.modules())


def test_a_fold_by_hand_is_passed_over_for_the_fault_after_it():
    upstream, rewritten = vit(range(12)), vit(range(12))
    for block in rewritten.blocks:
        block.attn.proj.weight *= block.ls.gamma[:, None]
        block.attn.proj.bias *= block.ls.gamma
        block.ls = nn.Identity()
    rewritten.blocks[7].mlp[2].bias += 0.01
    assert [cause.where for cause in between(upstream, rewritten)] == [("blocks.7.mlp.2",)]


def test_a_run_that_raises_does_not_raise_from_diagnosis():
    (cause,) = between(vit(), nn.Linear(3, 3))
    assert cause.rule == "cause.unknown"


def test_a_sketch_notices_one_entry_and_a_transpose():
    array = np.random.default_rng(0).normal(size=(700, 700))
    changed = array.copy()
    changed[650, 3] += 1
    assert ordered(changed).distance(ordered(array)) == pytest.approx(1 / 700, rel=0.1)
    assert ordered(array.T).distance(ordered(array)) > 1


@pytest.fixture(scope="module")
def program():
    return torch.export.export(vit(), (PIXELS,))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return lowered(vit(), tmp_path_factory.mktemp("vit"), "onnx", opset=14).model


def test_a_faithful_export_and_file_have_no_first_module(program, file):
    assert export_divergence(program, INPUTS, vit(), {}) == []
    assert file_divergence(file, INPUTS, "main", vit(), {}) == []


@pytest.mark.parametrize(("plant", "inner"), FAULTS[1:])
def test_an_export_or_a_file_that_differs_names_the_block(program, file, plant, inner):
    eager = vit()
    plant(eager.blocks[7])
    (exported,) = export_divergence(program, INPUTS, eager, {})
    (converted,) = file_divergence(file, INPUTS, "main", eager, {})
    assert exported.where == converted.where == (f"blocks.7{inner}",)
    assert converted.nodes
