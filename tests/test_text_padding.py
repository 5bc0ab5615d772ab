import pytest

SUITE = """
import numpy as np
from torch import nn

from pytest_edgeconform import Program, Recipe
from pytest_edgeconform.fuzz import token_padding_result, token_sequences


class Encoder(nn.Embedding):
    def forward(self, ids, mask):
        rows, weights = super().forward(ids), mask[..., None].float(){fault}
        return rows, (rows * weights).sum(1) / weights.sum(1)


class TestEncoder:
    recipe = Recipe(
        name="text",
        load=lambda: Encoder(9, 6),
        programs=[
            Program(
                "encoder",
                {{"ids": "int32[1,6]", "mask": "int32[1,6]"}},
                {{"rows": "float32[1,6,6]", "pooled": "float32[1,6]"}},
            )
        ],
        samples={{"full": (np.arange(6, dtype="i4")[None], np.ones((1, 6), "i4"))}},
        backends=["webgpu"],
    )

    def test_padding(self, edge_case, edge_build, edge_runner, edge_require):
        sentences = token_sequences(6, range(2, 9), prefix=[1])
        edge_require(token_padding_result(edge_build, edge_case, sentences, 6, examples=20))
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("CI", "1")
    return lambda fault: pytester.runpytest(pytester.makepyfile(SUITE.format(fault=fault)))


def test_an_encoder_that_hides_its_padding_passes(run):
    run("").assert_outcomes(passed=1)


def test_an_encoder_that_pools_its_padding_fails_on_the_shortest_sentence(run):
    result = run(" + 0.5")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*pooled: error against unpadded*", "*failing prompt: [[]1, 2]"])
