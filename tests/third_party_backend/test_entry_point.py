"""A wheel that registers a backend gets the standard tests, with no change to the plugin."""

import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from pytest_edgeconform import backends

SUITE = """
import torch
from torch import nn

from pytest_edgeconform import ConformanceSuite, Param, Program, Recipe


class TestNet(ConformanceSuite):
    recipe = Recipe(
        name="net",
        params=[Param("activation", "Sigmoid")],
        load=lambda activation: nn.Sequential(nn.Linear(4, 3), getattr(nn, activation)()),
        programs=[Program("net", {"x": "float32[1,4]"}, {"y": "float32[1,3]"})],
        samples={"up": torch.arange(4.0)[None], "down": -torch.arange(4.0)[None]},
        backends=["toy"],
        recorded=[],
    )
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    builder = WheelBuilder(str(Path(__file__).parent / "package"))
    (wheel,) = builder.build(directory=str(site), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return site


@pytest.fixture
def run(pytester, monkeypatch, installed):
    monkeypatch.syspath_prepend(installed)
    pytester.makepyfile(test_net=SUITE)
    return pytester.runpytest


def test_it_is_unknown_until_it_is_installed(monkeypatch, installed):
    assert "toy" not in backends.names()
    monkeypatch.syspath_prepend(installed)
    assert "toy" in backends.names()


def test_a_copy_of_a_backend_with_another_runner_is_not_bisected_on_the_first_ones():
    onnx = backends.get("onnx")
    assert onnx.load_bisect() is not None
    assert replace(onnx, name="toy", runner="toy_runtime:Runner").load_bisect() is None


def test_a_healthy_backend_passes_and_is_released(run, pytester):
    result = run("--edge-backend", "toy", "--edge-require", "runtime", "--edge-out", "out")
    result.assert_outcomes(passed=10)
    result.stdout.fnmatch_lines(["*toy profile 1.0*", "*toy runtime 1.0*"])
    assert (pytester.path / "out/net/toy/net.onnx").exists()


@pytest.mark.parametrize(
    ("option", "check", "failed", "message"),
    [
        ("--edge-setting=fault=bias", "shipped", 2, "*y: error against eager is *"),
        ("--edge-setting=fault=drift", "repeat", 1, "*changed between two runs*"),
        ("--edge-param=activation=Tanh", "rules", 1, "*Tanh saturates early*"),
    ],
)
def test_a_fault_fails_its_check(run, option, check, failed, message):
    result = run(option, "-rf")
    result.assert_outcomes(failed=failed, passed=9 - failed)
    result.stdout.fnmatch_lines([message, f"FAILED *test_{check}*"])
