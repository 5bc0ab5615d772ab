"""Ways to lower sooner that leave every graph, and so the bytes, as stock lowering has them.

Lowering traces the whole graph again for each of some twenty passes. Each shortcut drops work that
those traces repeat or never use.
"""

from __future__ import annotations

import gc
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from torch import fx
from torch._guards import active_fake_mode
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.traceback import NodeSource

_LITERALS = (bool, int, float, str, type(None))
_OPTIONS = (torch.dtype, torch.device, torch.layout, torch.memory_format)


@contextmanager
def shortcuts() -> Iterator[None]:
    with _rare_collection(), _shared_history(), _code_on_demand(), _remembered_shapes():
        yield


@contextmanager
def _rare_collection() -> Iterator[None]:
    """The collector would scan millions of small, live objects again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 50, 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _shared_history() -> Any:
    """Each trace copies every node's whole history, which nothing ever changes."""
    return patch.object(NodeSource, "__deepcopy__", lambda source, memo: source, create=True)


@contextmanager
def _code_on_demand() -> Iterator[None]:
    """Generate a graph's Python code when it is called or read, not after every pass."""
    recompile = fx.GraphModule.recompile

    def defer(module: fx.GraphModule) -> Any:
        if type(module.graph._codegen) is not fx.graph.CodeGen:
            return recompile(module)

        def forward(self: fx.GraphModule, *args: Any, **options: Any) -> Any:
            recompile(self)
            return self.forward(*args, **options)

        module._code = ""  # Only debug logs read it.
        # Every graph module has a class of its own.
        type(module).forward = forward  # type: ignore[method-assign]
        return None

    code = property(lambda module: recompile(module).src)
    with patch.multiple(fx.GraphModule, recompile=defer, code=code):
        yield


@contextmanager
def _remembered_shapes() -> Iterator[None]:
    """A pure op on the very same tensors has the result that it had in the last trace."""
    call = EdgeOpOverload.__call__
    #: The arguments are kept with each result, so that their ids stay theirs.
    results: dict[Hashable, tuple[Any, ...]] = {}

    def remembered(op: Any, *args: Any, **options: Any) -> Any:
        mode = active_fake_mode()
        tracing = torch._C._len_torch_dispatch_stack() != 1
        key = None if mode is None or tracing else _identity((args, tuple(options.items())))
        if key is None or op._schema.is_mutable:
            return call(op, *args, **options)
        key = (op, mode, torch.is_grad_enabled(), key)
        if key not in results:
            results[key] = (call(op, *args, **options), args, options)
        return results[key][0]

    with patch.object(EdgeOpOverload, "__call__", remembered):
        yield


def _identity(value: Any) -> Hashable:
    """``None`` for what holds a symbolic size, or anything else that may change."""
    if type(value) in (FakeTensor, torch.Tensor, torch.nn.Parameter):
        settled = not (value._has_symbolic_sizes_strides or value.is_inference())
        return (id(value), value._version) if settled else None
    if isinstance(value, list | tuple):
        parts = tuple(map(_identity, value))
        return None if None in parts else parts
    return repr(value) if isinstance(value, _LITERALS + _OPTIONS) else None
