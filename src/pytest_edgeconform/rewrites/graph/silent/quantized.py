"""Faults that only a quantized program meets."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU, WEBGPU
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant

#: By name, since the op exists only once a quantizer has been imported.
_QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
_INT8 = -128, 127


def _bias_apart(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if bias is None or x.dim() < 3 or not is_constant(weight):
        return NotImplemented
    return functional.linear(x, weight) + bias


keep_linear_rank = GraphRewrite(
    "keep_linear_rank",
    "LiteRT's GPU accelerator miscomputes a Linear with int8 weights that also flattens its rows",
    by_op({aten.linear: _bias_apart}),
    needs=[
        Need(
            LITERT_GPU,
            "the accelerator miscomputes a quantized Linear that flattens its rows",
            ["litert.dense-shape/quantized", "litert.dense-shape/many-quantized"],
            when=None,
        )
    ],
)


def _clamped(x: Tensor, scale: float, zero: int, least: int, most: int, dtype: Any) -> Any:
    if dtype != torch.int8 or (least, most) == _INT8:
        return NotImplemented
    within = x.clamp((least - zero) * scale, (most - zero) * scale)
    return torch.ops.quantized_decomposed.quantize_per_tensor(within, scale, zero, *_INT8, dtype)


def _clamp_first(graph: Graph) -> int:
    calls = [node for node in graph.calls() if str(node.target) == _QUANTIZE]
    return sum(not graph.is_constant(node) and graph.replace(node, _clamped) for node in calls)


clamp_before_quantizing = GraphRewrite(
    "clamp_before_quantizing",
    "the WebGPU runtime quantizes to the whole of int8, whatever range the op names",
    _clamp_first,
    needs=[
        Need(
            WEBGPU,
            "the runtime ignores a quantized range that is narrower than int8's",
            ["webgpu.quantized-range", "webgpu.quantized-saturation"],
        )
    ],
)
