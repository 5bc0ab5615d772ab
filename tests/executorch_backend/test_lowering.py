"""Our lowering writes the bytes of stock lowering, and says where each node came from."""

import gc
import inspect
import logging
from contextlib import nullcontext
from dataclasses import replace
from hashlib import sha256
from importlib.metadata import version
from unittest.mock import Mock

import pytest
import torch
from executorch.backends.vulkan import patterns, vulkan_preprocess
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanSupportedOperators
from executorch.backends.webgpu.partitioner import WebGPUPartitioner
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.backend.utils import WhyNoPartition
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from torch import fx, nn
from torch._subclasses import FakeTensorMode

from pytest_edgeconform import backends
from pytest_edgeconform.backends.executorch import lowering, shortcuts, vulkan_lowering
from pytest_edgeconform.checks.coverage import coverage_findings
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.variant import Variant
from suites.sam2.recipe import recipe as sam2
from tests.executorch_backend.cases import FAMILIES, MAP, X
from tests.executorch_backend.programs import Fn, Table, export, lower, randn

PARTITIONERS = {"webgpu": [WebGPUPartitioner], "xnnpack": [XnnpackPartitioner], "portable": []}


def stock(module, inputs, backend, dynamic=None):
    partitioners = [make() for make in PARTITIONERS[backend]]
    program = export(module, inputs, dynamic)
    return to_edge_transform_and_lower(program, partitioner=partitioners).to_executorch().buffer


def rotated(q, k, cos, sin):
    """The form that the partitioner's rotary pattern matches."""
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return [x * cos + torch.cat((-x[..., 4:], x[..., :4]), -1) * sin for x in (q, k)]


def test_webgpu_bytes_are_those_of_stock_lowering(tmp_path):
    tables = randn(2, 8), randn(2, 8, seed=1)
    names = ("linear", "convolution and norm", "layer norm", "nearest", "attention")
    cases = {name: FAMILIES["layers"][name] for name in names} | FAMILIES["fused"]
    module = Table(cases | {"rope": (rotated, randn(1, 2, 4, 8), randn(1, 2, 2, 8), *tables)})
    model = lower(tmp_path / "net.pte", module, module.inputs)
    assert model.path.read_bytes() == stock(module, module.inputs, "webgpu")


@pytest.mark.parametrize("backend", ["xnnpack", "portable"])
def test_cpu_bytes_are_those_of_stock_lowering(table, backend):
    module, model = table("movement", backend)
    assert model.path.read_bytes() == stock(module, module.inputs, backend)


def test_sam2_bytes_are_those_of_stock_lowering():
    with Build(Variant(sam2, backends.get("webgpu"))) as build:
        build.files.start(build.variant.programs)
        for name in build.variant.programs:
            program = build.modules.exported(name)
            edge = to_edge_transform_and_lower(program, partitioner=[WebGPUPartitioner()])
            assert sha256(edge.to_executorch().buffer).hexdigest() == build.files.sha256(name)


@pytest.mark.parametrize(("tested", "asked"), [(True, True), (True, False), (False, True)])
def test_shortcuts_need_a_tested_release_and_the_setting(tmp_path, monkeypatch, tested, asked):
    here = tuple(version(name).partition("+")[0] for name in ("executorch", "torch"))
    monkeypatch.setattr(lowering, "TESTED_WITH_SHORTCUTS", {here} if tested else set())
    monkeypatch.setattr(shortcuts, "shortcuts", taken := Mock(return_value=nullcontext()))
    lower(tmp_path / "net.pte", nn.ReLU(), [X], "portable", shortcuts=asked)
    assert taken.called is (tested and asked)


def test_bytes_with_dynamic_sizes_and_another_layout(tmp_path):
    module = Fn(lambda conv, x: (conv(x), conv(x * 2).flatten(2).mT), nn.Conv2d(4, 4, 1))
    inputs = [MAP.contiguous(memory_format=torch.channels_last)]
    dynamic = ({2: torch.export.Dim("height", min=2, max=16)},)
    model = lower(tmp_path / "net.pte", module, inputs, "xnnpack", dynamic)
    assert model.path.read_bytes() == stock(module, inputs, "xnnpack", dynamic)


@pytest.mark.parametrize("name", vulkan_lowering.PATTERN_EDGES)
def test_a_pattern_is_passed_over_only_where_it_cannot_match(name):
    graphs = vulkan_lowering._exported(patterns.fusable_patterns[name].get_graphs_fn)
    edge = vulkan_lowering.PATTERN_EDGES[name]
    assert graphs
    assert all(vulkan_lowering.has_edge(module.graph, *edge) for module in graphs)


def _globals():
    owners = [fx.GraphModule, fx.Node, fx.traceback.NodeSource, torch.export.ExportedProgram]
    owners += [FakeTensorMode, EdgeOpOverload, torch.utils._pytree, torch._export.utils]
    owners += [patterns, vulkan_preprocess, VulkanSupportedOperators, WhyNoPartition]
    members = [
        {name: value for name, value in vars(owner).items() if _is_code(value)}
        for owner in (*owners, *patterns.fusable_patterns.values())
    ]
    return members, gc.get_threshold(), logging.root.manager.disable


def _is_code(value):
    return callable(value) or isinstance(value, property)


def test_nothing_stays_patched_whether_it_succeeds_or_fails(tmp_path):
    before = _globals()
    lower(tmp_path / "net.pte", nn.ReLU(), [X])
    with pytest.raises(Refused, match=r"ExecuTorch cannot lower it: .*linalg_qr") as caught:
        lower(tmp_path / "net.pte", Fn(lambda x: torch.linalg.qr(x)[0]), [X])
    (finding,) = caught.value.findings
    assert (finding.rule, finding.op) == ("executorch.lowering", "aten.linalg_qr.default")
    assert "programs.py:" in finding.where[0]
    assert _globals() == before


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        x = self.linear(x)
        return x.cumsum(-1) + x.softmax(1)


def _place(offset):
    return f"test_lowering.py:{inspect.getsourcelines(Block.forward)[1] + offset}"


@pytest.mark.parametrize(
    ("backend", "op", "reason"),
    [
        ("webgpu", "cumsum", "no operator implementation"),
        ("xnnpack", "cumsum", "no configuration"),
        ("xnnpack", "_softmax", "dim"),
    ],
)
def test_a_fallback_names_its_module_its_line_and_the_reason(tmp_path, backend, op, reason):
    model = lower(tmp_path / "net.pte", nn.Sequential(Block(), Block()), [X], backend)
    strict = replace(backends.get(backend).policy, cpu_kernels=False)
    found = [f for f in coverage_findings(model, strict) if f.op == f"aten.{op}.default"]
    assert [f.where for f in found] == [(f"{block} ({_place(2)})",) for block in (0, 1)]
    assert reason in found[0].message
    inside = [str(node.origin) for node in model.nodes() if node.op == "aten.linear.default"]
    assert sorted(inside) == [f"{block}.linear ({_place(1)})" for block in (0, 1)]


def test_a_partition_of_constants_alone_is_lowered(tmp_path):
    """A roll, as in Swin, computes its indices in a partition that has no other input."""
    module, inputs = Fn(lambda x: x.roll(1, 1).tanh()), (randn(2, 5),)
    model = lower(tmp_path / "net.pte", module, inputs)
    assert "aten.fmod.Scalar" in model.op_counts(delegated=False)
