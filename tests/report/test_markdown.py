import pytest
from markdown_it import MarkdownIt

from pytest_edgeconform.names import harmless
from pytest_edgeconform.report import markdown
from pytest_edgeconform.report.run import Run
from tests.report.runs import HOSTILE, NO_BIAS, hostile_run, record, suite_run


def tokens(run):
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown.render(run))
    return [token for block in blocks for token in block.children or [block]]


def test_the_table_has_the_outcome_the_level_and_the_worst_error():
    page = markdown.render(suite_run(["webgpu"]))
    assert page.startswith("## edgeconform: 37 passed\n")
    assert "| `seg/encoder.pte` | `webgpu` | passed | static | `contract, coverage, rules`" in page
    assert "| passed | reference | `shipped, 2 cases` | `error 3.5e-06 (max 1e-04)` |" in page
    assert "- `webgpu, reference`: `reference executor`" in page


def test_failures_come_before_the_table_with_their_full_text():
    failed = record("rules", findings=[NO_BIAS])
    page = markdown.render(Run([failed]))
    assert page.index(failed.result.describe()) < page.index("| **failed** |")


def test_failures_past_fifty_are_counted_and_not_quoted():
    page = markdown.render(
        Run([record("rules", f"{n}.pte", findings=[NO_BIAS]) for n in range(60)])
    )
    assert page.count("remedy:") == 50
    assert "10 more failures" in page


@pytest.mark.parametrize("name", [HOSTILE.replace("\n", ""), "`", "a|b", "a\\", "``` x", "*a*"])
def test_names_stay_text(name):
    plain, found = tokens(hostile_run("plain")), tokens(hostile_run(name))
    assert [token.type for token in found] == [token.type for token in plain]
    for ours, theirs in zip(found, plain, strict=True):
        assert ours.content == theirs.content.replace("plain", harmless(name))
        assert "plain" not in theirs.content or theirs.type in ("code_inline", "fence")


def test_a_line_break_in_a_name_starts_no_markup():
    found = tokens(hostile_run("a\n\n# b\n```\n<img src=x>"))
    assert {token.content for token in found if token.type.startswith("html")} == {"<br>"}
    assert not any(token.tag == "h1" for token in found)
