"""Which ExecuTorch judges a file, and what happens where that one is not here."""

import sys
from pathlib import Path

import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.backends.executorch.runtime import RUNNER_VARIABLE, RUNTIME
from pytest_edgeconform.backends.executorch.webgpu_runner import KNOWN_ANSWER
from pytest_edgeconform.checks.findings import Level
from pytest_edgeconform.cli import probes
from pytest_edgeconform.errors import Unavailable, UsageError
from pytest_edgeconform.formats import pte
from pytest_edgeconform.profiles.executorch import kernels
from pytest_edgeconform.runtimes import wheels

NEWER = Path(__file__).with_name("written_by_1_6.pte")
DELEGATES = ("VulkanBackend", "XnnpackBackend")
XNNPACK = Path(probes.__file__).with_name("xnnpack.pte")


def opened(backend, path, version=None):
    chosen = backends.get(backend)
    return chosen.open(pte.read(path), chosen.settings({"version": version}), chosen.policy)


def test_an_xnnpack_node_of_a_later_version_is_refused():
    (finding,) = kernels("1.5.1", DELEGATES).findings(pte.read(NEWER))
    assert finding.rule == "executorch.newer-node"
    assert "came only with ExecuTorch 1.6" in finding.message
    assert not kernels("1.6.0", DELEGATES).findings(pte.read(NEWER))


def test_a_kernel_of_a_later_version_is_missing():
    model = pte.read(NEWER)
    model.methods["cpu"].nodes[0].attributes["kernel"] = "aten::avg_pool3d.out"
    (finding,) = kernels("1.6", DELEGATES).findings(model)
    assert finding.rule == "executorch.missing-kernel"
    assert "came only with ExecuTorch 1.7" in finding.message
    assert not kernels("1.7", DELEGATES).findings(model)


def test_a_cpu_runtime_that_is_not_installed_says_how_to_install_it():
    with pytest.raises(Unavailable, match=r"edgeconform install xnnpack==1\.4$"):
        opened("xnnpack", XNNPACK, "1.4")


def test_webgpu_says_when_it_lacks_the_loader_of_that_version(monkeypatch):
    monkeypatch.delenv(RUNNER_VARIABLE, raising=False)
    runner = opened("webgpu", KNOWN_ANSWER, "1.4")
    assert runner.level is Level.REFERENCE
    assert runner.adapter.endswith("without the loader of ExecuTorch 1.4")
    assert "without" not in opened("webgpu", KNOWN_ANSWER).adapter


@pytest.fixture
def environment(tmp_path, monkeypatch):
    def holding(executorch, torch):
        for name in (f"executorch-{executorch}", f"torch-{torch}"):
            (tmp_path / f"{name}.dist-info").mkdir()
        monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    return holding


@pytest.mark.parametrize(
    "pair", [("1.5.1", "2.14.0+cpu"), ("1.5.0+cff6f4d", "2.16.0"), ("1.99.0", "2.14.1")]
)
def test_a_pair_that_may_fit_is_let_be(environment, pair):
    environment(*pair)
    assert not RUNTIME.mismatch()


def test_a_pair_that_does_not_fit_neither_lowers_nor_runs(environment):
    environment("1.5.1", "2.16.0")
    advice = r"is built for torch 2\.14, .* pip install 'torch==2\.14\.\*'"
    with pytest.raises(UsageError, match=advice):
        backends.get("portable").load_lowerer().preload({})
    with pytest.raises(Unavailable, match=advice):
        opened("xnnpack", XNNPACK)


def test_installing_brings_the_torch_of_that_version(monkeypatch):
    def refuse(what, *command):
        raise Unavailable(" ".join(map(str, command[-2:])))

    monkeypatch.setattr(wheels, "run_installer", refuse)
    with pytest.raises(Unavailable, match=r"^executorch==1\.5\.1 torch==2\.14\.\*$"):
        RUNTIME.install("1.5.1")
