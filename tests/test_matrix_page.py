"""The generated page calls a cell a pass only if all of its checks ran and passed."""

import pytest

from tools import matrix


def junit(path, checks, outcome=""):
    def case(check):
        facts = {"subject": "codec/a.onnx", "backend": "onnx", "check": check, "case": "x"}
        facts |= {"level": "runtime", "adapter": "CPU", "y.error.upstream": "3e-07"}
        listed = "".join(f'<property name="edge.{k}" value="{v}"/>' for k, v in facts.items())
        ending = outcome if check == "shipped" else ""
        return f"<testcase><properties>{listed}</properties>{ending}</testcase>"

    path.write_text(f"<testsuite>{''.join(map(case, checks))}</testsuite>")
    return path


@pytest.mark.parametrize(
    ("checks", "outcome", "verdict"),
    [
        (matrix.REQUIRED, "", "passes"),
        (matrix.REQUIRED - {"repeat"}, "", "not run"),
        (matrix.REQUIRED, "<failure/>", "FAILED"),
        (matrix.REQUIRED, '<skipped type="pytest.skip"/>', "FAILED"),
        (matrix.REQUIRED, '<skipped type="pytest.xfail" message="why"/>', "known failure"),
    ],
)
def test_verdicts(tmp_path, checks, outcome, verdict):
    cells = matrix.read(junit(tmp_path / "run.xml", checks, outcome))
    assert cells["codec", "onnx"].verdict == verdict


def test_a_later_run_replaces_a_cell(tmp_path):
    failed = junit(tmp_path / "failed.xml", matrix.REQUIRED, "<failure/>")
    page = matrix.render([failed, junit(tmp_path / "passed.xml", matrix.REQUIRED)])
    assert "passes<br>3.0e-07" in page
    assert "FAILED" not in page
