"""The package, installed in a new environment outside the checkout.

The environment borrows torch and the other dependencies from this one, as they take gigabytes.
"""

import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.suites.runs import ROOT, passes


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def wheel(folder):
    output(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_bundled_suite_runs_anywhere(source, tmp_path):
    environment, elsewhere = tmp_path / "environment", tmp_path / "elsewhere"
    elsewhere.mkdir()
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ("--no-deps", "--no-build-isolation", "--ignore-installed")
    output(python, "-m", "pip", "install", *options, source(tmp_path))
    place = output(python, "-c", "import pytest_edgeconform as p; print(p.__file__)")
    assert place.startswith(str(packages))
    run = passes("--edge-suite=sam2", "--edge-backend=webgpu", python=python, cwd=elsewhere)
    assert "manifest" in run
