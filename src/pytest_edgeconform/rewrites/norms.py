"""Rewrites of LayerNorm and RMSNorm."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.calls import Scope, replace_calls

#: What a sum of squares is kept under: about half of the largest fp16 number.
_SUM_LIMIT = 30_000


@dataclass(frozen=True)
class _Norm:
    """The arguments of ``layer_norm``, under torch's names."""

    input: Tensor
    normalized_shape: Sequence[int]
    weight: Tensor | None = None
    bias: Tensor | None = None
    eps: float = 1e-5
    cudnn_enable: bool = True

    @property
    def width(self) -> int:
        return math.prod(map(int, self.normalized_shape))

    def reshaped(self, scope: Scope, input: Tensor, edit: Callable[[Tensor], Tensor]) -> Tensor:
        """The norm over the last dimension of another input, with ``edit`` made to the weights."""

        def edited(values: Tensor | None) -> Tensor | None:
            return None if values is None else scope.derive((), lambda: edit(values), values)

        shape = [int(input.shape[-1])]
        return functional.layer_norm(input, shape, edited(self.weight), edited(self.bias), self.eps)


def _complete_affine(scope: Scope, *args: Any, **kwargs: Any) -> Any:
    norm = _Norm(*args, **kwargs)
    if (norm.weight is None) == (norm.bias is None):
        return NotImplemented

    def or_filled(values: Tensor | None, fill: float) -> Tensor:
        if values is not None:
            return values
        shape, dtype = norm.normalized_shape, norm.input.dtype
        return scope.constant((shape, dtype, fill), lambda: torch.full(shape, fill, dtype=dtype))

    weight, bias = or_filled(norm.weight, 1), or_filled(norm.bias, 0)
    return functional.layer_norm(norm.input, norm.normalized_shape, weight, bias, norm.eps)


add_zero_bias = replace_calls(
    "add_zero_bias",
    "the WebGPU runtime applies a LayerNorm's weight and bias only if it has both",
    {"layer_norm": _complete_affine},
)


def _flatten(scope: Scope, *args: Any, **kwargs: Any) -> Any:
    norm = _Norm(*args, **kwargs)
    if len(norm.normalized_shape) == 1:
        return NotImplemented
    flat = norm.input.flatten(-len(norm.normalized_shape))
    return norm.reshaped(scope, flat, torch.flatten).reshape(norm.input.shape)


flatten_layer_norm = replace_calls(
    "flatten_layer_norm",
    "the WebGPU runtime normalises over the last dimension only",
    {"layer_norm": _flatten},
)


def _pad(scope: Scope, *args: Any, **kwargs: Any) -> Any:
    """Whole copies of a row have its mean and variance, which zeros would change."""
    norm = _Norm(*args, **kwargs)
    copies = 4 // math.gcd(norm.width, 4)
    if copies == 1:
        return NotImplemented
    wide = torch.cat([norm.input.flatten(-len(norm.normalized_shape))] * copies, -1)
    result = norm.reshaped(scope, wide, lambda values: values.flatten().repeat(copies))
    return result[..., : norm.width].reshape(norm.input.shape).contiguous()


pad_layer_norm = replace_calls(
    "pad_layer_norm",
    "the WebGPU runtime refuses a LayerNorm whose width is not a multiple of 4",
    {"layer_norm": _pad},
)


def _shrink(rows: Tensor, axis: int = -1, divisor: int = 1) -> tuple[Tensor, Tensor]:
    """Rows whose sums of squares fit fp16, and the factor, at most 1, that each was scaled by.

    ``rows`` may have been divided by ``divisor`` already, and the factor then includes that.
    """
    limit = math.sqrt(_SUM_LIMIT / int(rows.shape[axis]))
    factor = limit / rows.abs().amax(axis, keepdim=True).clamp(min=limit / divisor)
    return rows * factor, factor if divisor == 1 else factor * (1 / divisor)


def _inverse_rms(rows: Tensor, factor: Tensor, eps: float, axis: int = -1) -> Tensor:
    return torch.rsqrt((rows * rows).mean(axis, keepdim=True) + factor * factor * eps)


def normalise_in_range(
    rows: Tensor, eps: float, *, centre: bool, axis: int = -1, divisor: int = 1
) -> Tensor:
    """The layer norm of ``rows * divisor``, or without ``centre`` its RMS norm, safe for fp16."""
    rows, factor = _shrink(rows, axis, divisor)
    if centre:
        rows = rows - rows.mean(axis, keepdim=True)
    return rows * _inverse_rms(rows, factor, eps, axis)


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, *shape: int) -> Tensor:
    """The scale and the shift that end a norm. Both are given ``shape`` first, if there is one."""
    if weight is not None:
        x = x * (weight.reshape(shape) if shape else weight)
    return x if bias is None else x + (bias.reshape(shape) if shape else bias)


