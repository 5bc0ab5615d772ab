"""Stores what a method computes from shapes and weights, so that the graph need not."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only

from pytest_edgeconform.rewrites.base import Rewrite
from pytest_edgeconform.rewrites.record import Record, modules_at, tensors_in, tracing, wrap_method


def freeze(path: str, *, name: str = "", reason: str = "") -> Rewrite:
    """Replace the result of the method at ``path`` by a constant. The module's path is a glob.

    The first eager run calls upstream's own method and fixes the shape. Every eager run calls it
    again, and raises if the shape or the result is another.
    """
    owner, _, method = path.rpartition(".")
    name = name or f"freeze_{method.strip('_')}"

    def change(model: nn.Module) -> int:
        owners = [m for m in modules_at(model, owner) if callable(getattr(m, method, None))]
        for module in owners:
            wrap_method(module, method, _Frozen(model, name, path).call)
        return len(owners)

    return Rewrite(name, reason or f"{path} gives the same result for every input", change)


class _Frozen(Record):
    def __init__(self, model: nn.Module, name: str, path: str) -> None:
        super().__init__(model, name)
        self.path = path
        self.arguments: Hashable = None
        self.value: Any = None
        #: The last eager run's copy. The graph needs one only if the caller writes to it.
        self.handed_out: Any = None

    def call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._describe((args, sorted(kwargs.items())))
        if self.fired and arguments != self.arguments:
            raise self.refuse(
                f"{self.path} was frozen for {self.arguments}, and is now called with {arguments}"
            )
        if not self.fired:
            self.value = self.constant((), lambda: method(*args, **kwargs))
            for disturb in (torch.zeros_like, _noise):
                other_args, other_kwargs = tree_map_only(_is_data, disturb, (args, kwargs))
                self._require_same(method(*other_args, **other_kwargs))
            self.arguments, self.fired = arguments, True
        if tracing():
            written_to = any(tensor._version for tensor in tensors_in(self.handed_out))
            return tree_map_only(Tensor, Tensor.clone, self.value) if written_to else self.value
        self._require_same(method(*args, **kwargs))
        with torch.inference_mode(False):
            self.handed_out = tree_map_only(Tensor, Tensor.clone, self.value)
        return self.handed_out

    def _describe(self, value: Any) -> Hashable:
        """Arguments without their data."""
        if isinstance(value, tuple | list):
            return tuple(map(self._describe, value))
        if isinstance(value, dict):
            return self._describe(list(value.items()))
        if _is_data(value):
            return f"{value.dtype}{self.static(value.shape)}"
        return self.static(value)

    def _require_same(self, result: Any) -> None:
        (ours, our_form), (theirs, their_form) = tree_flatten(self.value), tree_flatten(result)
        if our_form != their_form or not all(map(_equal, ours, theirs, strict=False)):
            raise self.refuse(
                f"the result of {self.path} depends on the data, not only on shapes and weights"
            )


def _is_data(value: Any) -> bool:
    """A tensor, other than the lone integer that stands for a size in the TorchScript tracer."""
    return isinstance(value, Tensor) and (value.dim() > 0 or value.dtype != torch.int64)


def _equal(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        return torch.equal(ours, theirs)
    return type(ours) is type(theirs) and bool(ours == theirs)


def _noise(tensor: Tensor) -> Tensor:
    """Other values of the same kind. Integers stay in their range, as they may be indices."""
    if not tensor.is_floating_point():
        return tensor.max() - tensor if tensor.dtype != torch.bool and tensor.numel() else ~tensor
    noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0))
    return tensor + 100 * noise.to(tensor)
