"""A user's repo with one small recipe, which each test changes in one way."""

import json
import sys
import textwrap
from dataclasses import dataclass

import pytest

MODEL = """
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from pytest_edgeconform import (
    ConformanceSuite, KnownFailure, Param, Pin, Program, Recipe, StandIn, Target, Tolerance,
    load_weights, photos, rewrite,
)
from pytest_edgeconform import rewrites


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = torch.nn.Linear(8, 4), torch.nn.Linear(8, 4)

    def forward(self, x):
        return self.left(x).relu(), self.right(x)


def sample(seed):
    return np.random.default_rng(seed).standard_normal((2, 8), np.float32)


program = Program(
    "net", inputs={"x": "float32[2,8]"}, outputs={"a": "float32[2,4]", "b": "float32[2,4]"}
)
recipe = Recipe(
    name="toy",
    load=Net,
    programs=[program],
    samples={"one": sample(1), "two": sample(2)},
    backends=["webgpu"],
    recorded=[],
)
"""
SUITE = """
class TestToy(ConformanceSuite):
    recipe = recipe
"""


@dataclass
class Outcome:
    status: int
    text: str
    reports: list

    def checks(self, outcome):
        tests = (report.nodeid for report in self.reports if report.outcome == outcome)
        return {test.rpartition("::test_")[2].partition("[")[0] for test in tests}

    @property
    def failed(self):
        return self.checks("failed")

    @property
    def passed(self):
        return self.checks("passed")

    def assert_healthy(self):
        __tracebackhide__ = True
        assert (self.status, self.failed, self.checks("skipped")) == (0, set(), set()), self.text
        assert self.passed


class Project:
    def __init__(self, pytester, capsys):
        self.pytester, self.capsys, self.path = pytester, capsys, pytester.path
        self.release = self.path / "out" / "toy" / "webgpu"
        self.write()

    def write(self, change="", tests=""):
        """``change`` may replace ``recipe``; ``tests`` are more methods of the suite."""
        methods = textwrap.indent(textwrap.dedent(tests), "    ")
        source = MODEL + textwrap.dedent(change) + SUITE + methods
        (self.path / "test_toy.py").write_text(source)

    def run(self, *args):
        self.capsys.readouterr()
        recorder = self.pytester.inline_run(*map(str, args), no_reraise_ctrlc=True)
        # A run that ends before it is configured has no recorder.
        calls = getattr(recorder, "calls", [])
        reports = [call.report for call in calls if call._name == "pytest_runtest_logreport"]
        reports = [report for report in reports if report.when == "call" or not report.passed]
        return Outcome(recorder.ret, "".join(self.capsys.readouterr()), reports)

    def read(self, name):
        return json.loads((self.release / name).read_text())


@pytest.fixture
def project(pytester, capsys, monkeypatch):
    # A file that is written twice in one second would otherwise be run from its old bytecode.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return Project(pytester, capsys)
