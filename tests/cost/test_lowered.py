"""The multiply-adds of lowered files, against torch's count of the model that they came from."""

import pytest
import torch
from torch import nn

from pytest_edgeconform import backends
from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.formats import reader
from pytest_edgeconform.formats.cost import cost_of
from tests.cost.layers import counted_by_torch, layers
from tests.executorch_backend import quantized_cases
from tests.executorch_backend.programs import Table, export, lower, randn


@pytest.mark.parametrize("name", ["portable", "xnnpack", "webgpu", "litert-gpu", "onnx"])
def test_a_file_has_the_multiply_adds_that_torch_counts(name, tmp_path):
    backend, module = backends.get(name), Table(layers()).eval()
    inputs, path = module.inputs, tmp_path / f"layers.{backend.format}"
    names = [
        tuple(f"{side}{at}" for at in range(len(ends)))
        for side, ends in (("x", inputs), ("y", module.cases))
    ]
    job = Job(
        export(module, inputs),
        module,
        *names,
        ({},) * len(inputs),
        {},
        backend.settings(),
        (),
        path,
    )
    lowerer = backend.load_lowerer()
    lowerer.preload(job.settings)
    lowerer.lower(job)
    model = reader.read(path)
    cost = cost_of(model)
    assert cost.unknown == {}
    assert cost.multiply_adds == counted_by_torch(module, inputs)
    assert cost.ops == sum(model.op_counts().values())


def test_packed_int8_layers_count_as_their_float_originals(tmp_path):
    floats = Table(quantized_cases.int8_cases())
    expected = counted_by_torch(floats, floats.inputs)
    module, *inputs = quantized_cases.calibrated(floats, *floats.inputs)
    model = lower(tmp_path / "int8.pte", module, inputs)
    assert "et_vk.q8ta_conv2d_transposed.default" in model.op_counts()
    assert cost_of(model).multiply_adds == expected


@pytest.mark.parametrize("backend", ["portable", "xnnpack", "webgpu"])
def test_a_dynamic_size_counts_at_its_upper_bound(backend, tmp_path):
    rows = ({0: torch.export.Dim("rows", max=50)},)
    module = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 4))
    cost = cost_of(lower(tmp_path / "m.pte", module, [randn(3, 8)], backend, rows))
    assert cost.multiply_adds == 50 * (8 * 16 + 16 * 4)
    # A delegate holds its caller's input and output throughout.
    assert cost.peak_bytes == 4 * 50 * (8 + 16 + (0 if backend == "portable" else 4))


def test_a_view_in_planned_memory_keeps_its_base_alive_and_adds_nothing(tmp_path):
    module = Table({"view": (lambda x: x.exp().view(10, 10).sin().cos(), randn(100))})
    assert cost_of(lower(tmp_path / "m.pte", module, module.inputs, "portable")).peak_bytes == 800
