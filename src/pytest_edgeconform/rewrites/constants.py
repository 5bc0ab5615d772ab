"""Stores every tensor that no input decides, so that the graph holds it and not its making."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_edgeconform.rewrites.base import rewrite
from pytest_edgeconform.rewrites.calls import Handlers, Scope
from pytest_edgeconform.rewrites.record import label, script_tracing, tensors_in, tracing
from pytest_edgeconform.rewrites.wide import same_precision

_WRITES = re.compile(r".*[^_]_|__set(item)?__|__i(?!n(vert|t|dex)__|ter__)\w+__")
_UNDETERMINED = re.compile(r"rand|empty|bernoulli|multinomial|poisson|gumbel|^normal$")
#: Calls that read only the shape and dtype of their first argument, and of their second.
_FORM_OF_FIRST = re.compile(r"(zeros|ones|full)_like|new_(zeros|ones|full|tensor)")
_FORM_OF_SECOND = re.compile(r"to|(type|expand|view|reshape)_as")
_PRODUCTS = ("matmul", "__matmul__", "mm", "bmm")
_DATA = object()


def _varies(argument: object) -> bool:
    """Whether it is data, or holds a dynamic size."""
    if isinstance(argument, slice):
        bounds = argument.start, argument.stop, argument.step
        return any(isinstance(bound, Tensor) or _varies(bound) for bound in bounds)
    if isinstance(argument, tuple):
        return any(map(_varies, argument))
    return argument is _DATA or isinstance(argument, torch.SymInt | torch.SymFloat | torch.SymBool)


@dataclass(eq=False)
class _Made:
    """How a constant was made. It is made again, on real tensors, only if the graph needs it."""

    func: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    #: Its place among the tensors that the call returns.
    index: int = 0

    @cached_property
    def value(self) -> Tensor:
        args, kwargs = tree_map_only(_Made, lambda made: made.value, (self.args, self.kwargs))
        return tensors_in(self.func(*args, **kwargs))[self.index].detach()

    @cached_property
    def stored(self) -> Tensor:
        def make() -> Tensor:
            with torch.no_grad(), same_precision():
                return self.value.clone(memory_format=torch.contiguous_format)

        # An exporter's modes belong to its thread, so another thread computes with real tensors.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()


class Tracking(Scope):
    """A scope that knows which tensors no input decides. Its handlers get only the other calls."""

    def __init__(self, model: nn.Module, name: str, handlers: Handlers, watch: Handlers) -> None:
        super().__init__(model, name, handlers, watch)
        #: Each weight with its version, as the last eager run began.
        self._weights: dict[str, tuple[Tensor, int]] = {}
        #: The weights and stored constants that this run relies on, each with its version.
        self._relied_on: list[tuple[Tensor, int]] = []

    def begin(self) -> None:
        self._relied_on = []
        if not tracing():
            self._weights = {path: (each, each._version) for path, each in self.weights().items()}

    def is_constant(self, tensor: Tensor) -> bool:
        return self._known(tensor) is not _DATA

    def call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        if script_tracing() or "out" in kwargs or kwargs.get("inplace"):
            return func(*args, **kwargs)
        known = tree_map_only(Tensor, self._known, (self._forms(name, args), kwargs))
        random = _UNDETERMINED.search(name) or kwargs.get("training")
        if random or _WRITES.fullmatch(name) or any(map(_varies, tree_leaves(known))):
            return self.on_data(func, args, kwargs)
        result = func(*args, **kwargs)
        for index, tensor in enumerate(tensors_in(result)):
            # ``x.to(x.dtype)`` is ``x`` itself, which may be data.
            if not (self.fact(tensor, _Made) or any(tensor is given for given in args)):
                self.note(tensor, _Made(func, known[0], known[1], index))
        return result

    def on_data(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """What a call returns whose result is not a constant."""
        return super().call(func, args, kwargs)

    def _forms(self, name: str, args: Sequence[Any]) -> list[Any]:
        """The arguments, with zeros in place of a tensor whose values the call does not read."""
        place = (
            0 if _FORM_OF_FIRST.fullmatch(name) else 1 if _FORM_OF_SECOND.fullmatch(name) else -1
        )
        found = list(args)
        form = args[place] if 0 <= place < len(args) else None
        if isinstance(form, Tensor) and not _varies(form.shape):
            found[place] = _Made(torch.zeros, [list(form.shape)], {"dtype": form.dtype})
        return found

    def _known(self, tensor: Tensor) -> object:
        """A real tensor or a ``_Made`` for a constant, and ``_DATA`` for any other tensor."""
        if path := self.path(tensor):
            if path not in self._weights:
                raise self.refuse("run the model eagerly once before exporting it")
            return _Made(self._rely_on, self._weights[path], {})
        return tensor if label(tensor) else self.fact(tensor, _Made) or _DATA

    def _rely_on(self, tensor: Tensor, version: int) -> Tensor:
        self._relied_on.append((tensor, version))
        return tensor


class _Folding(Tracking):
    def on_data(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        if _WRITES.fullmatch(name):
            return func(*args[:1], *self._stored(args[1:]), **kwargs)
        matrices = name in _PRODUCTS and len(args) == 2 and min(each.dim() for each in args) > 1
        if matrices and self.is_constant(args[0]):
            # LiteRT's GPU accelerator refuses a constant on the left.
            right = self._stored(self.call(torch.transpose, (args[0], -2, -1), {}))
            return (args[1].transpose(-2, -1) @ right).transpose(-2, -1).contiguous()
        return func(*self._stored(args), **self._stored(kwargs))

    def _stored(self, arguments: Any) -> Any:
        def stored(tensor: Tensor) -> Tensor:
            made = self.fact(tensor, _Made)
            if made is None:
                return tensor
            if not (tracing() or torch.allclose(made.stored, tensor, 1e-6, 0, equal_nan=True)):
                raise self.refuse(
                    f"{made.func.__name__} gives other values when it is called again"
                )
            self.fired = True
            return self._rely_on(made.stored, 0)

        return tree_map_only(Tensor, stored, arguments)

    def finish(self, result: Any) -> Any:
        relied_on, self._relied_on = self._relied_on, []
        now = {} if tracing() else self.weights()
        replaced = [
            old for path, (old, _) in self._weights.items() if now.get(path, old) is not old
        ]
        for tensor, version in relied_on:
            if tensor._version != version or any(tensor is old for old in replaced):
                raise self.refuse("the model writes to a weight or a constant that has been folded")
        return result


@rewrite("the graph computes constants with ops that the runtime lacks or gets wrong")
def fold_constants(model: nn.Module) -> int:
    return _Folding(model, "fold_constants", {}, {}).cover("")
