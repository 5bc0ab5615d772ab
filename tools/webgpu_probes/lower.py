"""Turns a line of probes.txt into a ``.pte`` and its golden."""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from executorch.backends.vulkan.patterns import rope, rope_hf
from executorch.backends.vulkan.quantizer import vulkan_quantizer as vulkan
from executorch.backends.webgpu.partitioner import WebGPUPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import nn
from torch.utils._pytree import tree_leaves
from torchao import quantization
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from pytest_edgeconform.backends.executorch.shortcuts import shortcuts
from pytest_edgeconform.backends.executorch.vulkan_lowering import _patterns_on_demand

#: A dynamic dimension is exported at 8, and its golden has this size.
SMALLER = 6
_DECOMPOSED = torch.ops.quantized_decomposed


def _random_weights(module: nn.Module) -> nn.Module:
    for parameter in module.parameters():
        parameter.data = torch.randn_like(parameter)
    return module


def _random_statistics(norm: nn.Module) -> nn.Module:
    norm.running_mean = torch.randn_like(norm.running_mean)
    norm.running_var = torch.rand_like(norm.running_var) + 0.5
    return _random_weights(norm)


#: The names that a probe may use.
VOCABULARY = {
    "torch": torch,
    "nn": nn,
    "F": nn.functional,
    "S": nn.Sequential,
    "A": torch.ops.et_vk.sdpa.default,
    "CL": torch.channels_last,
    "HF": rope_hf.HfRotaryEmbeddingPattern,
    "LL": rope.RotaryEmbeddingPattern,
    "QD": _DECOMPOSED,
    "QDQ": lambda x, *how: _DECOMPOSED.dequantize_per_tensor(
        _DECOMPOSED.quantize_per_tensor(x, *how), *how
    ),
    "r": lambda *shape: torch.randn(shape),
    "u": lambda *shape: torch.rand(shape) + 0.5,
    "i": lambda *shape: torch.randint(0, 9, shape, dtype=torch.int32),
    "l": lambda end, *shape: torch.randint(0, end, shape),
    "b": lambda *shape: torch.rand(shape) > 0.5,
    "rnd": _random_weights,
    "bn": _random_statistics,
}


class Probe(nn.Module):
    def __init__(self, expression: str, members: dict) -> None:
        super().__init__()
        self.expression, self.members = expression, list(members)
        for name, member in members.items():
            (self.register_buffer if torch.is_tensor(member) else self.add_module)(name, member)

    def forward(self, *inputs: torch.Tensor) -> object:
        members = {name: getattr(self, name) for name in self.members}
        return eval(self.expression, VOCABULARY | members | dict(zip("xyzw", inputs, strict=False)))


def _quantized(module: nn.Module, inputs: tuple, scheme: str) -> nn.Module:
    group = quantization.PerGroup(32)
    if scheme in ("g4", "emb", "8da4w"):
        config = (
            quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, group)
            if scheme == "8da4w"
            else quantization.IntxWeightOnlyConfig(torch.int4, group)
        )
        quantization.quantize_(module, config, lambda m, _: isinstance(m, nn.Linear | nn.Embedding))
        return module
    if scheme in ("w4", "w8"):
        config = vulkan.get_symmetric_quantization_config(weight_bits=int(scheme[1]))
        quantizer = vulkan.VulkanQuantizer().set_global(config)
    else:
        config = xnnpack.get_symmetric_quantization_config(
            is_per_channel=scheme != "tensor", is_dynamic=scheme == "dynamic"
        )
        config = replace(config, output_activation=None) if scheme == "fout" else config
        quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
    prepared = prepare_pt2e(torch.export.export(module, inputs).module(), quantizer)
    prepared(*inputs)
    return convert_pt2e(prepared)


def lower(file: Path, expression: str, examples: str, extras: str = "") -> None:
    torch.manual_seed(zlib.crc32(file.stem.encode()))
    inputs, members = eval(f"({examples},), dict({extras})", dict(VOCABULARY))
    axes, scheme, options = (members.pop(key, {}) for key in ("dyn", "q", "opt"))
    module = Probe(expression, members).eval()
    module = _quantized(module, inputs, scheme) if scheme else module
    size = torch.export.Dim("n", min=3, max=8)
    shapes = tuple({axes[at]: size} if at in axes else None for at in range(len(inputs)))
    program = torch.export.export(
        module, tuple(x.clone() for x in inputs), dynamic_shapes=(shapes,) if axes else None
    )
    config = EdgeCompileConfig(_check_ir_validity=not file.stem.startswith("q_"))
    with shortcuts(), _patterns_on_demand():
        edge = to_edge_transform_and_lower(
            program, partitioner=[WebGPUPartitioner(options)], compile_config=config
        )
        file.write_bytes(edge.to_executorch().buffer)
    inputs = [x.narrow(axes[at], 0, SMALLER) if at in axes else x for at, x in enumerate(inputs)]
    outputs = tree_leaves(module(*(x.clone() for x in inputs)))
    arrays = {
        f"{side}_{position}": tensor.detach().contiguous().numpy()
        for side, tensors in (("input", inputs), ("output", outputs))
        for position, tensor in enumerate(tensors)
    }
    np.savez(file.with_suffix(".npz"), **arrays)
