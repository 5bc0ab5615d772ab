"""Rewrites that keep an op's operands in the range where a GPU's shader is right."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.calls import Scope, replace_calls
from pytest_edgeconform.rewrites.record import tracing


def _pow(scope: Scope, input: Any, exponent: Any) -> Any:
    if not (isinstance(input, Tensor) and input.is_floating_point()):
        return NotImplemented
    if not isinstance(exponent, Tensor):
        return torch.ones_like(input) if exponent == 0 else NotImplemented
    if torch.result_type(input, exponent) != input.dtype:
        raise scope.refuse(f"a power of {input.dtype} to {exponent.dtype} changes the dtype")
    if not tracing() and not (input.isfinite().all() and exponent.isfinite().all()):
        raise scope.refuse("a power has an operand that is NaN or infinite")
    return signed_power(input, exponent.to(input.dtype))


def signed_power(input: Tensor, power: Tensor) -> Tensor:
    """``input ** power``, with no base that is negative and no 0 to the power 0."""
    negative = (input < 0.0).to(input.dtype)
    # Adding 1 to the base of a zeroth power changes nothing, and avoids 0 to the 0.
    size = (input.abs() + (power == 0.0).to(input.dtype)).pow(power)
    odd = (power - (power * 0.5).round() * 2.0).abs()
    # NaN for a fractional power of a negative base, as in torch, and else 0.
    undefined = (-negative * (power - power.round()).abs()).sqrt()
    return size * (negative * odd * -2.0 + 1.0) + undefined


signed_pow = replace_calls(
    "signed_pow",
    "a GPU's pow is not defined for a negative base, or for 0 to the power 0",
    dict.fromkeys(("pow", "__pow__"), _pow),
)


def _shifted(
    function: Callable[..., Tensor],
    scope: Scope,
    input: Tensor,
    dim: int | None = None,
    dtype: torch.dtype | None = None,
    _stacklevel: int = 0,
) -> Any:
    if dim is None:
        raise scope.refuse("a softmax names no dimension")
    if not (input.dim() and input.numel()):
        return NotImplemented
    values = input if dtype is None else input.to(dtype)
    return function(below_zero(values, dim), dim)


def below_zero(values: Tensor, dim: int) -> Tensor:
    """Each line along ``dim`` less its maximum, which changes no softmax."""
    # The WebGPU runtime finds a maximum over the last dimension only.
    return values - values.movedim(dim, -1).amax(-1, keepdim=True).movedim(-1, dim)


shift_softmax = replace_calls(
    "shift_softmax",
    "the WebGPU runtime gives NaN for a softmax over a line that is all masked with finfo.min",
    {
        name: functools.partial(_shifted, getattr(torch, name))
        for name in ("softmax", "log_softmax")
    },
)


def _centred(
    scope: Scope,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    return functional.group_norm(centred_groups(input, num_groups), num_groups, weight, bias, eps)


def centred_groups(input: Tensor, num_groups: int) -> Tensor:
    """Each group of channels less its mean, which changes no group norm."""
    groups = input.reshape(input.shape[0], num_groups, -1)
    return (groups - groups.mean(-1, keepdim=True)).reshape(input.shape)


centre_group_norm = replace_calls(
    "centre_group_norm",
    "the WebGPU runtime loses a group's variance to rounding where its mean is far larger",
    {"group_norm": _centred},
)
