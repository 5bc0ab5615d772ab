"""Remedies for what ExecuTorch needs of any program, and for its reference executor."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, schema, to_edge
from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from pytest_edgeconform.backends.executorch.reference import calls
from pytest_edgeconform.backends.executorch.runtime import RUNNER_VARIABLE, RUNTIME
from pytest_edgeconform.backends.executorch.webgpu_runner import KNOWN_ANSWER
from pytest_edgeconform.cli import probes
from pytest_edgeconform.formats import pte
from pytest_edgeconform.formats import xnnpack as xnnpack_format
from pytest_edgeconform.profiles import webgpu
from pytest_edgeconform.profiles.executorch import kernels
from tests.executorch_backend.programs import Fn, export, lower, randn
from tests.executorch_backend.test_versions import NEWER
from tests.remedies.following import follows, printed

XNNPACK, X = Path(probes.__file__).with_name("xnnpack.pte"), randn(2, 8)
LOCAL_RUNNER = Path(__file__).parents[1] / "webgpu" / "local_runner.py"


@pytest.fixture(autouse=True)
def _no_named_runner(monkeypatch):
    monkeypatch.delenv(RUNNER_VARIABLE, raising=False)


def edited(change, source=KNOWN_ANSWER):
    file = deserialize_pte_binary(source.read_bytes())
    change(file.program)
    Path("m.pte").write_bytes(bytes(serialize_pte_binary(file, extract_delegate_segments=True)))
    return "m.pte"


def first_tensor(**fields):
    def change(program):
        value = program.execution_plan[0].values[0]
        value.val = replace(value.val, **fields)

    return change


def emitted(module, *inputs, **config):
    program = to_edge(export(module, inputs)).to_executorch(ExecutorchBackendConfig(**config))
    Path("m.pte").write_bytes(program.buffer)
    return program


@follows(rule="executorch.delegate")
def test_a_delegate_of_another_backend(check):
    yield check(XNNPACK, "portable", static=True)
    yield check(XNNPACK, "xnnpack", static=True)


@follows("lower it with this backend's partitioner", rule="coverage.delegate")
def test_a_file_with_another_delegate(check):
    yield check(XNNPACK, "webgpu", static=True)
    yield check(KNOWN_ANSWER, "webgpu", static=True)


@follows(rule="executorch.unbounded-shape")
def test_a_size_with_no_bound(check):
    for kind in ("DYNAMIC_UNBOUND", "DYNAMIC_BOUND"):
        change = first_tensor(shape_dynamism=schema.TensorShapeDynamism[kind])
        yield check(edited(change, XNNPACK), "xnnpack", static=True)


@follows(rule="executorch.schema-version")
def test_another_schema(check):
    yield check(edited(lambda program: setattr(program, "version", 1)), "webgpu", static=True)
    yield check(KNOWN_ANSWER, "webgpu", static=True)


@follows(rule="executorch.old-constants")
def test_constants_in_an_old_layout():
    model = pte.read(XNNPACK)
    for details in ({"old_constants": True}, {}):
        found = replace(model, details={**model.details, **details})
        yield printed(kernels("1.5", ["XnnpackBackend"]).findings(found))


@follows(rule="executorch.newer-node")
def test_a_node_of_a_later_version():
    profile = kernels("1.5", ["VulkanBackend", "XnnpackBackend"])
    yield from (printed(profile.findings(pte.read(path))) for path in (NEWER, XNNPACK))


@follows(rule="executorch.xnnpack-node")
def test_a_node_that_no_profile_knows(check, monkeypatch):
    """The file is a healthy one, of which the reader is made to forget every kind of node."""
    monkeypatch.setattr(xnnpack_format, "_NODES", {})
    yield check(XNNPACK, "xnnpack", static=True)
    yield check(XNNPACK, "xnnpack")


@follows(rule="executorch.custom-kernel")
def test_a_kernel_that_only_the_bindings_have(check, monkeypatch):
    """The profile is made to take the wheel's own kernel for a copy for an app's."""
    emitted(Fn(lambda x: x.double().float()), X)
    facts = kernels(RUNTIME.own(), ()).edition.facts
    own = [name for name in facts["kernels"] if name.startswith("aten::")]
    monkeypatch.setitem(facts, "kernels", own)
    monkeypatch.setattr("pytest_edgeconform.profiles.executorch.added_later", lambda *_: "")
    yield check("m.pte", "portable", static=True)
    yield check("m.pte", "portable")


@follows("put its .ptd file beside it", "…, as ….ptd", rule="executorch.missing-data")
def test_weights_in_a_file_that_is_missing(check):
    program = emitted(torch.nn.Linear(8, 4), X, external_constants=True)
    yield check("m.pte", "portable", static=True)
    program.write_tensor_data_to_file(".")
    next(Path().glob("*.ptd")).rename("m.ptd")
    yield check("m.pte", "portable", static=True)


@follows("if the file was damaged")
def test_a_file_that_the_loader_refuses(check):
    unbounded = first_tensor(shape_dynamism=schema.TensorShapeDynamism.DYNAMIC_UNBOUND)
    yield check(edited(unbounded), "webgpu")
    yield check(shutil.copy(KNOWN_ANSWER, "m.pte"), "webgpu")


class Running(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((2, 8), 5.0))

    def forward(self, x):
        return self.total.add_(x) * 2


@follows("if its initial value matters")
def test_a_buffer_that_lost_its_initial_value(check):
    np.savez("g.npz", input_0=X.numpy(), output_0=2 * (X.numpy() + 5))
    for passes in ([], [InitializedMutableBufferPass(["total"])]):
        emitted(Running(), X, passes=passes)
        yield check("m.pte", "portable", golden="g.npz", repeat=False)


@follows("make the tensor contiguous before export")
def test_an_input_in_another_layout(check):
    image, inputs = randn(1, 2, 3, 4), ["float32[1,2,3,4]"]
    for layout in (torch.channels_last, torch.contiguous_format):
        emitted(Fn(torch.relu), image.contiguous(memory_format=layout))
        yield check("m.pte", "portable", static=True, inputs=inputs)


@pytest.fixture
def doubling(check, tmp_path):
    """Checks ``x + x``, which the stand-in for ``executor_runner`` computes too."""
    lower(tmp_path / "m.pte", Fn(lambda x: x + x), [X])
    np.savez("g.npz", input_0=X.numpy(), output_0=2 * X.numpy())
    (runner := tmp_path / "runner").write_text(f"#!{sys.executable}\n{LOCAL_RUNNER.read_text()}")
    runner.chmod(0o755)

    def text(real, **keys):
        settings = {"runner": runner} if real else {}
        return check("m.pte", "webgpu", golden="g.npz", settings=settings, **keys)

    return text


@follows("check it where that runtime or device is")
def test_evidence_from_the_reference_executor(doubling):
    yield from (doubling(real, require="runtime") for real in (False, True))


@follows("check it on the real runtime")
def test_an_op_that_the_reference_executor_lacks(doubling, monkeypatch):
    monkeypatch.setattr(calls, "known", lambda op: False)
    yield from (doubling(False), doubling(True, repeat=False))


@follows(rule="webgpu.unjudged")
def test_an_op_that_the_profile_has_no_rules_for(doubling, monkeypatch):
    monkeypatch.delitem(webgpu.OPS, "aten.add.Tensor")
    yield from map(doubling, (False, True))
