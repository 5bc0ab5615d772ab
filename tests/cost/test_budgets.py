"""Cost in the commands and the reports, and budgets on it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.conformance.policy import policy_for
from pytest_edgeconform.errors import UsageError
from tests.gate.samples import write_onnx

#: What ``y = x @ w @ w`` costs, with three rows of four.
COST = {"multiply_adds": 96, "peak_bytes": 96, "ops": 2}
CHECK = ("check", "--backend=onnx", "--static")


def product(name="m.onnx", body="t = MatMul(x, w) y = MatMul(t, w)", rows=3):
    ends = f"(float[{rows}, 4] x) => (float[{rows}, 4] y)"
    return write_onnx(name, body, ends, w=np.eye(4, dtype=np.float32))


def gate(*lines):
    table = ["[[artifact]]", 'path = "m.onnx"', 'backend = "onnx"', "static = true", *lines]
    Path("edgeconform.toml").write_text("\n".join(table))


def rules(edgeconform):
    (artifact,) = json.loads(edgeconform.out)["artifacts"]
    return [(f["kind"], f["rule"]) for check in artifact["checks"] for f in check["findings"]]


@pytest.mark.parametrize(("figure", "value"), COST.items())
def test_a_budget_passes_at_the_cost_and_fails_below_it(edgeconform, figure, value):
    name = figure.replace("_", "-")
    assert edgeconform(*CHECK, product(), f"--max-{name}={value}") == 0
    assert edgeconform(*CHECK, "m.onnx", f"--max-{name}={value - 1}", "--json") == 1
    assert rules(edgeconform) == [("policy", f"coverage.{name}")]
    gate(f"max_{figure} = {value}")
    assert edgeconform("check") == 0
    gate(f"max_{figure} = 0")
    assert edgeconform("check") == 1


def test_too_many_multiply_adds_name_the_dearest_op(edgeconform):
    assert edgeconform(*CHECK, product(), "--max-multiply-adds=0.05k") == 1
    assert "expected at most 50; the dearest op is MatMul at node main/0 (48)" in edgeconform.out


def test_a_budget_on_an_unknown_cost_is_unverified_until_it_is_dropped(edgeconform):
    product(rows="N")
    gate("max_multiply_adds = 1e12", "max_ops = 2")
    assert edgeconform("check", "--json") != 0
    assert rules(edgeconform) == [("unverified", "coverage.unknown-cost")]
    gate("max_ops = 2")
    assert edgeconform("check") == 0


@pytest.mark.parametrize(("given", "meant"), [("4.1 M", 4_100_000), ("2g", 2e9), (1.5e9, 1.5e9)])
def test_a_count_may_have_a_multiple(given, meant):
    assert policy_for(backends.get("onnx"), {"max_multiply_adds": given}).max_multiply_adds == meant


@pytest.mark.parametrize("given", ["1,5 G", "3 GB", "", -1, True, float("nan"), float("inf"), [1]])
def test_a_budget_that_is_no_count_is_refused(given):
    with pytest.raises(UsageError, match="max_multiply_adds"):
        policy_for(backends.get("onnx"), {"max_multiply_adds": given})


def test_inspect_shows_the_cost_or_why_it_is_unknown(edgeconform):
    assert edgeconform("inspect", product(), "--json") == 0
    assert COST.items() <= json.loads(edgeconform.out)["cost"]["main"].items()
    assert edgeconform("inspect", "m.onnx") == 0
    assert "96 multiply-adds, 96 peak live bytes, 2 ops" in edgeconform.out
    assert edgeconform("inspect", product(rows="N")) == 0
    assert "unknown multiply-adds, unknown peak live bytes, 2 ops" in edgeconform.out
    assert "x is float32[N,4], with no upper bound" in edgeconform.out


def test_diff_shows_a_change_of_cost(edgeconform):
    assert edgeconform("diff", product("old.onnx", "y = MatMul(x, w)"), product()) == 1
    assert "cost multiply-adds: 48 -> 96 (+100.0%)" in edgeconform.out
    assert "peak live bytes" not in edgeconform.out
    assert edgeconform("diff", "old.onnx", product(rows="N")) == 1
    assert "cost multiply-adds: 48 -> unknown\n" in edgeconform.out


def test_reports_show_the_cost_with_its_budget(edgeconform):
    assert edgeconform(*CHECK, product(), "--markdown=r.md") == 0
    assert "| 96 | 96 | 2 |" in Path("r.md").read_text()
    assert edgeconform(*CHECK, "m.onnx", "--max-peak-bytes=1kB", "--report=r.html") == 0
    assert '<td class="number">96 of 1,000</td>' in Path("r.html").read_text()


def test_a_manifest_holds_no_cost(edgeconform):
    product()
    gate('manifest = "m.json"', "max_ops = 2")
    assert edgeconform("check", "--update") == 0
    assert "cost" not in Path("m.json").read_text()


def test_counting_needs_no_heavy_import_and_happens_only_for_a_budget(edgeconform):
    script = """
import sys
from pytest_edgeconform.cli.main import main
checks = [
    ["check", "--static", f"models/net.{suffix}", "--backend", backend]
    for suffix, backend in (("pte", "webgpu"), ("tflite", "litert-gpu"))
]
assert [main(check) for check in checks] == [0, 0]
assert "pytest_edgeconform.formats.cost" not in sys.modules
assert [main([*check, "--max-multiply-adds=1"]) for check in checks] == [1, 1]
assert not {"torch", "numpy", "onnx"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
