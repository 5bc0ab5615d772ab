"""The xnnpack and portable backends, on ExecuTorch's own runtime."""

import os
import signal
from contextlib import closing

import numpy as np
import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from torch import nn

from pytest_edgeconform import backends
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.executorch import taps
from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.checks.findings import Kind, Level, Refused
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats import pte
from pytest_edgeconform.worker import WorkerDied
from tests.executorch_backend.cases import IDS, MAP, X
from tests.executorch_backend.programs import Fn, arrays, assert_close, eager, export, lower, randn

CHANNELS_LAST = MAP.contiguous(memory_format=torch.channels_last)
METHODS = {
    "channels_last": (nn.Conv2d(4, 4, 3), [CHANNELS_LAST]),
    "dynamic": (nn.Linear(8, 4), [X], ({1: torch.export.Dim("rows", min=2, max=6)},)),
    "integers": (Fn(lambda e, ids, on: (e(ids), ids * on), nn.Embedding(3, 8)), [IDS, IDS > 0]),
}


def opened(model, name):
    backend = backends.get(name)
    return closing(Artifact(model, backend, backend.settings(), backend.policy))


def rules(result):
    return {(finding.kind, finding.rule) for finding in result.findings}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Several methods, with the weights of the CPU kernels in a data file."""
    path = tmp_path_factory.mktemp("many") / "net.pte"
    emitted = to_edge_transform_and_lower(
        {name: export(*method) for name, method in METHODS.items()},
        partitioner=[XnnpackPartitioner()],
        constant_methods={"width": 8},
    ).to_executorch(ExecutorchBackendConfig(external_constants=True))
    path.write_bytes(emitted.buffer)
    emitted.write_tensor_data_to_file(str(path.parent))
    with opened(pte.read(path), "xnnpack") as artifact:
        yield artifact


def test_a_healthy_file_passes_at_the_level_of_the_runtime(many):
    assert many.model.data_files
    for result in (many.check_coverage(), many.check_rules(static=True), many.check_load()):
        assert result.passed, result.describe()
    assert many.check_load().level is Level.RUNTIME


@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_what_pytorch_gives(many, method):
    module, inputs, *_ = METHODS[method]
    row_major = arrays(tensor.contiguous() for tensor in inputs)
    assert_close(many.run(row_major, method), eager(module, inputs))


def test_the_layout_is_in_the_contract(many):
    graph = many.graph("channels_last")
    assert [tensor.dim_order for tensor in graph.inputs + graph.outputs] == [(0, 2, 3, 1)] * 2


def test_a_method_that_returns_a_number(many):
    assert many.run([], "width") == [np.int64(8)]


def test_a_dynamic_size_runs_up_to_its_bound(many):
    for rows in (6, 2):
        x = randn(2, rows, 8)
        assert_close(many.run(arrays([x]), "dynamic"), eager(METHODS["dynamic"][0], [x]))
    with pytest.raises(UsageError, match=r"up to \[2, 6, 8\]"):
        many.run(arrays([randn(2, 7, 8)]), "dynamic")


def test_a_run_that_fails_gives_the_runtimes_reason_and_the_op(many):
    with pytest.raises(Refused, match="indices") as caught:
        many.run(arrays([IDS + 9, IDS > 0]), "integers")
    assert caught.value.findings[0].op == "aten.embedding.default"
    test_each_method_gives_what_pytorch_gives(many, "integers")


def test_missing_weights_are_unverified(many, tmp_path):
    (path := tmp_path / "net.pte").write_bytes(many.model.path.read_bytes())
    with opened(pte.read(path), "xnnpack") as artifact:
        for result in (artifact.check_rules(), artifact.check_load()):
            assert rules(result) == {(Kind.UNVERIFIED, "executorch.missing-data")}


def test_layers_on_xnnpack(table):
    module, model = table("layers", "xnnpack")
    with opened(model, "xnnpack") as artifact:
        assert artifact.check_coverage().passed
        assert "aten.native_layer_norm.default" in model.op_counts(delegated=False)
        for sides in module.by_case(artifact.run(arrays(module.inputs))).values():
            assert_close(*sides)


def test_the_taps_follow_nodes_that_later_versions_delegate(tmp_path):
    """From 1.7, these are a depth-to-space node and a mean over any axes."""
    spread = nn.ConvTranspose2d(4, 4, 2, stride=2, groups=4)
    module = Fn(lambda up, x: up(x).mean(1, keepdim=True).mean((0, 2)).tanh(), spread)
    model = lower(tmp_path / "net.pte", module, [MAP], "xnnpack")
    *_, (_, _, outputs) = taps.steps(model, arrays([MAP]), "forward")
    assert_close(outputs, eager(module, [MAP]))
    if RUNTIME.own().startswith("1.7."):
        assert {49, 50} <= {node.attributes.get("kind") for node in model.nodes()}


def test_a_crash_is_one_error_here(table):
    module, model = table("movement", "portable")
    with opened(model, "portable") as artifact:
        for sides in module.by_case(artifact.run(arrays(module.inputs))).values():
            assert_close(*sides)
        os.kill(artifact.runner._worker.pid, signal.SIGSEGV)
        with pytest.raises(WorkerDied, match="signal 11"):
            artifact.run(arrays(module.inputs))


def test_int8_on_xnnpack(tmp_path):
    module = nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU())
    model = lower(tmp_path / "net.pte", module, [MAP], "xnnpack", quantize="int8")
    assert "int8" in {tensor.dtype for node in model.nodes() for tensor in node.tensors()}
    with opened(model, "xnnpack") as artifact:
        assert_close(artifact.run(arrays([MAP])), eager(module, [MAP]), error=0.03)


def test_xnnpack_needs_its_delegate_and_portable_has_none(table):
    with opened(table("layers", "portable")[1], "xnnpack") as artifact:
        assert rules(artifact.check_coverage()) == {(Kind.FALLBACK, "coverage.delegate")}
    with opened(table("layers", "xnnpack")[1], "portable") as artifact:
        assert rules(artifact.check_rules(static=True)) == {(Kind.REFUSED, "executorch.delegate")}


def test_an_op_with_no_kernel_is_refused_by_the_profile_and_by_the_runtime(tmp_path):
    pool = Fn(lambda x: nn.functional.adaptive_avg_pool3d(x, 3))
    model = lower(tmp_path / "net.pte", pool, [MAP], "portable")
    with opened(model, "portable") as artifact:
        for result in (artifact.check_rules(static=True), artifact.check_load()):
            assert rules(result) == {(Kind.REFUSED, "executorch.missing-kernel")}
            assert "at programs.py:" in result.describe()
