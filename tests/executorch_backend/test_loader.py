"""Files that ExecuTorch's loader refuses: the reader's verdict on them, and the loader's own."""

import random
from dataclasses import replace

import pytest
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary

from pytest_edgeconform.backends.executorch import WEBGPU, loader
from pytest_edgeconform.backends.executorch.runtime import RUNNER_VARIABLE, RUNTIME
from pytest_edgeconform.backends.executorch.webgpu_runner import KNOWN_ANSWER
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.cli.main import main
from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats import pte
from pytest_edgeconform.profiles.executorch import kernels
from pytest_edgeconform.worker import Worker
from tools.sweep_pte import passing, program_size

HEALTHY = KNOWN_ANSWER.read_bytes()


@pytest.fixture(autouse=True)
def _no_named_runner(monkeypatch):
    monkeypatch.delenv(RUNNER_VARIABLE, raising=False)


@pytest.fixture
def edited(tmp_path):
    def write(change):
        file = deserialize_pte_binary(HEALTHY)
        change(file.program.execution_plan[0])
        path = tmp_path / "net.pte"
        path.write_bytes(bytes(serialize_pte_binary(file, extract_delegate_segments=True)))
        return path

    return write


def tensor(**fields):
    def change(plan):
        plan.values[0].val = replace(plan.values[0].val, **fields)

    return change


def unused(value):
    return lambda plan: plan.values.append(schema.EValue(value))


def ask(path):
    """Puts ``path`` to the loader, though the reader may not take it."""
    with loader.asking(replace(pte.read(KNOWN_ANSWER), path=path), RUNTIME.own()):
        pass


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (tensor(storage_offset=4), "storage offset 4"),
        (tensor(dim_order=[]), "dimension order"),
        (tensor(allocation_info=schema.AllocationDetails(1, 1 << 20, 0)), "outside the memory"),
        (unused(schema.IntList([-1])), "refers to value -1"),
    ],
)
def test_the_reader_refuses_what_the_loader_does(edited, change, message):
    with pytest.raises(FormatError, match=message):
        pte.read(path := edited(change))
    with pytest.raises(Refused, match="the loader of ExecuTorch"):
        ask(path)


def test_a_shape_with_no_bound_is_refused(edited):
    model = pte.read(edited(tensor(shape_dynamism=schema.TensorShapeDynamism.DYNAMIC_UNBOUND)))
    rules = [finding.rule for finding in kernels("1.5", ["VulkanBackend"]).findings(model)]
    assert rules == ["executorch.unbounded-shape"]
    with pytest.raises(Refused, match="Fully dynamic tensor shapes") as caught:
        WEBGPU.open(model, WEBGPU.settings(), WEBGPU.policy)
    assert [finding.rule for finding in caught.value.findings] == ["executorch.load"]


def test_a_header_that_announces_more_than_the_file_holds(tmp_path):
    damaged = bytearray(HEALTHY)
    damaged[33] ^= 64
    (path := tmp_path / "net.pte").write_bytes(damaged)
    with pytest.raises(FormatError, match="the data that its header announces"):
        pte.read(path)


def test_the_loader_takes_every_flipped_bit_that_the_static_check_passes(tmp_path):
    bits = random.Random(0).sample(range(8 * program_size(HEALTHY)), 1500)
    passed = 0
    for _, model in passing(HEALTHY, bits, tmp_path):
        with loader.asking(model, RUNTIME.own()):
            passed += 1
    assert 0 < passed < len(bits)


def test_the_payload_is_verified_too(tmp_path):
    """The reader has no use for the byte that ends a string, and the runtime checks it."""
    (path := tmp_path / "net.pte").write_bytes(HEALTHY.replace(b"relu.default\0", b"relu.default!"))
    with pytest.raises(FormatError, match=r"OperatorCall\.name does not end"):
        pte.read(path)


def test_one_worker_serves_every_file_and_is_replaced_if_it_ends():
    ask(KNOWN_ANSWER)
    first = loader._idle[None]
    ask(KNOWN_ANSWER)
    assert loader._idle[None] is first
    first.close()
    ask(KNOWN_ANSWER)
    assert loader._idle[None].pid != first.pid


def test_bindings_that_do_not_import_are_a_warning(monkeypatch):
    monkeypatch.setattr(loader, "_idle", {None: Worker("absent:Host")})
    with pytest.warns(RuntimeWarning, match="loader is not asked"):
        ask(KNOWN_ANSWER)


def test_a_small_file_that_plans_gigabytes_reaches_no_runner(edited, monkeypatch, capsys):
    monkeypatch.setattr(type(WEBGPU), "open", lambda *_: pytest.fail("it was loaded"))
    path = edited(lambda plan: plan.non_const_buffer_sizes.append(8 << 30))
    assert main(["check", str(path), "--backend", "webgpu"]) == 2
    assert "8,192 MiB" in "".join(capsys.readouterr())
