from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.backends.executorch import lower_xnnpack
from pytest_edgeconform.backends.executorch.quantize import quantize, simulated
from pytest_edgeconform.backends.qnn import QNN, lowering
from pytest_edgeconform.checks.metrics import METRICS
from pytest_edgeconform.errors import UsageError
from tests.qnn.nets import Net, image


def exported(module):
    return torch.export.export(module.eval(), (torch.tensor(image(0)),))


def sqnr(module, reference, array):
    with torch.no_grad():
        return METRICS["sqnr"](*(m(torch.tensor(array)).numpy() for m in (module, reference)))


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net().eval()


def test_minmax_ranges_cover_every_sample_and_averaged_ones_the_first(net):
    samples = [[image(0, scale=0.1)], [image(1)]]
    scores = {
        ranges: sqnr(
            simulated(exported(net), lowering.quantizer(QNN.settings({"ranges": ranges})), samples),
            net,
            image(1),
        )
        for ranges in ("minmax", "average")
    }
    assert scores["average"] < 15 < 25 < scores["minmax"] < 60


def test_the_float_program_keeps_its_weights():
    module = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3))
    module[1].running_var.fill_(4)
    program = exported(module)
    before = {name: tensor.clone() for name, tensor in program.state_dict.items()}
    simulated(program, lowering.quantizer(QNN.settings()), [[image(0)]])
    torch.testing.assert_close(dict(program.state_dict), before, rtol=0, atol=0)


def test_a_dynamic_axis_stays_dynamic(net, tmp_path):
    batch = np.concatenate([image(0), image(1)])
    shapes = ({0: torch.export.Dim("n", min=1, max=4)},)
    program = torch.export.export(net, (torch.tensor(batch),), dynamic_shapes=shapes)
    job = Job(program, net, ("x",), ("y",), ({0: "n"},), {"n": (1, 4)}, {}, [[batch]], tmp_path)
    quantized = quantize(job, lower_xnnpack.quantizer({})).module()
    assert 20 < sqnr(quantized, net, np.concatenate([batch, image(2)])) < 60
    with pytest.raises(UsageError, match="needs calibration samples"):
        quantize(replace(job, calibration=[]), lower_xnnpack.quantizer({}))


def test_calibration_with_nan_is_refused(net):
    with pytest.raises(UsageError, match="calibration sample 1 has NaN"):
        simulated(exported(net), lower_xnnpack.quantizer({}), [[image(0)], [image(1, np.nan)]])


def test_a_program_that_stays_float_is_not_called_quantized():
    with pytest.raises(UsageError, match="nothing in this program"):
        simulated(
            exported(nn.Softsign()), lower_xnnpack.quantizer({}).set_global(None), [[image(0)]]
        )
