"""Mutated buffers, and the initial values that ExecuTorch drops."""

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn

from pytest_edgeconform.backends.executorch.reference import ReferenceRunner
from pytest_edgeconform.checks.findings import Kind
from pytest_edgeconform.formats import pte
from pytest_edgeconform.profiles.executorch import lost_initial_values
from tests.executorch_backend.programs import Fn, export

pytestmark = pytest.mark.filterwarnings("ignore:Mutation on a buffer")
X = torch.arange(4.0)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((4,), 5.0))

    def forward(self, x):
        return self.total.add_(x) * 2


def written(folder, module, **config):
    program = to_edge(export(module, [X])).to_executorch(ExecutorchBackendConfig(**config))
    (folder / "net.pte").write_bytes(program.buffer)
    return pte.read(folder / "net.pte")


def test_a_lost_initial_value_is_named_and_the_remedy_keeps_it(tmp_path):
    def net():
        return Fn(lambda total, x: total(x), Total())

    lost = written(tmp_path, net(), emit_mutable_buffer_names=True)
    (cause,) = lost_initial_values(lost, "forward")
    assert cause.kind is Kind.CAUSE
    assert "buffer parts.0.total, float32[4]" in cause.message
    assert "InitializedMutableBufferPass(['parts_0_total'])" in cause.remedy

    kept = written(tmp_path, net(), passes=[InitializedMutableBufferPass(["parts_0_total"])])
    assert lost_initial_values(kept, "forward") == []
    assert ReferenceRunner(kept).run([X.numpy()], "forward")[0].tolist() == [10, 12, 14, 16]


def test_a_buffer_without_a_name_is_given_by_its_shape(tmp_path):
    (cause,) = lost_initial_values(written(tmp_path, Total()), "forward")
    assert "a mutated buffer, float32[4]" in cause.message


def test_views_and_loops_are_not_taken_for_buffers(tmp_path):
    def rows(x):
        return torch._higher_order_ops.map(lambda row: row.sin(), (x + 1).view(2, 2))

    assert lost_initial_values(written(tmp_path, Fn(rows)), "forward") == []
