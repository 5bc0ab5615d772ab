"""Quantized layers as the quantizers make them, each with its inputs."""

from dataclasses import replace

import torch
from executorch.backends.vulkan.quantizer import vulkan_quantizer
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from torch import nn
from torchao.quantization import (
    Int8DynamicActivationIntxWeightConfig,
    IntxWeightOnlyConfig,
    PerGroup,
    quantize_,
)

from pytest_edgeconform.backends.executorch.quantize import simulated
from tests.executorch_backend.programs import Table, arrays, export, randn, scrambled

MAP, ROWS, IDS = randn(1, 8, 8, 8), randn(4, 64), torch.tensor([[2, 0, 1, 2]])
INT8 = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)


class Frozen(nn.Module):
    """A converted module refuses ``eval()``."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def train(self, mode=True):
        return self

    def forward(self, *inputs):
        return self.module(*inputs)


def calibrated(module, *inputs, quantizer=None, config=INT8):
    quantizer = (quantizer or xnnpack_quantizer.XNNPACKQuantizer)().set_global(config)
    program = export(scrambled(module), inputs)
    return Frozen(simulated(program, quantizer, [arrays(inputs)])), *inputs


def _in_groups(module, config, *inputs):
    quantize_(scrambled(module), config, lambda *_: True)
    return module, *inputs


def _on_levels(op, *inputs):
    """``op`` between a quantize and a dequantize, which is how these ops are reached."""
    ops, levels = torch.ops.quantized_decomposed, (0.05, 3, -128, 127, torch.int8)

    def case(*floats):
        result = op(*(ops.quantize_per_tensor(x, *levels) for x in floats))
        return ops.dequantize_per_tensor(result, 0.04, -2, *levels[2:])

    return case, *inputs


def int8_cases():
    """Still in floats: calibration has a high fixed cost, so they are quantized together."""
    return {
        "convolution": (nn.Conv2d(8, 4, 3, stride=2, padding=1), MAP),
        "grouped": (nn.Conv2d(8, 8, (3, 1), groups=2, bias=False), MAP),
        "odd channels": (nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU()), randn(1, 3, 8, 8)),
        "depthwise": (nn.Conv2d(8, 8, 3, padding=1, groups=8), MAP),
        "pointwise": (nn.Conv2d(8, 4, 1), MAP),
        "transposed": (nn.ConvTranspose2d(8, 4, 2, stride=2), MAP),
        "linear": (nn.Linear(64, 8), ROWS),
        "one row": (nn.Linear(64, 8), ROWS[:1]),
        "add": (torch.add, MAP, MAP.flip(1)),
    }


def cases():
    vk, four_bits = torch.ops.et_vk, IntxWeightOnlyConfig(torch.int4, PerGroup(32))
    dynamic = Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32))
    per_channel = vulkan_quantizer.get_symmetric_quantization_config(weight_bits=4)
    layers, float_result = Table(int8_cases()), replace(INT8, output_activation=None)
    return {
        "int8 layers": calibrated(layers, *layers.inputs),
        "float result": calibrated(nn.Linear(64, 8), ROWS, config=float_result),
        "relu": _on_levels(lambda x: vk.q8ta_relu(x, 0.05, 3, 0.04, -2), MAP),
        "shuffle": _on_levels(lambda x: vk.q8ta_pixel_shuffle(x, 0.05, 3, 25.0, -2, 2), MAP),
        "4-bit channels": calibrated(
            nn.Linear(64, 8, bias=False),
            ROWS,
            quantizer=vulkan_quantizer.VulkanQuantizer,
            config=per_channel,
        ),
        "4-bit groups": _in_groups(nn.Linear(64, 8), four_bits, ROWS),
        "4-bit groups, one row": _in_groups(nn.Linear(64, 8), four_bits, ROWS[:1]),
        "dynamic activations": _in_groups(nn.Linear(64, 8), dynamic, ROWS),
        "embedding": _in_groups(nn.Embedding(3, 64), four_bits, IDS),
    }
