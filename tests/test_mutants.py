"""The tool behind ``make mutants``, on a model that is quick to export."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tools.mutants import faults, trials
from tools.mutants.subjects import Subject, best_differs
from tools.mutants.tables import misjudged, tables
from tools.mutants.verdicts import OTHERS, OURS


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.ReLU(), nn.Linear(16, 6)).eval()
    edits = {("activation", "none"): lambda model: model.set_submodule("2", nn.Identity())}
    samples = list(torch.randn(2, 12, 8))
    subject = Subject(model, samples, best_differs, edits, 1e-5, {"3.weight": (0, 1)})
    return list(trials.run("net", subject, "onnx", 19, tmp_path_factory.mktemp("mutants")))


def test_faults_of_each_kind_are_planted_and_those_that_change_the_answer_are_caught(done):
    harmful = {trial.kind for trial in done if trial.changes_answer}
    assert harmful >= {"activation", "head", "channels", "weights"}
    assert any(trial.kind == "eps" and trial.fails[OURS] for trial in done)
    assert (len(done), misjudged(done)) == (20, [])
    assert "| onnx | 1 | 0 (0.0%) |" in tables(done).partition("False alarms")[2]


def test_a_miss_and_a_false_alarm_are_both_reported(done):
    healthy, harmful = done[0], next(trial for trial in done if trial.changes_answer)
    wrong = [replace(healthy, fails={OURS: True}), replace(harmful, fails={OURS: False})]
    assert misjudged([*done, *wrong]) == wrong


def test_a_patch_keeps_the_order_in_which_the_file_holds_the_axes():
    weight = np.arange(6, dtype=np.float32).reshape(2, 3)
    data = b"abc" + weight.T.tobytes() + b"z"
    (stored,) = faults.locate({"kept": weight, "folded": weight + 0.5}, data)
    assert stored.patch("", "", -weight).applied(data) == b"abc" + (-weight.T).tobytes() + b"z"


def test_each_other_comparison_has_its_own_tolerance():
    right = np.float32([1, 100])
    passed = [
        [passes(right * np.float32(1 + off), right) for passes in OTHERS.values()]
        for off in (5e-6, 5e-4, 1e-2, 0.1)
    ]
    assert passed == [[1, 1, 1], [1, 1, 0], [0, 1, 0], [0, 0, 0]]
