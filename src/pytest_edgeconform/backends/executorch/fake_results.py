"""Remembers the shape of each op's result, which lowering works out again in every trace."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from torch._guards import active_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager

_PLAIN = {bool, int, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}
_DATA_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_CPU = torch.device("cpu")


class _Unsettled(Exception):
    """A value has a symbolic size, or known contents, or anything else beyond its layout."""


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    offset: int
    requires_grad: bool


@contextmanager
def remembered() -> Iterator[None]:
    """An op that makes new tensors gives the same layouts whenever it gets the same layouts.

    torch has such a cache too. It takes several times as long, and leaves out custom ops.
    """
    dispatch, call = FakeTensorMode.dispatch, EdgeOpOverload.__call__
    layouts: dict[Hashable, _Layout | list[_Layout]] = {}

    def recall(mode: FakeTensorMode, op: Any, args: Any, options: Any, work: Any) -> Any:
        try:
            key = (op, torch.is_grad_enabled(), _describe((args, tuple(options.items())), mode))
        except _Unsettled:
            return work()
        if (known := layouts.get(key)) is None:
            result = work()
            if found := _fresh_layouts(result, mode, args):
                layouts[key] = found
            return result
        if isinstance(known, _Layout):
            return _fake(known, mode)
        return tuple(_fake(layout, mode) for layout in known)

    def dispatched(mode: FakeTensorMode, op: Any, types: Any, args: Any, options: Any) -> Any:
        if not _makes_new_tensors(op):
            return dispatch(mode, op, types, args, options)
        return recall(
            mode, op, args, options or {}, lambda: dispatch(mode, op, types, args, options)
        )

    def called(op: Any, *args: Any, **options: Any) -> Any:
        """With no tracer listening, the way down to the fake mode can be saved as well."""
        mode = active_fake_mode() if torch._C._len_torch_dispatch_stack() == 1 else None
        if mode is None or not _makes_new_tensors(op._op):
            return call(op, *args, **options)
        return recall(mode, op, args, options, lambda: call(op, *args, **options))

    with (
        patch.object(FakeTensorMode, "dispatch", dispatched),
        patch.object(EdgeOpOverload, "__call__", called),
    ):
        yield


@cache
def _makes_new_tensors(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or _DATA_DEPENDENT.intersection(op.tags):
        return False
    schema = op._schema
    aliasing = any(value.alias_info for value in (*schema.arguments, *schema.returns))
    return not aliasing and {str(value.type) for value in schema.returns} == {"Tensor"}


def _describe(value: Any, mode: FakeTensorMode) -> Hashable:
    kind = type(value)
    if kind in _PLAIN:
        return kind.__name__, value
    if kind is float:
        return repr(value)
    if isinstance(value, list | tuple):
        return tuple([_describe(item, mode) for item in value])
    return _layout(value, mode)


def _layout(value: Any, mode: FakeTensorMode) -> _Layout:
    if (
        type(value) is not FakeTensor
        or value.fake_mode is not mode
        or value.constant is not None
        or value.fake_device != _CPU
        or value._has_symbolic_sizes_strides
        or value.layout is not torch.strided
        or value.is_quantized
        or value.dtype.is_complex
    ):
        raise _Unsettled
    offset = int(value.storage_offset())
    return _Layout(value.shape, value.stride(), value.dtype, offset, value.requires_grad)


def _fresh_layouts(result: Any, mode: FakeTensorMode, args: Any) -> _Layout | list[_Layout] | None:
    """``None`` unless each result starts a storage of its own: some schemas hide an alias."""
    results = result if isinstance(result, tuple) else (result,)
    try:
        found = [_layout(value, mode) for value in results]
    except _Unsettled:
        return None
    taken = {arg.untyped_storage()._cdata for arg in args if isinstance(arg, FakeTensor)}
    storages = {value.untyped_storage()._cdata for value in results}
    if len(storages - taken) < len(results) or any(layout.offset for layout in found):
        return None
    return found if isinstance(result, tuple) else found[0]


def _fake(layout: _Layout, mode: FakeTensorMode) -> FakeTensor:
    shape, strides, dtype, _, requires_grad = layout
    with in_kernel_invocation_manager(mode):
        empty = torch.empty_strided(
            shape, strides, dtype=dtype, device="meta", requires_grad=requires_grad
        )
    return FakeTensor(mode, empty, _CPU)
