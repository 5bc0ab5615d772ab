"""The ``.pte`` reader against ExecuTorch's own, and on files that are damaged."""

import copy
import random
import re
import resource
import tracemalloc
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from executorch.backends.vulkan.serialization import vulkan_graph_serialize as vulkan
from executorch.backends.xnnpack.serialization import xnnpack_graph_serialize as xnnpack
from executorch.exir import ExecutorchBackendConfig, schema, to_edge
from executorch.exir._serialize._flatbuffer_program import (
    _flatbuffer_to_program,
    _program_to_flatbuffer,
)
from executorch.exir._serialize._program import (
    _ExtendedHeader,
    _insert_flatbuffer_header,
    deserialize_pte_binary,
)
from torch import nn

from pytest_edgeconform import backends
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.executorch import WEBGPU
from pytest_edgeconform.backends.executorch.reference import ReferenceRunner
from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.checks.coverage import coverage_findings
from pytest_edgeconform.errors import EdgeError, FormatError
from pytest_edgeconform.formats import flatbuffer, pte_ops, reader, summary
from pytest_edgeconform.formats import xnnpack as our_xnnpack
from pytest_edgeconform.profiles.executorch import kernels
from tests.executorch_backend.cases import X
from tests.executorch_backend.programs import Fn, arrays, assert_close, eager, export, lower
from tests.formats.hub_cache import cached

#: Written by executorch 1.6.0: ``y = gelu(linear(x, arange(16).view(4, 4) / 16), "tanh")`` and
#: ``y.clamp(0, inf)``, as the methods ``gpu``, ``xnn`` and ``cpu``.
NEWER = Path(__file__).with_name("written_by_1_6.pte")
LINEAR = nn.Linear(8, 4)
ROUNDS = 600


def theirs(model):
    return deserialize_pte_binary(model.path.read_bytes()).program


def payloads(model):
    program = theirs(model)
    places = (delegate.processed.index for delegate in program.execution_plan[0].delegates)
    return [program.backend_delegate_data[place].data for place in places]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return lower(tmp_path_factory.mktemp("plain") / "net.pte", LINEAR, [X], "portable")


@pytest.fixture(scope="module")
def delegated(tmp_path_factory):
    module = Fn(lambda linear, x: torch.cat([linear(x).relu(), x], -1).cumsum(1), LINEAR)
    return lower(tmp_path_factory.mktemp("delegated") / "net.pte", module, [X])


@pytest.fixture
def edited(tmp_path):
    """Writes a program with everything inline, as ExecuTorch did until September 2024."""

    def write(program):
        (path := tmp_path / "net.pte").write_bytes(_program_to_flatbuffer(program).data)
        return path

    return write


def tensors_of(program):
    values = (value.val for value in program.execution_plan[0].values)
    return [value for value in values if isinstance(value, schema.Tensor)]


@pytest.mark.parametrize("backend", ["portable", "xnnpack", "webgpu"])
def test_a_method_is_what_executorch_reads(table, backend):
    model = table("layers", backend)[1]
    (plan,), graph = theirs(model).execution_plan, model.methods["forward"]
    assert [tensor.details["id"] for tensor in graph.inputs] == plan.inputs
    assert [tensor.details["id"] for tensor in graph.outputs] == plan.outputs
    calls = [instruction.instr_args for instruction in plan.chains[0].instructions]
    for node, call in zip(graph.nodes, calls, strict=True):
        assert len(node.args) == len(call.args)
        if node.delegate:
            assert node.delegate.id == plan.delegates[call.delegate_index].id
            assert len(node.inputs) == len(node.delegate.graph.inputs)
        else:
            op = plan.operators[call.op_index]
            assert node.attributes["kernel"] == f"{op.name}.{op.overload}"
        for tensor in node.tensors():
            value = plan.values[tensor.details["id"]].val
            assert tensor.shape == tuple(value.sizes)
            assert tensor.constant == bool(value.data_buffer_idx)


def test_a_vulkan_payload_is_what_executorch_reads(table):
    model = table("movement")[1]
    for delegate, payload in zip(model.delegates(), payloads(model), strict=True):
        graph = vulkan.flatbuffer_to_vk_graph(vulkan.extract_vk_flatbuffer(payload))
        assert [tensor.details["id"] for tensor in delegate.graph.outputs] == graph.output_ids
        for node, call in zip(delegate.graph.nodes, graph.chain, strict=True):
            assert (node.op, len(node.args)) == (call.name, len(call.args))
            for tensor in node.tensors():
                assert tensor.shape == tuple(graph.values[tensor.details["id"]].value.dims)


