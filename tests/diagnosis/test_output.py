"""What a whole run writes: its reports, its progress lines, and other libraries' noise."""

import os
import re
import time
from xml.etree import ElementTree

import pytest

from pytest_edgeconform import backends, progress
from tests.diagnosis.planted import ONNX, run
from tests.report.browser import Page

NAME = "<img src=x>|`a`"


def reports(pytester, name, *options):
    arguments = f"{ONNX}, depth=2, program=PORTED, samples={{{NAME!r}: PIXELS, 'b': -PIXELS}}"
    html, markdown, junit = (pytester.path / f"{name}.{end}" for end in ("html", "md", "xml"))
    options += ("--edge-report", html, "--edge-markdown", markdown, "--junitxml", junit)
    assert run(pytester, arguments, *options).ret == pytest.ExitCode.TESTS_FAILED
    properties = {
        case.get("name"): [entry.attrib for entry in case.iter("property")]
        for case in ElementTree.parse(junit).iter("testcase")
    }
    return html.read_text("utf-8"), markdown.read_text("utf-8"), properties


def test_the_reports_are_the_same_with_two_workers(pytester, pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    html, markdown, properties = alone = reports(pytester, "alone")
    assert reports(pytester, "spread", "-n", "2") == alone

    page = Page(html)
    assert "img" not in [tag for tag, _ in page.elements]
    assert any(NAME in text and "stage: port" in text for text in page.texts)
    assert NAME in markdown
    measured = {e["name"]: e["value"] for e in properties[f"test_shipped[onnx-net-{NAME}]"]}
    assert measured["edge.level"] == "runtime"
    assert float(measured["edge.tokens.error.eager"]) < 1e-4
    assert float(measured["edge.tokens.error.upstream"]) > 1e-2


@pytest.mark.parametrize("fails", [False, True])
def test_a_step_shows_progress_and_its_noise_only_on_failure(pytester, monkeypatch, capfd, fails):
    lowerer = backends.get("onnx").load_lowerer()
    lower = lowerer.lower

    def noisy(job):
        os.write(2, b"native chatter\n")
        time.sleep(1)
        return 1 / 0 if fails else lower(job)

    monkeypatch.setattr(lowerer, "lower", noisy)
    monkeypatch.setattr(progress, "FIRST", 0)
    result = run(pytester, f"{ONNX}, depth=2", "-k", "contract", "--edge-cache", "cache")
    assert result.ret == fails
    output = "".join(capfd.readouterr()) + result.stdout.str() + result.stderr.str()
    for state in ("running for", "ended after"):
        assert re.search(rf"edgeconform: lowering net.onnx for onnx: {state} \d+ s", output)
    assert ("native chatter" in output) == fails
