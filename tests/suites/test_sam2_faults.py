"""Faults planted in the SAM 2 recipe, at a small size."""

import pytest

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.fuzz import Point, Prompt
from suites.sam2 import client
from tests.plugin.project import project  # noqa: F401

WITHOUT = """
from dataclasses import replace

from suites.sam2 import model, rewrites, test_sam2
from suites.sam2.recipe import chosen_rewrites, recipe

def shallow():
    config = model.Sam2Config()
    config.vision_config.backbone_config.blocks_per_stage = [1, 1, 1, 1]
    return model.Sam2Model(config)

def others(backend, attn):
    return [one for one in chosen_rewrites(backend, attn) if one.name != {rewrite!r}]

class TestFaulty(test_sam2.TestSam2):
    recipe = replace(recipe, rewrites=others, {more})
"""


@pytest.fixture
def check(project):  # noqa: F811
    def run(test, *args, rewrite="", more=""):
        (project.path / "test_toy.py").write_text(WITHOUT.format(rewrite=rewrite, more=more))
        options = "--edge-backend=webgpu", "--edge-param=size=64", "--edge-no-search"
        return project.run(*options, "-k", test, *args)

    return run


def test_without_the_pool_rewrite_pools_stay_on_the_cpu(check):
    # The partitioner takes a batch of windows if it is small enough for a texture.
    run = check(
        "test_coverage and encoder",
        "--edge-param=size=256",
        rewrite="pool_windows_as_one_image",
        more="pin=None, load=shallow",
    )
    assert run.failed == {"coverage"}, run.text
    assert "max_pool2d" in run.text
    assert "backbone.blocks.1.attn" in run.text


def test_without_the_pad_mask_the_fuzzer_finds_one_click(check):
    run = check("test_padding", rewrite="hide_repeated_pads")
    assert run.failed == {"padding"}
    assert "points=(Point(x=0, y=0, positive=True),), box=None" in run.text


def test_omitting_the_no_memory_embedding_fails_against_upstream(check):
    run = check("test_upstream and encoder", "--edge-param=no_memory_embedding=omit")
    assert run.failed == {"upstream"}
    assert "image_embeddings: error against upstream" in run.text


def test_pads_are_hidden_where_tokens_are_as_many_as_image_positions(check):
    check("test_upstream and decoder", "--edge-param=prompt_tokens=10").assert_healthy()


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (Prompt(9, 9), "the prompt is empty"),
        (Prompt(9, 9, (Point(1, 1),), (0, 0, 2, 2)), "needs 4 tokens.*prompt_tokens=4"),
    ],
)
def test_a_prompt_that_does_not_fit_is_refused(prompt, message):
    with pytest.raises(UsageError, match=message):
        client.tokens(prompt, 3)
