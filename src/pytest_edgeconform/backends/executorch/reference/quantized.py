"""The quantized ops, with the packing and the rounding of the WebGPU runtime's shaders."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

#: The least scale that the runtime chooses for a row of activations.
_LEAST_SCALE = 6.1e-5


def quantize(x: Tensor, scale: Any, zero: Any, low: int = -128, high: int = 127, *_: Any) -> Tensor:
    return torch.clamp(torch.round(x * (1 / scale)) + zero, low, high)


def dequantize(x: Tensor, scale: Any, zero: Any, *_: Any) -> Tensor:
    return torch.mul(x.float() - zero, scale)


def _nibbles(packed: Tensor, low_first: bool) -> Tensor:
    """Two signed 4-bit numbers from each byte, where they are stored plus 8."""
    packed = packed.view(torch.uint8)
    halves = (packed & 15, packed >> 4)
    return torch.stack(halves if low_first else halves[::-1], -1).flatten(-2).float() - 8


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Weights and biases may be padded."""
    bias = bias if bias is None else bias[: len(weight)]
    return functional.linear(x, weight[:, : x.shape[-1]], bias)


def linear_qcs4w(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    return _linear(x, _nibbles(packed, low_first=False) * scales.reshape(-1, 1), None)


def _grouped(width: int, packed: Tensor, scales: Tensor, group: int) -> Tensor:
    """The weights, in the dtype of their scales."""
    factors = scales.t()[: len(packed)].repeat_interleave(int(group), 1)[:, :width]
    return _nibbles(packed, low_first=True)[:, :width].to(scales.dtype) * factors


def linear_q4gsw(
    x: Tensor, packed: Tensor, scales: Tensor, group: int, bias: Tensor | None
) -> Tensor:
    """An adapter that has float16 multiplies in it, unless the shader for one row applies."""
    width = x.shape[-1]
    if width % 16 == 0 and (x.numel() > width or group % 8):
        x, scales = x.half(), scales.half()
    return _linear(x.float(), _grouped(width, packed, scales, group).float(), bias)


def choose_qparams(x: Tensor, *options: Any) -> Sequence[Tensor]:
    """An asymmetric int8 scale and zero point for each row."""
    low, high = x.amin(-1).clamp(max=0), x.amax(-1).clamp(min=0)
    scale = (high - low) / 255
    scale = torch.where(scale == 0, 0.1, scale)
    zero = torch.round(-128 - low / scale).clamp(-128, 127)
    return scale.clamp(min=_LEAST_SCALE), zero


def linear_dq8ca_q4gsw(
    x: Tensor, scale: Tensor, zero: Tensor, packed: Tensor, sums: Tensor, *rest: Any
) -> Tensor:
    scale, zero = (row.reshape(*x.shape[:-1], 1) for row in (scale, zero))
    levels = (torch.round(x / scale) + zero).clamp(-128, 127)
    *weights, bias = rest
    return _linear(dequantize(levels, scale, zero), _grouped(x.shape[-1], packed, *weights), bias)


def embedding_q4gsw(
    packed: Tensor, scales: Tensor, group: int, indices: Tensor, low_first: bool
) -> Tensor:
    factors = functional.embedding(indices, scales.reshape(len(packed), -1))
    rows = _nibbles(functional.embedding(indices, packed), low_first)
    return rows * factors.repeat_interleave(int(group), -1)


def _rescaled(sums: Tensor, axis: int, scale: float, scales: Tensor, bias: Tensor | None) -> Tensor:
    """Exact integer sums as real numbers, with the output channels along ``axis``."""
    sums = sums.movedim(axis, -1).float()
    channels = sums.shape[-1]
    real = sums * scale * scales[:channels]
    return (real if bias is None else real + bias[:channels]).movedim(-1, axis)


def _activated(real: Tensor, activation: str, scale: float, zero: int) -> Tensor:
    return quantize({"none": real, "relu": real.relu()}[activation], scale, zero)


def linear_q8ta_q8csw(
    x: Tensor, scale: float, zero: int, weight: Tensor, _: Any, scales: Tensor, bias: Tensor | None
) -> Tensor:
    levels = quantize(x, scale, zero) if x.is_floating_point() else x
    return _rescaled(
        _linear(levels.double() - zero, weight.double(), None), -1, scale, scales, bias
    )


def q8ta_linear(*args: Any) -> Tensor:
    x, scale, zero, weight, sums, scales, out_scale, out_zero, bias, activation = args
    real = linear_q8ta_q8csw(x, scale, zero, weight, sums, scales, bias)
    return _activated(real, activation, out_scale, out_zero)


def _convolution(unpack: Callable[..., Tensor], transposed: bool = False) -> Callable[..., Tensor]:
    def convolve(*args: Any) -> Tensor:
        x, scale, zero, packed, _, scales, out_scale, out_zero, bias, *geometry = args
        extra = geometry.pop(3) if transposed else (0, 0)
        kernel, stride, padding, dilation, groups, activation = geometry
        groups = int(groups)
        weight = unpack(packed.double(), x.shape[1] // groups, *kernel)
        if transposed:
            weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        sums = torch.convolution(
            x.double() - zero, weight, None, stride, padding, dilation, transposed, extra, groups
        )
        return _activated(_rescaled(sums, 1, scale, scales, bias), activation, out_scale, out_zero)

    return convolve


def _from_rows(packed: Tensor, channels: int, height: int, width: int) -> Tensor:
    """A row for each output channel, holding height by width by input channels, then padding."""
    rows = packed[:, : height * width * channels]
    return rows.reshape(-1, height, width, channels).permute(0, 3, 1, 2)


def _from_depthwise(packed: Tensor, *sizes: int) -> Tensor:
    return packed.permute(2, 0, 1).unsqueeze(1)


def q8ta_add(*args: Any) -> Tensor:
    a, b, a_scale, a_zero, b_scale, b_zero, scale, zero, alpha = args
    total = dequantize(a, a_scale, a_zero) + alpha * dequantize(b, b_scale, b_zero)
    return quantize(total, scale, zero)


def q8ta_relu(x: Tensor, scale: float, zero: int, out_scale: float, out_zero: int) -> Tensor:
    return quantize(dequantize(x, scale, zero).relu(), out_scale, out_zero)


def q8ta_pixel_shuffle(
    x: Tensor, scale: float, zero: int, inverse_scale: float, out_zero: int, factor: int
) -> Tensor:
    real = functional.pixel_shuffle(dequantize(x, scale, zero), int(factor))
    return quantize(real, 1 / inverse_scale, out_zero)


def _per_channel(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def along(x: Tensor, scales: Tensor, zeros: Tensor | None, axis: int, *rest: Any) -> Tensor:
        zero = 0 if zeros is None else zeros
        return function(x.movedim(axis, -1), scales.float(), zero, *rest).movedim(-1, axis)

    return along


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "et_vk.embedding_q4gsw.default": embedding_q4gsw,
    "et_vk.linear_dq8ca_q4gsw.default": linear_dq8ca_q4gsw,
    "et_vk.linear_q4gsw.default": linear_q4gsw,
    "et_vk.linear_q8ta_q8csw.default": linear_q8ta_q8csw,
    "et_vk.linear_qcs4w.default": linear_qcs4w,
    "et_vk.q8ta_add.default": q8ta_add,
    "et_vk.q8ta_conv2d.default": _convolution(_from_rows),
    "et_vk.q8ta_conv2d_dw.default": _convolution(_from_depthwise),
    "et_vk.q8ta_conv2d_pw.default": _convolution(_from_rows),
    "et_vk.q8ta_conv2d_transposed.default": _convolution(_from_rows, transposed=True),
    "et_vk.q8ta_linear.default": q8ta_linear,
    "et_vk.q8ta_linear_gemv.default": q8ta_linear,
    "et_vk.q8ta_pixel_shuffle.default": q8ta_pixel_shuffle,
    "et_vk.q8ta_relu.default": q8ta_relu,
    "quantized_decomposed.dequantize_per_channel.default": _per_channel(dequantize),
    "quantized_decomposed.dequantize_per_tensor.default": dequantize,
    "quantized_decomposed.quantize_per_channel.default": _per_channel(quantize),
    "quantized_decomposed.quantize_per_tensor.default": quantize,
    "torchao.choose_qparams_affine.default": choose_qparams,
}