def test_the_xnnpack_table_follows_the_schema():
    """The position of each kind of node, and of its input and output fields."""
    text = Path(xnnpack.__file__).with_name("schema.fbs").read_text()
    text = "\n".join(line.partition("//")[0] for line in text.splitlines())

    def members(name, separator):
        body = re.search(rf"(?:table|union) {name}\s*{{(.*?)}}", text, re.DOTALL)[1]
        return [member.strip() for member in body.split(separator) if member.strip()]

    for kind, member in enumerate(members("XNodeUnion", ","), 1):
        fields = [f.split(":")[0].strip() for f in members(member.split(":")[-1].strip(), ";")]
        sources, target = our_xnnpack._NODES[kind][1]
        assert re.fullmatch(r"output(_value)?_id", fields[target]), member
        assert all(re.fullmatch(r"(?!output).*_id", fields[at]) for at in sources), member


def test_the_table_of_kernels_is_that_of_the_installed_runtime():
    from executorch.extension.pybindings.portable_lib import _get_operator_names

    assert set(_get_operator_names()) <= set(kernels(RUNTIME.own(), ()).edition.facts["kernels"])
    assert pte_ops.spelling("aten::add.out") == "aten.add.Tensor"
    assert pte_ops.spelling("acme::blur.out") == "acme.blur.default"


def test_a_file_of_the_next_version():
    model = reader.read(NEWER)
    assert [delegate.id for delegate in model.delegates()] == ["VulkanBackend", "XnnpackBackend"]
    assert model.op_counts()["aten.gelu.default"] == 3
    model.methods = {name: model.methods[name] for name in ("gpu", "cpu")}
    x = X[0, :2, :4]
    y = nn.functional.gelu(x @ torch.arange(16.0).view(4, 4).T / 16, approximate="tanh")
    for name in model.methods:
        assert_close(ReferenceRunner(model).run(arrays([x]), name), arrays([y, y.relu()]))


def test_the_old_layout_of_constants(plain, edited):
    program = theirs(plain)
    assert program.constant_buffer[1:]
    assert not program.segments
    runner = ReferenceRunner(reader.read(edited(program)))
    assert_close(runner.run(arrays([X]), "forward"), eager(LINEAR, [X]))


def test_a_payload_of_another_delegate_is_opaque(table, edited):
    program = theirs(model := table("layers", "xnnpack")[1])
    for delegate in program.execution_plan[0].delegates:
        delegate.id = "QnnBackend"
    opaque = reader.read(edited(program))
    assert {(d.id, d.graph) for d in opaque.delegates()} == {("QnnBackend", None)}
    assert [d.size for d in opaque.delegates()] == list(map(len, payloads(model)))
    sides = [[len(n.outputs) for n in one.nodes(delegated=False)] for one in (model, opaque)]
    assert sides[0] == sides[1]


def test_an_xnnpack_node_of_an_unknown_kind_is_unverified(monkeypatch):
    monkeypatch.delitem(our_xnnpack._NODES, 48)
    found = kernels("1.6", ["VulkanBackend", "XnnpackBackend"]).findings(reader.read(NEWER))
    assert [finding.rule for finding in found] == ["executorch.xnnpack-node"]


@pytest.fixture(scope="module")
def separate():
    config = ExecutorchBackendConfig(external_constants=True)
    return to_edge(export(LINEAR, [X])).to_executorch(config)


def write_apart(emitted, folder, data_folder):
    for one in (folder, data_folder):
        one.mkdir(exist_ok=True)
    (path := folder / "net.pte").write_bytes(emitted.buffer)
    emitted.write_tensor_data_to_file(str(data_folder))
    return path, next(data_folder.glob("*.ptd"))


def test_a_data_file_is_found_beside_the_program(separate, tmp_path):
    path, data = write_apart(separate, tmp_path, tmp_path)
    model = reader.read(path)
    assert model.data_files == (data,)
    assert_close(ReferenceRunner(model).run(arrays([X]), "forward"), eager(LINEAR, [X]))
    data.write_bytes(data.read_bytes()[:-200])
    with pytest.raises(FormatError, match=r"\.ptd is truncated or corrupt"):
        reader.read(path)


@pytest.mark.parametrize("xet", [True, False])
def test_a_data_file_is_found_in_a_hub_cache(separate, tmp_path, xet):
    path, data = write_apart(separate, tmp_path, tmp_path)
    data = cached(tmp_path / "hub", data.name, data.read_bytes())
    model = reader.read(cached(tmp_path / "hub", path.name, path.read_bytes(), xet=xet))
    assert model.data_files == (data,)


