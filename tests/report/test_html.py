import io
import re
import subprocess
import sys

import pytest
from PIL import Image

from pytest_edgeconform.checks.findings import Picture
from pytest_edgeconform.names import harmless
from pytest_edgeconform.report import html
from pytest_edgeconform.report.run import Outcome, Run
from tests.report.browser import Page, browse
from tests.report.runs import HOSTILE, NO_BIAS, error, gate_run, hostile_run, record, suite_run

NAME = HOSTILE.replace("\n", "")
COLOURS = [(1, 200, 3), (200, 1, 203)]


def pictured(name):
    run = hostile_run(name)
    for entry, colour in zip(run.records, COLOURS, strict=True):
        png = io.BytesIO()
        Image.new("RGB", (288, 50), colour).save(png, "PNG")
        entry.result.pictures.append(Picture(name, png.getvalue()))
    return html.render(run)


@pytest.fixture(scope="module")
def in_chromium(tmp_path_factory):
    return browse(pictured(NAME), tmp_path_factory.mktemp("chromium"))


def test_names_stay_text_in_chromium(in_chromium):
    page, plain = in_chromium[0], Page(pictured("plain"))
    built = [(tag, list(attrs)) for tag, attrs in page.elements if tag != "tbody"]
    assert built == [(tag, list(attrs)) for tag, attrs in plain.elements]
    assert page.texts == [text.replace("plain", harmless(NAME)) for text in plain.texts]
    assert page.values("alt") == [harmless(NAME)] * 2


def test_chromium_draws_the_pictures_of_a_pass_and_of_a_failure(in_chromium):
    drawn = {colour: count for count, colour in in_chromium[1].getcolors(1 << 24)}
    assert all(drawn.get(colour, 0) > 10_000 for colour in COLOURS)


def test_the_page_refers_to_nothing_outside_itself():
    source = pictured("plain")
    page = Page(source)
    assert all(src.startswith("data:image/png;base64,") for src in page.values("src"))
    assert set(page.values("href")) <= {f"#{name}" for name in page.values("id")}
    assert not re.search(r"<script|<link|url\(|@import", source)


def test_failures_come_first_and_the_matrix_links_to_them():
    run = suite_run(["webgpu"])
    run.records.append(failed := record("rules", "seg/decoder.pte", findings=[NO_BIAS]))
    run.records.append(record("load", findings=[NO_BIAS], outcome=Outcome.KNOWN_FAILURE))
    page = Page(html.render(run))
    assert page.texts[0] == "edgeconform: 1 failed, 1 known failure, 37 passed"
    assert page.values("id")[:3] == ["failures", "result-37", "checks"]
    assert failed.result.describe() in page.texts
    assert {"#result-37", "#result-38"} <= set(page.values("href"))


def test_a_test_that_failed_after_a_good_result_is_not_said_to_pass():
    texts = Page(html.render(Run([record("load", outcome=Outcome.FAILED)]))).texts
    assert "net.pte on webgpu: see pytest's output for this test" in texts


@pytest.mark.parametrize(("run", "cells"), [(suite_run(), 125), (gate_run(20), 60), (Run(), 0)])
def test_the_matrix_has_each_check_of_each_file_once(run, cells):
    assert Page(html.render(run)).values("class").count("cell passed") == cells


@pytest.mark.parametrize(
    ("value", "width", "used"),
    [(0, 0, "0%"), (1e-6, 40, "1%"), (1e-4, 80, "100%"), (1e-2, 100, "10,000%")],
)
def test_a_bar_shows_the_worst_case_on_a_log_scale(value, width, used):
    records = [record("shipped", case=f"case {v}", measurements=[error(v)]) for v in (0, value)]
    page = Page(html.render(Run(records)))
    assert page.values("style") == [f"width:{width}.0%", "left:80.0%"]
    assert {used, f"case {value}"} <= set(page.texts)


def test_ops_and_partitions_are_counted_with_cpu_kernels_first():
    details = {"ops": {"add": 5, "erf": 3}, "cpu_ops": {"erf": 2}, "delegates": ["Vulkan"] * 2}
    texts = Page(html.render(Run([record("coverage", details=details)]))).texts
    start = texts.index("8 ops, 2 partitions on Vulkan, 2 CPU kernels")
    assert texts[start + 1 :] == ["erf", "2 on CPU", "3", "add", "5"]


def test_rewrites_are_listed_with_their_claims_and_reasons():
    text = " | ".join(Page(html.render(suite_run(["webgpu"]))).texts)
    assert "fold | exact | MUL broadcasts wrongly | encoder" in text
    assert "tanh_gelu | lossy | sqnr 40 | there is no erf | encoder" in text


def test_a_run_gives_the_same_bytes_in_every_process(pytestconfig, monkeypatch):
    script = (
        "from pytest_edgeconform.report import html, markdown, terminal\n"
        "from tests.report.runs import suite_run\n"
        "print(*(ascii(f(suite_run())) for f in (html.render, markdown.render, terminal.lines)))"
    )
    outputs = set()
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        outputs.add(
            subprocess.check_output([sys.executable, "-c", script], cwd=pytestconfig.rootpath)
        )
    assert len(outputs) == 1
