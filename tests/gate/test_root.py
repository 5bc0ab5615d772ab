"""An option's value that is a path must not change which ini file and conftest.py a run has."""

import pytest

from tests.gate.samples import write_onnx


@pytest.fixture
def summary(pytester, tmp_path_factory):
    """A project whose every setting is needed, and a file outside it, as GitHub makes one."""
    pytester.makepyprojecttoml(
        "[tool.pytest.ini_options]\npythonpath = ['lib']\ntestpaths = ['checks']\n"
        "addopts = '--colour=red'\nedge_backend = ['onnx']"
    )
    pytester.makeconftest(
        "import own_library\ndef pytest_addoption(parser): parser.addoption('--colour')"
    )
    pytester.makepyfile(
        **{
            "lib/own_library": "",
            "test_outside_testpaths": "def test_no(): assert False",
            "checks/test_ini": "def test_ini(pytestconfig): assert pytestconfig.option.colour",
        }
    )
    write_onnx("checks/relu.onnx")
    (pytester.path / "checks/edgeconform.toml").write_text(
        "[[artifact]]\npath = 'relu.onnx'\nbackend = 'onnx'\nstatic = true"
    )
    (path := tmp_path_factory.mktemp("runner") / "summary").touch()
    return path


@pytest.mark.parametrize("more", [[], ["--colour=blue"], ["checks"], ["-n1"]], ids=str)
def test_a_path_after_a_space_loses_nothing(pytester, summary, more):
    result = pytester.runpytest_subprocess("--edge-markdown", summary, *more)
    assert result.ret == 0
    result.stdout.fnmatch_lines(
        ["edgeconform backend: onnx (from pyproject.toml)", f"rootdir: {pytester.path}"]
    )
    assert result.stdout.str().count("test session starts") == 1
    assert summary.read_text().count("## edgeconform") == 1


def test_the_option_may_come_from_the_environment(pytester, summary, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", f"--edge-markdown {summary}")
    assert pytester.runpytest().ret == 0
    assert summary.read_text().count("## edgeconform") == 1


def test_a_failure_is_still_the_exit_status(pytester, summary):
    result = pytester.runpytest("--edge-markdown", summary, "test_outside_testpaths.py")
    result.assert_outcomes(failed=1)
    assert result.ret == 1
