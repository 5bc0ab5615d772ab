"""Rewrites that compute a Linear or a convolution again, with other weights.

They follow the data while the model runs, so they depend on no class or attribute name. Upstream's
own call stays in place and unused, and exporters drop it.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.calls import Scope, replace_calls


@dataclass(frozen=True)
class _Projection:
    """A call whose weight and bias have a row for each output channel."""

    call: Callable[[Tensor, Tensor | None], Tensor]
    weight: Tensor
    bias: Tensor | None

    def redo(self, scope: Scope, key: Any, edit: Callable[[Tensor], Tensor]) -> Tensor:
        """The call again, with ``edit`` made to the rows of both."""

        def edited(rows: Tensor) -> Tensor:
            return scope.derive(key, lambda: edit(rows), rows)

        return self.call(edited(self.weight), None if self.bias is None else edited(self.bias))


def _note_projection(
    function: Callable[..., Tensor],
    scope: Scope,
    result: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    if weight.dim() > 1:
        call = _Projection(lambda w, b: function(input, w, b, *args, **kwargs), weight, bias)
        scope.note(result, call, input)


def _pass_dropout(
    scope: Scope,
    result: Tensor,
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    **kwargs: Any,
) -> None:
    projection = scope.fact(input, _Projection)
    if projection and not (p and kwargs.get("train", training)):
        scope.carry(input, result, projection)


def _fold(scope: Scope, input: Any, other: Any) -> Any:
    for scaled, scale in ((input, other), (other, input)):
        if not isinstance(scale, Tensor):
            continue
        path = scope.path(scale if scale._base is None else scale._base)
        if path is None:
            continue
        projection = scope.fact(scaled, _Projection)
        if projection and _scales_channels(scope, scale, scaled, projection):
            key = path, scale.storage_offset(), scale.stride()
            return projection.redo(scope, key, functools.partial(_scale_rows, scale))
        if "LayerScale" in type(scope.model.get_submodule(path.rpartition(".")[0])).__name__:
            raise scope.refuse(f"{path} does not scale the output of a Linear or a convolution")
    return NotImplemented


def _fold_in_place(scope: Scope, input: Tensor, other: Any) -> Any:
    folded = _fold(scope, input, other) if scope.path(input) is None else NotImplemented
    # The caller may go on with the tensor that it passed, and drop the result.
    return folded if folded is NotImplemented else input.copy_(folded)


def _scales_channels(scope: Scope, scale: Tensor, scaled: Tensor, projection: _Projection) -> bool:
    """Whether the product has one factor for each channel, and keeps the shape and the dtype."""
    if scale.dim() > scaled.dim() or scale.dtype != scaled.dtype:
        return False
    expected = [1] * scaled.dim()
    expected[1 - projection.weight.dim()] = projection.weight.shape[0]
    shape = [1] * (scaled.dim() - scale.dim()) + list(scale.shape)
    return scope.static(shape) == scope.static(expected)


def _scale_rows(scale: Tensor, rows: Tensor) -> Tensor:
    return rows * scale.reshape(-1, *[1] * (rows.dim() - 1))


fold_layer_scale = replace_calls(
    "fold_layer_scale",
    "LiteRT's GPU accelerator multiplies a Linear's output by a LayerScale wrongly",
    {"mul": _fold, "mul_": _fold_in_place},
    watch={
        "linear": functools.partial(_note_projection, functional.linear),
        "conv1d": functools.partial(_note_projection, torch.conv1d),
        "conv2d": functools.partial(_note_projection, torch.conv2d),
        "dropout": _pass_dropout,
    },
)


@dataclass(frozen=True)
class _Fused:
    """A Linear's output with its channels reshaped to (parts, heads, head size), then permuted."""

    projection: _Projection
    shape: tuple[int, ...]
    order: tuple[int, ...]
    #: The parts made so far, each in the order of ``shape``.
    parts: dict[int, Tensor] = field(default_factory=dict)

    @property
    def axis(self) -> int:
        """Where the axis of the parts is now."""
        return self.order.index(len(self.shape) - 3)

    def part(self, scope: Scope, index: int) -> Tensor:
        *lead, count, heads, size = self.shape
        index %= int(count)
        if index not in self.parts:
            rows = self.projection.redo(scope, index, lambda w: w.chunk(int(count))[index])
            self.parts[index] = rows.reshape(*lead, heads, size)
        gone = len(lead)
        return self.parts[index].permute([a - (a > gone) for a in self.order if a != gone])


def _note_reshape(scope: Scope, result: Tensor, input: Tensor, *args: Any, **kwargs: Any) -> None:
    projection = scope.fact(input, _Projection)
    if projection and result.dim() > 4 and result.shape[-3] in (2, 3):
        count, heads, size = result.shape[-3:]
        if count * heads * size == input.shape[-1] and result.dtype == input.dtype:
            fused = _Fused(projection, tuple(result.shape), tuple(range(result.dim())))
            scope.carry(input, result, fused)


def _note_permute(scope: Scope, result: Tensor, input: Tensor, *args: Any, dims: Any = ()) -> None:
    if fused := scope.fact(input, _Fused):
        axes = dims or (args[0] if len(args) == 1 else args)
        scope.carry(input, result, replace(fused, order=tuple(fused.order[a] for a in axes)))


def _note_transpose(scope: Scope, result: Tensor, input: Tensor, dim0: int, dim1: int) -> None:
    if scope.fact(input, _Fused):
        axes = list(range(input.dim()))
        axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
        _note_permute(scope, result, input, axes)


def _select(scope: Scope, input: Tensor, dim: int, index: int) -> Any:
    fused = scope.fact(input, _Fused)
    if fused and dim % input.dim() == fused.axis and -input.shape[dim] <= index < input.shape[dim]:
        return fused.part(scope, index)
    return NotImplemented


def _unbind(scope: Scope, input: Tensor, dim: int = 0) -> Any:
    fused = scope.fact(input, _Fused)
    if fused and dim % input.dim() == fused.axis:
        return tuple(fused.part(scope, index) for index in range(input.shape[dim]))
    return NotImplemented


def _index(scope: Scope, input: Tensor, index: Any) -> Any:
    """``qkv[0]``, ``qkv[:, :, 0]`` and the like."""
    items = index if isinstance(index, tuple) else (index,)
    picked = [
        (axis, item)
        for axis, item in enumerate(items)
        if not (isinstance(item, slice) and item.start is item.stop is item.step is None)
    ]
    if len(picked) == 1 and type(picked[0][1]) is int:
        return _select(scope, input, *picked[0])
    return NotImplemented


split_qkv = replace_calls(
    "split_qkv",
    "a fused qkv projection is reshaped to rank 5, which GPU runtimes refuse",
    {"select": _select, "unbind": _unbind, "__getitem__": _index},
    watch={
        "linear": functools.partial(_note_projection, functional.linear),
        "reshape": _note_reshape,
        "view": _note_reshape,
        "unflatten": _note_reshape,
        "permute": _note_permute,
        "transpose": _note_transpose,
    },
)
