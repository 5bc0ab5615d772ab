"""Runs a model in float64, where rounding is too small to be taken for an inexact rewrite."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

_active: list[object] = []


def wide(value: Any) -> Any:
    """float64 for float32, be it a tensor or the dtype. Lower precisions are meant, and stay."""
    if isinstance(value, Tensor) and value.dtype == torch.float32:
        return value.double()
    return torch.float64 if value is torch.float32 else value


def widen(model: nn.Module) -> nn.Module:
    """Make the float32 weights of ``model`` float64, in place."""
    return model._apply(wide)  # type: ignore[no-any-return]


@contextmanager
def in_float64() -> Iterator[None]:
    """Within the block, torch computes in float64 wherever it is asked for float32."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    _active.append(object())
    try:
        with _Widening():
            yield
    finally:
        _active.pop()
        torch.set_default_dtype(default)


def same_precision() -> AbstractContextManager[object]:
    """For a thread that is started inside ``in_float64``, which holds for its own thread only."""
    return _Widening() if _active else nullcontext()


class _Widening(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "").partition(".")[0]
        if func is Tensor.float:
            return Tensor.double(*args, **kwargs)
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        # A lone float32 tensor is a stored constant, which is widened where it meets the data.
        mixed = {torch.float32, torch.float64} <= {tensor.dtype for tensor in tensors}
        if not (mixed or any(leaf is torch.float32 for leaf in leaves)) or name == "__set__":
            return func(*args, **kwargs)
        writes = name.endswith("_") and (
            not name.endswith("__") or name.startswith(("__i", "__se"))
        )
        kept = args[:1] if writes else ()
        rest, kwargs = tree_map(wide, (args[len(kept) :], kwargs))
        return func(*kept, *rest, **kwargs)
