"""The zoo's models build, and its scorer tells a right file from a wrong one."""

from collections import Counter

import pytest
import torch
from torch.utils._pytree import tree_leaves

from pytest_edgeconform import backends
from tools.zoo import page, port, recheck, records, stock, sweep
from tools.zoo.models import Model, models
from tools.zoo.records import Record


def test_names_are_distinct_and_a_third_is_held_out():
    assert Counter(m.set for m in models().values()) == {"core": 20, "wider": 22, "held_out": 21}


@pytest.mark.parametrize("name", list(models())[::6])
def test_a_model_is_the_same_for_each_seed_and_its_outputs_vary(name):
    (model, first), (twin, second) = (models()[name].make(seed) for seed in (0, 7))
    with torch.no_grad():
        one, again, other = map(tree_leaves, (model(**first), twin(**first), twin(**second)))
    torch.testing.assert_close(one, again, atol=0, rtol=0)
    assert (one[0] - other[0]).abs().max() > 0.01 * one[0].abs().max()


class Scaled(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        return x.tanh() * self.scale


def scaled(scale):
    def make(seed=0):
        return Scaled(scale), {"x": torch.randn(4, 8, generator=torch.manual_seed(seed))}

    return Model("scaled", "core", make)


def test_the_recheck_passes_a_right_file_and_fails_a_wrong_one(tmp_path):
    backend, golden = backends.get("xnnpack"), tmp_path / "unseen.npz"
    file = stock.make(scaled(2.0), backend, tmp_path)
    assert recheck.fault(file, scaled(2.0), backend, golden) == ""
    assert recheck.fault(file, scaled(2.1), backend, golden).startswith("golden: compare.")


def test_a_model_that_crashes_is_one_failure_and_held_out_ones_do_not_say_why(
    tmp_path, monkeypatch
):
    def crash(seed=0):
        raise SystemExit(3)

    broken = {set: Model(set, set, crash) for set in ("core", "held_out")}
    monkeypatch.setattr(sweep, "models", lambda: broken)
    monkeypatch.setattr(stock, "warm", lambda backend: None)
    monkeypatch.setattr(sweep.gc, "freeze", lambda: None)
    sweep.Sweep(tmp_path / "zoo.jsonl").run("stock", "xnnpack", list(broken))
    shown, hidden = records.read(tmp_path / "zoo.jsonl").values()
    assert "status 3" in shown.fault
    assert (shown.conforms, hidden.conforms, hidden.fault) == (False, False, "")


def test_a_later_result_wins_and_a_torn_line_loses_nothing_else(tmp_path):
    path, failed = tmp_path / "zoo.jsonl", Record("lstm", "core", "webgpu", "port", conforms=False)
    passed = Record("lstm", "core", "webgpu", "port", conforms=True)
    records.append(path, failed)
    path.write_bytes(path.read_bytes() + b'{"model": "gp')
    records.append(path, passed)
    assert list(records.read(path).values()) == [passed]


def test_the_page_counts_what_was_tried_and_names_what_went_wrong():
    text = page.render(
        [
            Record("lstm", "core", "webgpu", "stock", conforms=False),
            Record("lstm", "core", "webgpu", "port", True, rewrites=["a"], multiply_adds=1.5),
            Record("gpt2", "core", "webgpu", "port", conforms=False, false_pass=True),
        ]
    )
    assert "| `webgpu` | 0 of 1 | 1 of 2 | not run |" in text
    assert "| lstm | core | no / yes (1) |" in text
    assert "lstm (1.50)" in text
    assert "- gpt2 on `webgpu`" in text


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("distilbert", "webgpu"),
        pytest.param("llama", "litert-gpu", marks=pytest.mark.gpu),
        pytest.param("gpt2", "onnx-webgpu", marks=pytest.mark.gpu),
    ],
)
def test_port_cures_a_model_that_stock_export_gets_wrong(tmp_path, name, backend):
    model, chosen = models()[name], backends.get(backend)
    file = port.make(model, chosen, tmp_path)
    assert recheck.fault(file, model, chosen, tmp_path / "unseen.npz") == ""
    assert port.rewrites(file)
    assert recheck.multiply_adds(file, model) <= 1.25
