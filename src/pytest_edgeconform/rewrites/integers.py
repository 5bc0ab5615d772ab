"""Rewrites of work on integers, which the WebGPU runtime's shaders take for floats."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_edgeconform.rewrites.calls import Scope, replace_calls
from pytest_edgeconform.rewrites.record import script_tracing, tensors_in, tracing

INTEGERS = frozenset({torch.int32, torch.int64})
#: float32 holds every integer below this.
WHOLE_FLOATS = 2**24


def _is_integer(value: object) -> bool:
    """A tensor of integers. The TorchScript tracer's sizes are such, and stay as they are."""
    if not isinstance(value, Tensor) or (script_tracing() and not value.dim()):
        return False
    return value.dtype in INTEGERS


def _require_small(scope: Scope, values: Any) -> None:
    for value in () if tracing() else tree_leaves(values):
        if _is_integer(value) or type(value) is int:
            numbers = torch.as_tensor(value)
            if ((numbers >= WHOLE_FLOATS) | (numbers <= -WHOLE_FLOATS)).any():
                raise scope.refuse(f"float32 does not hold integers of {WHOLE_FLOATS:,} or more")


def _in_floats(function: Callable[..., Tensor], scope: Scope, *args: Any, **kwargs: Any) -> Any:
    if not any(map(_is_integer, tree_leaves((args, kwargs)))):
        return NotImplemented
    theirs = function(*args, **kwargs)
    floats = {each.dtype for each in (theirs, *tensors_in(args)) if each.is_floating_point()}
    if floats - {torch.float32} or kwargs.keys() & {"dtype", "rounding_mode"}:
        return NotImplemented
    if not floats:
        # Torch itself rounds an integer that meets a float.
        _require_small(scope, (args, kwargs, theirs))
    args, kwargs = tree_map_only(_is_integer, Tensor.float, (args, kwargs))
    ours = function(*args, **kwargs)
    if not (tracing() or floats or torch.equal(ours.to(theirs.dtype), theirs)):
        raise scope.refuse(f"float32 does not hold a partial result of {function.__name__}")
    return ours if ours.dtype == theirs.dtype else ours.to(theirs.dtype)


def _in_place(
    function: Callable[..., Tensor], scope: Scope, input: Tensor, *args: Any, **kwargs: Any
) -> Any:
    result = _in_floats(function, scope, input, *args, **kwargs)
    fits = result is not NotImplemented and torch.can_cast(result.dtype, input.dtype)
    return input.copy_(result) if fits else NotImplemented


def _joined(scope: Scope, tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
    mixed = any(tensor.is_floating_point() for tensor in tensors)
    return _in_floats(torch.cat, scope, list(tensors), *args, **kwargs) if mixed else NotImplemented


def _chosen(scope: Scope, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 3 or kwargs:
        return NotImplemented
    # ``x.where(condition, y)`` is ``torch.where(condition, x, y)``.
    first, second, other = args
    condition, input = (first, second) if first.dtype == torch.bool else (second, first)
    if _is_integer(input) and _is_integer(other):
        return NotImplemented
    return _in_floats(torch.where, scope, condition, input, other)


def _padded(scope: Scope, input: Tensor, pad: Any, mode: str, value: float | None) -> Any:
    if not value:
        return NotImplemented
    return _in_floats(functional.pad, scope, input, pad, mode, value)


_WRITTEN = {name: getattr(torch, name) for name in ("add", "sub", "mul", "div")}
_COMPARED = ("eq", "ne", "lt", "le", "gt", "ge")
_COMPUTED = {
    **_WRITTEN,
    **{name: getattr(torch, name) for name in (*_COMPARED, "sum")},
    **{f"__{name}__": getattr(operator, name) for name in _COMPARED},
    "__rsub__": torch.rsub,
}

integers_as_floats = replace_calls(
    "integers_as_floats",
    "the WebGPU runtime computes on integers as if their bits were floats",
    {
        **{name: functools.partial(_in_floats, call) for name, call in _COMPUTED.items()},
        **{f"{name}_": functools.partial(_in_place, call) for name, call in _WRITTEN.items()},
        **dict.fromkeys(("cat", "concat", "concatenate"), _joined),
        "where": _chosen,
        "pad": _padded,
    },
)


def _index(scope: Scope, input: Tensor, index: Any) -> Any:
    index = index[0] if isinstance(index, tuple) and len(index) == 1 else index
    if input.dim() != 1 or not _is_integer(index) or not index.dim():
        return NotImplemented
    _require_small(scope, input.shape[0])
    if not tracing():
        input[index]  # An index below minus the length is still an error.
    places = index.float()
    return input[(places + (-places).clamp(0.0, 1.0) * input.shape[0]).to(index.dtype)]


wrap_negative_indices = replace_calls(
    "wrap_negative_indices",
    "the WebGPU runtime does not count a negative index from the end",
    {"__getitem__": _index},
)