def _safe(norm: _Norm, centre: bool) -> Tensor:
    rows = norm.input.flatten(-len(norm.normalized_shape))
    result = normalise_in_range(rows, norm.eps, centre=centre).reshape(norm.input.shape)
    return affine(result, norm.weight, norm.bias)


def _safe_layer_norm(scope: Scope, *args: Any, **kwargs: Any) -> Tensor:
    return _safe(_Norm(*args, **kwargs), centre=True)


def _safe_rms_norm(
    scope: Scope,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    if eps is None:
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    return _safe(_Norm(input, normalized_shape, weight, eps=eps), centre=False)


@dataclass(frozen=True)
class _Squares:
    """How far a written-out ``rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)`` has come."""

    rows: Tensor
    averaged: bool = False
    eps: float = 0.0


def _note_pow(scope: Scope, result: Tensor, input: Any, exponent: Any = 2) -> None:
    if isinstance(exponent, int | float) and exponent == 2:
        scope.note(result, _Squares(input), input)


def _note_mul(scope: Scope, result: Tensor, input: Any, other: Any, **kwargs: Any) -> None:
    if input is other:
        _note_pow(scope, result, input)


def _note_mean(
    scope: Scope, result: Tensor, input: Any, dim: Any = None, keepdim: bool = False, **kwargs: Any
) -> None:
    squares = scope.fact(input, _Squares)
    if squares and not squares.averaged and keepdim and result.dtype == input.dtype:
        dims = list(dim) if isinstance(dim, Sequence) else [dim]
        if dims in ([-1], [input.dim() - 1]):
            scope.carry(input, result, replace(squares, averaged=True))


def _note_add(scope: Scope, result: Tensor, input: Any, other: Any, **kwargs: Any) -> None:
    squares = scope.fact(input, _Squares)
    if squares and squares.averaged and isinstance(other, int | float) and not kwargs:
        scope.carry(input, result, replace(squares, eps=squares.eps + other))


def _safe_rsqrt(scope: Scope, input: Tensor) -> Any:
    squares = scope.fact(input, _Squares)
    if not (squares and squares.averaged):
        return NotImplemented
    rows, factor = _shrink(squares.rows)
    return _inverse_rms(rows, factor, squares.eps) * factor


fp16_safe_norm = replace_calls(
    "fp16_safe_norm",
    "in fp16, the sum of squares in a LayerNorm or an RMSNorm overflows",
    {"layer_norm": _safe_layer_norm, "rms_norm": _safe_rms_norm, "rsqrt": _safe_rsqrt},
    watch={
        "pow": _note_pow,
        "square": _note_pow,
        "mul": _note_mul,
        "mean": _note_mean,
        "add": _note_add,
    },
)


class _InverseRoot:
    """The result of ``rsqrt``."""


class _Normalised:
    """A product with the result of ``rsqrt``."""


def _note_rsqrt(scope: Scope, result: Tensor, input: Tensor) -> None:
    scope.note(result, _InverseRoot())


def _note_normalised(scope: Scope, result: Tensor, input: Any, other: Any) -> None:
    if scope.fact(input, _InverseRoot) or scope.fact(other, _InverseRoot):
        scope.note(result, _Normalised())


def _note_cast(scope: Scope, result: Tensor, input: Tensor, *args: Any, **kwargs: Any) -> None:
    if fact := scope.fact(input, _Normalised):
        scope.note(result, fact)


def _scale_by_ones(scope: Scope, input: Any, other: Any) -> Any:
    for rows, scale in ((input, other), (other, input)):
        if scope.fact(rows, _Normalised) and rows.dim():
            width, dtype = rows.shape[-1], rows.dtype
            if not (isinstance(scale, Tensor) and scale.shape[-1:] == (scale.numel(),) == (width,)):
                ones = functools.partial(torch.ones, int(width), dtype=dtype)
                return rows * scope.constant((width, dtype), ones) * scale
    return NotImplemented


unit_rms_weight = replace_calls(
    "unit_rms_weight",
    "the WebGPU runtime reads whatever scales an RMSNorm as one value for each element of a row",
    {"mul": _scale_by_ones},
    watch={
        "rsqrt": _note_rsqrt,
        "mul": _note_normalised,
        **dict.fromkeys(("to", "type_as", "float"), _note_cast),
    },
)
