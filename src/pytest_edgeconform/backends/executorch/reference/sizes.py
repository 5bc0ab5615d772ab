"""The size of a result before it is computed, so that a damaged file cannot exhaust memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pytest_edgeconform.formats.graph import Node, Tensor

#: The most elements in a tensor that the executor makes: 2 GiB of float32.
MAX_ELEMENTS = 1 << 29

#: From an op's arguments to dimensions whose product is at most the size of its first result.
type Sizer = Callable[..., Sequence[float]]


def _convolved(
    sizes: Sequence[int], *geometry: Sequence[int], extra: Sequence[int] | None = None
) -> list[int]:
    """The geometry is kernel, stride, padding and dilation. ``extra`` makes it transposed."""
    lists = ([*values] * len(sizes) for values in (*geometry, extra or [0]))
    return [
        (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1
        if extra is None
        else (size - 1) * stride - 2 * pad + dilation * (kernel - 1) + 1 + more
        for size, kernel, stride, pad, dilation, more in zip(sizes, *lists, strict=False)
    ]


def _convolution(x: torch.Tensor, weight: torch.Tensor, bias: Any, *rest: Any) -> list[int]:
    *geometry, transposed, extra, groups = rest[:6]
    channels = weight.shape[1] * groups if transposed else len(weight)
    sides = _convolved(
        x.shape[2:], weight.shape[2:], *geometry, extra=extra if transposed else None
    )
    return [len(x), channels, *sides]


def _quantized(*args: Any) -> list[int]:
    return _convolved(args[0].shape[2:], *args[9:13])


def _quantized_transposed(*args: Any) -> list[int]:
    return _convolved(args[0].shape[2:], *args[9:12], args[13], extra=args[12])


def _padded(x: torch.Tensor, pads: Sequence[int], *_: Any) -> list[int]:
    return [size + sum(pads[2 * at : 2 * at + 2]) for at, size in enumerate(reversed(x.shape))]


def _resized(x: torch.Tensor, sides: Sequence[int] | None, *rest: Any) -> list[float]:
    sides = sides or [int(size * by) for size, by in zip(x.shape[2:], rest[-1], strict=True)]
    return [*x.shape[:2], *sides]


def _product(left: torch.Tensor, right: torch.Tensor, *_: Any) -> list[int]:
    return [*left.shape[:-1], right.shape[-1]]


def _broadcast(*args: Any) -> Sequence[int]:
    return np.broadcast_shapes(*{arg.shape for arg in args if isinstance(arg, torch.Tensor)})


#: The ops whose result can be far larger than their operands, by name with no overload.
_SIZERS: dict[str, Sizer] = {
    "aten.addmm": lambda bias, *rest: _product(*rest),
    "aten.bmm": _product,
    "aten.constant_pad_nd": _padded,
    "aten.convolution": _convolution,
    "aten.expand_copy": lambda x, sizes, *_: [abs(size) for size in sizes],
    "aten.mm": _product,
    "aten.repeat": lambda x, times: [*x.shape, *times],
    "aten.upsample_bilinear2d": _resized,
    "aten.upsample_nearest2d": _resized,
    "aten._upsample_bilinear2d_aa": _resized,
    "et_vk.conv_with_clamp": _convolution,
    "et_vk.q8ta_conv2d_transposed": _quantized_transposed,
    **{f"et_vk.q8ta_conv2d{form}": _quantized for form in ("", "_dw", "_pw")},
    **{f"aten.{how}_pad{n}d": _padded for how in ("reflection", "replication") for n in (1, 2, 3)},
    **dict.fromkeys(
        ("aten.full", "aten.ones", "aten.zeros", "dim_order_ops._empty_dim_order"),
        lambda sizes, *_: sizes,
    ),
}
_RANGES: dict[str, Sizer] = {
    "aten.arange.default": lambda end: [end],
    "aten.arange.start_step": lambda start, end, step=1: [(end - start) // step],
}


def require_within_limit(tensor: Tensor) -> None:
    if (tensor.numel or 0) > MAX_ELEMENTS:
        raise ValueError(f"{tensor} is past the limit of {MAX_ELEMENTS:,} elements")


def guarded(node: Node, function: Callable[..., Any], pointwise: bool) -> Callable[..., Any]:
    """The function, raising ``ValueError`` in place of a result larger than the file says."""
    for tensor in node.outputs:
        require_within_limit(tensor)
    sizer = _RANGES.get(node.op) or _SIZERS.get(node.op.rpartition(".")[0])
    if not (sizer := sizer or (_broadcast if pointwise and len(node.inputs) > 1 else None)):
        return function
    result = node.outputs[0]
    most = MAX_ELEMENTS if result.numel is None else result.numel

    def call(*args: Any) -> Any:
        if (count := math.prod(sizer(*args))) > most:
            raise ValueError(
                f"its arguments give at least {int(count):,} elements, "
                f"and its result {result} holds at most {most:,}"
            )
        return function(*args)

    return call
