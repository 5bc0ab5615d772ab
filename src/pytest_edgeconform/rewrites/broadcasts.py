"""A rewrite of arithmetic between a Linear's output and a constant."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pytest_edgeconform.rewrites.base import rewrite
from pytest_edgeconform.rewrites.calls import Handlers
from pytest_edgeconform.rewrites.constants import Tracking


class _Projected:
    """The output of a Linear."""


def _note_linear(scope: Tracking, result: Tensor, *args: Any, **kwargs: Any) -> None:
    scope.note(result, _Projected())


def _pass_on(scope: Tracking, result: Tensor, input: Tensor, *args: Any, **kwargs: Any) -> None:
    if scope.fact(input, _Projected):
        _note_linear(scope, result)


def _in_one_row(
    function: Callable[..., Tensor], scope: Tracking, input: Any, other: Any, **kwargs: Any
) -> Any:
    for data, constant in ((input, other), (other, input)):
        if not (scope.fact(data, _Projected) and isinstance(constant, Tensor)):
            continue
        # A constant with one value per channel is for fold_layer_scale.
        by_row = constant.dim() > 1 and constant.numel() > constant.shape[-1]
        if by_row and scope.is_constant(constant):
            shape = torch.broadcast_shapes(input.shape, other.shape)
            flat = (each.expand(shape).reshape(1, -1) for each in (input, other))
            return function(*flat, **kwargs).reshape(shape)
    return NotImplemented


@rewrite("LiteRT's GPU accelerator aligns a Linear's output with a constant along the wrong axes")
def flatten_constant_operand(model: nn.Module) -> int:
    names = ("add", "sub", "mul", "div")
    handlers = {name: functools.partial(_in_one_row, getattr(torch, name)) for name in names}
    watch: Handlers = {"linear": _note_linear, "dropout": _pass_on}
    return Tracking(model, "flatten_constant_operand", handlers, watch).cover("")