def test_a_data_file_elsewhere_is_read_only_if_it_is_named(separate, tmp_path):
    path, data = write_apart(separate, tmp_path / "model", tmp_path / "other")
    path.with_suffix(".ptd").symlink_to(data)
    model = reader.read(path)
    assert (model.data_files, sorted(model.details["missing_data"])) == ((), ["bias", "weight"])
    assert reader.read(path, [data]).data_files == (data,)


def test_two_data_files_with_the_same_key_are_not_guessed_between(separate, tmp_path):
    path, data = write_apart(separate, tmp_path, tmp_path)
    (tmp_path / "older.ptd").write_bytes(data.read_bytes())
    assert reader.read(path).details["missing_data"]


def test_weights_are_not_read(plain, tmp_path):
    """The same graph with a constant of 1 GB, in a sparse file."""
    small = plain.path.read_bytes()
    program = _flatbuffer_to_program(small)
    next(t for t in tensors_of(program) if t.data_buffer_idx).sizes = [1 << 14, 1 << 14]
    program.segments[0].size += 1 << 30
    body, base = _program_to_flatbuffer(program).data, 1 << 16
    header = _ExtendedHeader(len(body) + 32, base, program.segments[0].size).to_bytes()
    with (path := tmp_path / "net.pte").open("wb") as file:
        file.write(_insert_flatbuffer_header(body, r"ET\d\d", header.ljust(32, b"\0")))
        file.truncate(base + program.segments[0].size)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    tracemalloc.start()
    model = reader.read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(t.numel for node in model.nodes() for t in node.tensors() if t.constant) == 1 << 28
    assert peak < 1 << 20
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 500


def _rank_17(program):
    tensors_of(program)[0].sizes = [1] * 17


def _nested_list(program):
    values = program.execution_plan[0].values
    at = next(i for i, value in enumerate(values) if isinstance(value.val, schema.IntList))
    values[at].val.items[0] = at


def _short_constant(program):
    program.constant_buffer[1].storage = b"\0" * 4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_rank_17, "rank 17, past the limit of 16"),
        (_nested_list, "past the limit on nesting"),
        (_short_constant, "a constant needs .* bytes, and there are 4"),
        (lambda p: p.execution_plan.clear(), "no methods"),
        (lambda p: p.execution_plan.append(copy.copy(p.execution_plan[0])), "two methods named"),
        (lambda p: p.execution_plan[0].outputs.append(9999), "refers to value 9999"),
    ],
)
def test_a_program_that_makes_no_sense(plain, edited, damage, message):
    damage(program := theirs(plain))
    with pytest.raises(FormatError, match=message):
        reader.read(edited(program))


def test_the_count_of_entries_is_limited(plain, monkeypatch):
    monkeypatch.setattr(flatbuffer, "MAX_COST", 100)
    with pytest.raises(FormatError, match="past the limit of 100 entries"):
        reader.read(plain.path)


def test_every_truncation_is_an_error(delegated, tmp_path):
    whole, path = delegated.path.read_bytes(), tmp_path / "net.pte"
    for size in (*range(8, len(whole), 37), len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(FormatError, match=r"net\.pte is truncated"):
            reader.read(path)


def _judge(path):
    model = reader.read(path)
    for name in ("webgpu", "xnnpack"):
        backend = backends.get(name)
        coverage_findings(model, backend.policy)
        backend.load_profile(backend.settings()).findings(model)
    summary.manifest(model)
    return model


def open_reference(model, settings, policy):
    return ReferenceRunner(model)


@pytest.mark.parametrize("seed", range(2))
def test_a_damaged_file_gets_a_verdict_or_one_error(delegated, tmp_path, seed):
    whole, path = (delegated.path, NEWER)[seed].read_bytes(), tmp_path / "net.pte"
    chance = random.Random(seed)
    reference = replace(WEBGPU, runner=f"{__name__}:open_reference")
    refused = 0
    for _ in range(ROUNDS):
        damaged = bytearray(whole)
        for _ in range(chance.choice((1, 1, 2, 8))):
            damaged[chance.randrange(len(whole))] = chance.choice((0, 1, 2, 5, 9, 127, 128, 255))
        path.write_bytes(damaged)
        try:
            model = _judge(path)
        except EdgeError:
            refused += 1
            continue
        with suppress(EdgeError):
            Artifact(model, reference, {}, WEBGPU.policy).run(arrays([X]))
    assert 0 < refused < ROUNDS
