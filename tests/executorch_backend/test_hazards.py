"""Faults of the WebGPU runtime that only some inputs meet."""

import pytest
import torch
from torch import nn

from pytest_edgeconform.backends.executorch.reference import ReferenceRunner
from pytest_edgeconform.checks.findings import Kind, Refused
from tests.executorch_backend.cases import HEADS, IDS, MAP, POSITIVE, ROW, X, vk
from tests.executorch_backend.programs import Table, arrays, assert_close, lower, randn

LOWEST, MASK = torch.finfo(torch.float32).min, randn(1, 2, 5, 5)


def with_row(tensor, value):
    return tensor.index_fill(-2, torch.tensor([0, 1]), value)


def symmetric(x):
    ops, how = torch.ops.quantized_decomposed, (1 / 64, 0, -127, 127, torch.int8)
    return ops.quantize_per_tensor(x, *how)


#: Each is healthy on these inputs.
CASES = {
    "softmax": (lambda x: x.softmax(-1), X.index_fill(-1, torch.tensor(0), LOWEST)),
    "attention": (vk.sdpa, *HEADS, with_row(MASK, -1e4).round()),
    "index": (lambda x, ids: x[ids], ROW, IDS[0]),
    "pool": (nn.MaxPool2d(2), MAP),
    "pow": (torch.pow, POSITIVE, X.round()),
    "floor": (lambda x, y: x.div(y, rounding_mode="floor"), X, POSITIVE),
    "group norm": (nn.GroupNorm(2, 4), MAP + 3),
    "quantize": (symmetric, (X.clamp(-1, 1) * 100).round() / 64),
    "ids": (lambda ids: ids.float(), IDS),
    "unused": (lambda x, y: torch.where(x > 0, x**y, 0.0), POSITIVE, X.round()),
}

FAULTS = [
    ("softmax-masked-line", "softmax", [with_row(X, LOWEST)]),
    ("sdpa-masked-row", "attention", [*HEADS, with_row(MASK, LOWEST)]),
    ("negative-index", "index", [ROW, -IDS[0]]),
    ("max-pool-infinity", "pool", [with_row(MAP, -torch.inf)]),
    ("pow-negative-base", "pow", [-POSITIVE, X.round()]),
    ("pow-zero-base", "pow", [X * 0, X * 0]),
    ("floor-divide-rounding", "floor", [X * 0 + 1, X * 0 + 0.1]),
    ("group-norm-cancellation", "group norm", [MAP + 1000]),
    ("quantized-saturation", "quantize", [X * 100]),
    ("int64-range", "ids", [IDS << 40]),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    module = Table(CASES)
    path = tmp_path_factory.mktemp("hazards") / "net.pte"
    runner = ReferenceRunner(lower(path, module, module.inputs))

    def run(**changed):
        table = Table({n: (case[0], *changed.get(n, case[1:])) for n, case in CASES.items()})
        return table.by_case(runner.run(arrays(table.inputs), "forward"))

    return run


def test_healthy_inputs_pass(run):
    for sides in run().values():
        assert_close(*sides)


@pytest.mark.parametrize(("rule", "case", "inputs"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_fault_is_named(run, rule, case, inputs):
    with pytest.raises(Refused) as caught:
        run(**{case: inputs})
    (finding,) = caught.value.findings
    assert (finding.kind, finding.rule) == (Kind.WRONG, f"webgpu.{rule}")
    assert finding.where


def test_a_fault_that_reaches_no_output_is_no_finding(run):
    assert_close(*run(unused=[X, X.round()])["unused"])
