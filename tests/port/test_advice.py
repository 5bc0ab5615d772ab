"""The list of rewrites that a failing suite prints."""

import re
from pathlib import Path

import pytest

from tests.port.library import install, neg_as_product, relu_as_abs

ROOT = str(Path(__file__).parents[2])
BANNING = 'recipe = replace(recipe, backends=[Target("onnx", policy={"banned_ops": ["Relu"]})])\n'
KNOWN = """
known = KnownFailure("onnx", ["coverage"], "banned", "accepted")
recipe = replace(recipe, known_failures=[known])
"""


def test_the_printed_list_passes_when_it_is_pasted(project, monkeypatch):
    install(monkeypatch, relu_as_abs(), neg_as_product())
    project.write(BANNING)
    outcome = project.run()
    assert outcome.failed == {"coverage"}
    (printed,) = re.findall(r"rewrites=\[\n.*?\n *\],", outcome.text, re.DOTALL)
    assert printed.split() == ["rewrites=[", "rewrites.relu_as_abs,", "],"]
    project.write(f"{BANNING}recipe = replace(recipe, {printed})")
    project.run().assert_healthy()


@pytest.mark.parametrize(("change", "options"), [(KNOWN, []), ("", ["--edge-no-search"])])
def test_nothing_is_searched_for_a_known_failure_or_when_asked(
    project, monkeypatch, change, options
):
    install(monkeypatch, relu_as_abs())
    project.write(BANNING + change)
    outcome = project.run(*options)
    assert "coverage" not in outcome.passed
    assert "relu_as_abs" not in outcome.text
    assert "looking for" not in outcome.text


def test_a_search_that_fails_says_what_it_tried(project, monkeypatch):
    install(monkeypatch, relu_as_abs())
    project.write(BANNING.replace('"Relu"', '"Relu", "Abs"'))
    assert "tried relu_as_abs; the nearest list leaves coverage.banned-op" in project.run().text


def test_under_xdist_one_worker_searches(project):
    library = "from tests.port import library\n"
    library += "library.install(pytest.MonkeyPatch(), library.relu_as_abs())\n"
    project.write(f"import sys\nsys.path.append({ROOT!r})\n{library}{BANNING}")
    result = project.pytester.runpytest_subprocess("-n2", "--dist=each", "-k", "coverage")
    assert result.stdout.str().count("rewrites.relu_as_abs,") == 1
    assert result.stderr.str().count("looking for the rewrites") <= 1
