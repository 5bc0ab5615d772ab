"""Which rewrites the search keeps, and how often it exports and builds."""

from functools import partial
from pathlib import Path

import pytest
import torch

from pytest_edgeconform import Build, ConformanceSuite, Program, Recipe, Target, Tolerance, backends
from pytest_edgeconform.port import outcome, script
from pytest_edgeconform.port.search import Search
from pytest_edgeconform.recipes import modules
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.session.settings import Options
from pytest_edgeconform.session.standard import standard_checks
from tests.port.library import aten, install, neg_as_product, relu_as_abs, replacing, rough_relu


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x):
        return -self.linear(x).relu()


@pytest.fixture
def searched(monkeypatch, request):
    """Searches a library for what ``Net`` needs where ``Relu`` is banned."""

    def run(*library, budget=(), programs=None):
        install(monkeypatch, *library)
        samples = {"one": torch.randn(2, 8, generator=torch.Generator().manual_seed(0))}
        target = Target("onnx", policy={"banned_ops": ["Relu"]})
        recipe = Recipe("toy", Net, programs or [Program("net")], [target], samples)
        first = Build(Variant(recipe, backends.get("onnx")))
        request.addfinalizer(first.close)
        checks = partial(standard_checks, ConformanceSuite(), Options(root=Path()))
        search = Search(first, checks, budget)
        request.addfinalizer(search.close)
        best = search.run()
        return search, best, [rewrite.name for rewrite in best.rewrites]

    return run


def test_what_the_graph_predicts_takes_one_export_and_one_build(searched, monkeypatch):
    exports, export = [], modules.export
    monkeypatch.setattr(modules, "export", lambda *args: exports.append(1) or export(*args))
    unmatched = replacing("idle", aten.tanh, torch.sinh, predicted=True)
    search, best, names = searched(relu_as_abs(predicted=True), neg_as_product(), unmatched)
    assert (best.passed, names, len(search.attempts), len(exports)) == (True, ["relu_as_abs"], 1, 1)
    assert {result.check for result in best.results} >= {"rewrite", "coverage", "shipped", "repeat"}


def test_a_guess_that_did_not_help_is_dropped(searched):
    search, best, names = searched(neg_as_product(), relu_as_abs())
    assert (best.passed, names) == (True, ["relu_as_abs"])
    assert search.reasons["relu_as_abs"] == "Relu is banned"


@pytest.mark.parametrize(
    ("function", "why"),
    [(torch.abs, "against the graph before it"), (lambda x: 1 / 0, "ZeroDivision")],
)
def test_a_rewrite_that_is_wrong_or_raises_is_set_aside(searched, function, why):
    search, best, names = searched(
        replacing("bad", aten.relu, function, predicted=True), relu_as_abs()
    )
    assert (best.passed, names) == (True, ["relu_as_abs"])
    assert why in search.set_aside["bad"]


def test_a_prediction_that_does_harm_is_not_used(searched):
    programs = [Program("part", module=lambda model: model.linear)]

    def split(x, weight, bias):
        return (x.relu() - (-x).relu()) @ weight.T + bias

    _, best, names = searched(
        replacing("harm", aten.linear, split, predicted=True), programs=programs
    )
    assert (best.passed, names) == (True, [])


def test_a_lossy_rewrite_needs_a_budget_and_is_held_to_it(searched):
    search, best, _ = searched(rough_relu())
    text = str(outcome.failure(best, search.attempts, search.set_aside))
    assert "Relu is banned" in text
    assert "rough_relu was not used: it is lossy, and no budget was given" in text
    assert not searched(rough_relu(), budget=[Tolerance("error", 1e-3)])[1].passed
    best = searched(rough_relu(), budget=[Tolerance("error", 1e-2)])[1]
    assert best.passed
    assert script.spelled(*best.rewrites) == "rewrites.rough_relu.with_budget(*budget)"


def test_a_rewrite_is_listed_for_the_programs_that_need_it(searched):
    programs = [Program("net"), Program("part", module=lambda model: model.linear)]
    best = searched(relu_as_abs(predicted=True), programs=programs)[1]
    assert best.passed
    assert script.spelled(*best.rewrites) == 'rewrites.relu_as_abs.only("net")'


def test_a_dear_file_comes_with_the_reason(searched):
    def twice(x):
        return (x + x.abs()) @ (torch.eye(8).flip(0) / 2)[:, torch.arange(7, -1, -1)]

    search, best, _ = searched(replacing("dear", aten.relu, twice, predicted=True))
    applied, *costs = outcome.costs(search.first, best.build, search.reasons)
    text = str(outcome.Port(Path("f"), Path("r"), applied, best.results, "fp32", *costs, []))
    assert "cost: +128 multiply-adds" in text
    assert "2.00 times upstream's 128" in text
    assert "over 1.25 times, because dear adds 128 (aten.relu is not taken)" in text
