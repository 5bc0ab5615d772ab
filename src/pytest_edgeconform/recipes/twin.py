"""Repeats the calls that are made into a model on a twin of it, which nothing else can reach.

The twin is a fork of this process, so it has classes, globals and an environment of its own. It
runs each call while this process does.
"""

import functools
import os
import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from pytest_edgeconform.errors import EdgeError

#: Holds a module's path, by which a copy of it is known too.
PATH = "_edgeconform_path"
_RUNS = ("__call__", "forward")
#: Of a tensor's peak. The twin's arguments lie elsewhere in memory, which can change the rounding.
_ROUNDING = 1e-4


class Twin:
    """``modules`` are the model's by path. ``report`` is a function that ``ask`` calls there."""

    def __init__(self, modules: Mapping[str, nn.Module], report: Callable[..., Any]) -> None:
        self._modules, self._report = modules, report
        self._differing: list[str] | None = None
        self._copies = self._setters = False
        self._connection, theirs = Pipe()
        if os.fork() == 0:
            try:
                self._connection.close()
                self._serve(theirs)
            finally:
                os._exit(0)
        theirs.close()
        for cls in {base for module in modules.values() for base in type(module).__mro__[:-1]}:
            self._intercept(cls)

    def ask(self, *args: Any) -> Any:
        self._connection.send_bytes(pickle.dumps((None, args)))
        return self._answer()

    @contextmanager
    def repeating(self, *, copies: bool, setters: bool) -> Iterator[list[str]]:
        """Yields a list, which gets the block's outermost calls that come out differently.

        ``copies`` includes calls into copies of the model. ``setters`` includes methods that are
        given settings and return no tensor.
        """
        self._differing, self._copies, self._setters = [], copies, setters
        try:
            yield self._differing
        finally:
            self._differing = None

    def _intercept(self, cls: type) -> None:
        of_torch = cls.__module__.startswith("torch.") or cls.__module__ in ("typing", "abc")
        for name, member in list(vars(cls).items()):
            # What every module has, such as ``train`` and ``apply``, is a means of editing it.
            if name not in _RUNS and (of_torch or hasattr(nn.Module, name) or name[:2] == "__"):
                continue
            if isinstance(member, FunctionType):
                setattr(cls, name, self._intercepted(name, member))
            elif type(member) is property and member.fget:
                setattr(cls, name, member.getter(self._intercepted(name, member.fget)))
            elif isinstance(member, functools.cached_property):
                member.func = self._intercepted(name, member.func)

    def _intercepted(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def intercepted(module: Any, /, *args: Any, **keywords: Any) -> Any:
            run = functools.partial(method, module, *args, **keywords)
            path = None if self._differing is None else self._path(module)
            return run() if path is None else self._repeat(path, name, args, keywords, run)

        return intercepted

    def _path(self, module: Any) -> str | None:
        path: str | None = getattr(module, "__dict__", {}).get(PATH)
        if path is None or self._modules.get(path) is module:
            return path
        # A copy in float64 is meant to give other numbers.
        wide = any(weight.dtype == torch.float64 for weight in module.parameters())
        return path if self._copies and path in self._modules and not wide else None

    def _repeat(
        self, path: str, name: str, args: Any, keywords: Any, run: Callable[[], Any]
    ) -> Any:
        differing, self._differing = self._differing, None
        assert differing is not None
        try:
            chance = torch.get_rng_state(), np.random.get_state(), random.getstate()
            try:
                request = pickle.dumps((path, (name, args, keywords, chance)))
            except Exception:  # The calls that this one makes are repeated in its place.
                self._differing = differing
                return run()
            settings = (args or keywords) and not _tensors((args, keywords))
            if settings and not self._setters and name not in _RUNS:
                if not _tensors(result := run()):
                    return result
                self._connection.send_bytes(request)
                theirs = self._answer()
            else:
                self._connection.send_bytes(request)
                try:
                    result = run()
                finally:
                    theirs = self._answer()
            if theirs is None or not _agree(_tensors(result), theirs):
                called = path if name in _RUNS else f"{path}.{name}".lstrip(".")
                differing.append(called or "the model")
            return result
        finally:
            self._differing = differing

    def _answer(self) -> Any:
        try:
            return pickle.loads(self._connection.recv_bytes())
        except EOFError, OSError:
            raise EdgeError("upstream's untouched twin crashed, or ran out of memory") from None

    def _serve(self, connection: Connection) -> None:
        while True:
            request, answer = connection.recv_bytes(), None
            with suppress(Exception), torch.no_grad():
                path, call = pickle.loads(request)
                answer = self._report(*call) if path is None else self._call(path, *call)
            connection.send_bytes(pickle.dumps(answer))

    def _call(self, path: str, name: str, args: Any, keywords: Any, chance: Any) -> list[Tensor]:
        torch.set_rng_state(chance[0])
        np.random.set_state(chance[1])
        random.setstate(chance[2])
        module = self._modules[path]
        found = getattr(module, name)
        read = isinstance(getattr(type(module), name, None), property | functools.cached_property)
        return _tensors(found if read else found(*args, **keywords))


def _tensors(value: Any, depth: int = 3) -> list[Tensor]:
    """The arrays in a result, which may be an object of upstream's own."""
    found = []
    for leaf in tree_leaves(value):
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
            found.append(torch.from_numpy(leaf.astype(np.float64)))
        elif isinstance(leaf, Tensor):
            found.append(leaf.detach().dequantize() if leaf.is_quantized else leaf.detach())
        elif depth and not callable(leaf):
            parts = leaf if isinstance(leaf, Mapping) else getattr(leaf, "__dict__", {})
            found += _tensors(list(parts.values()), depth - 1)
    return found


def _agree(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    """One side may return more than the other, as it does with ``output_hidden_states``."""
    fewer, more = sorted((ours, theirs), key=len)
    rest = iter(more)
    return all(any(_close(one, other) for other in rest) for one in fewer)


def _close(one: Tensor, other: Tensor) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    one, other = one.to_dense(), other.to_dense()
    if torch.equal(one, other):
        return True
    if not (one.is_floating_point() or one.is_complex()):
        return False
    peak = float(other.abs().nan_to_num(0, 0, 0).max())
    return torch.allclose(one, other, rtol=0, atol=_ROUNDING * peak, equal_nan=True)
