"""Catches a recipe's function that edits the upstream model that it is given.

A model may change its own state while it runs, as when it caches a table. So everything is
compared up to the moment at which it first runs, and afterwards only what running never changes.
"""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.weak import WeakTensorKeyDictionary

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.recipes.shared import shared_by
from pytest_edgeconform.rewrites.record import tensors_in

#: Holds a module's path, by which a copy of it is known too.
_PATH = "_edgeconform_path"
_TORCH_OWN = set(vars(nn.Module())) - {"training"} | {_PATH}
#: Settings of transformers that choose what a model returns, and not what it computes.
_FORM_ONLY = {
    "return_dict",
    "use_cache",
    "output_hidden_states",
    "output_attentions",
    "torchscript",
}
_SCALAR = bool | int | float | str | torch.dtype | None
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_DEPTH = 3
_SHOWN = 3

#: A module's attributes by name, each in a form that can be compared.
State = dict[str, Any]


class Edited(UsageError):
    """One of a recipe's functions changed upstream."""


class Watch:
    """Keeps watch on ``model``, whose modules it marks with their paths."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self._modules = model, dict(model.named_modules())
        for path, module in self._modules.items():
            vars(module)[_PATH] = path
        self._own = {id(module) for module in self._modules.values()}
        self._sums = WeakTensorKeyDictionary()
        self._seen: set[str] = set()

    @contextmanager
    def unedited(self, what: str) -> Iterator[None]:
        """Raise if the block edits the model. ``what`` names the function that it calls."""
        shared, states, hooks = shared_by(self.model), self._states(), self._hooks()
        ran = False
        found: list[str] = []

        def check(*, strict: bool) -> None:
            if strict:
                found.extend(shared.restore(outside))
                for path, table, key in self._hooks() - hooks:
                    given = getattr(self._modules[path], table)
                    given[key] = partial(_only_looking, given[key], what, path)
            for path, now in self._states().items():
                found.extend(_changes(path, self._modules[path], states[path], now, strict))

        def at_first_run(module: nn.Module, _: object) -> None:
            nonlocal ran
            if not ran and id(module) in self._own:
                ran = True
                check(strict=not self._in_own_method())

        with register_module_forward_pre_hook(at_first_run):
            outside = shared.state()
            yield
            # A write through ``.data`` or numpy leaves no trace but the values. Reading all of
            # those is slow, so it is done at each function's first call.
            if what not in self._seen:
                self._seen.add(what)
                self._sums.clear()
            check(strict=not ran)
        if found:
            _refuse(what, found)

    def require_true_copies(self, what: str, built: nn.Module) -> None:
        """Raise if ``built`` holds a copy of one of the model's modules that differs from it."""
        found: list[str] = []
        for part in built.modules():
            if self._is_rebuilt(part):
                for path, module in part.named_modules():
                    vars(module).setdefault(_PATH, path)
        for part in built.modules():
            path = vars(part).get(_PATH)
            if isinstance(path, str) and path in self._modules and id(part) not in self._own:
                original = self._modules[path]
                ours, theirs = (self._state(each) for each in (original, part))
                found += _changes(path, original, ours, theirs, strict=True)
                for table in _HOOKS:
                    hooks = getattr(part, table)
                    for key in hooks.keys() - getattr(original, table).keys():
                        hooks[key] = partial(_only_looking, hooks[key], what, path)
        if found:
            _refuse(what, found, "its copy of upstream")

    def _is_rebuilt(self, part: nn.Module) -> bool:
        """Whether it is a second instance of the model's own class, of the same build."""
        same_class = type(part) is type(self.model) and not _is_torch_layer(part)
        return same_class and part.state_dict().keys() == self.model.state_dict().keys()

    def _in_own_method(self) -> bool:
        """Whether a method of the model, such as ``generate``, led to the forward that begins."""
        frame: FrameType | None = sys._getframe()
        while frame:
            ours = id(frame.f_locals.get("self")) in self._own
            if ours and frame.f_globals.get("__name__") != nn.Module.__module__:
                return True
            frame = frame.f_back
        return False

    def _hooks(self) -> set[tuple[str, str, int]]:
        return {
            (path, table, key)
            for path, module in self._modules.items()
            for table in _HOOKS
            for key in getattr(module, table)
        }

    def _states(self) -> dict[str, State]:
        described: dict[int, State] = {}
        return {path: self._state(module, described) for path, module in self._modules.items()}

    def _state(self, module: nn.Module, described: dict[int, State] | None = None) -> State:
        """``described`` holds the objects that many modules share, such as a configuration."""
        described = {} if described is None else described
        state: State = {"__class__": type(module)}
        attributes = {name: v for name, v in vars(module).items() if name not in _TORCH_OWN}
        for name, value in (attributes | module._parameters | module._buffers).items():
            if id(value) not in described:
                described[id(value)] = dict(self._flattened(value, "", _DEPTH))
            state |= {name + key: leaf for key, leaf in described[id(value)].items()}
        for name, child in module._modules.items():
            state[name] = None if child is None else (type(child), vars(child).get(_PATH))
        return state

    def _flattened(self, value: Any, key: str, depth: int) -> Iterator[tuple[str, Any]]:
        if isinstance(value, _SCALAR):
            yield key, None if value is None else repr(value)
        elif isinstance(value, Tensor):
            yield key, (value.dtype, value.shape, self._sum(value))
        elif isinstance(value, nn.Module):
            yield key, (type(value), vars(value).get(_PATH))
        elif callable(value):
            function = getattr(value, "func", getattr(value, "__func__", value))
            yield key, getattr(function, "__code__", getattr(function, "__name__", type(value)))
        elif isinstance(value, tuple | list) and depth:
            leaves = (list(self._flattened(each, "", depth - 1)) for each in value)
            yield key, list(leaves)
        elif depth:
            parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            for name, part in parts.items():
                if str(name).lstrip("_") not in _FORM_ONLY:
                    yield from self._flattened(part, f"{key}.{name}", depth - 1)

    def _sum(self, tensor: Tensor) -> int:
        """A checksum of the values, which is kept for as long as torch knows of no write."""
        if tensor.layout != torch.strided or tensor.is_meta or nn.parameter.is_lazy(tensor):
            return 0
        stamp = tensor.data_ptr(), None if tensor.is_inference() else tensor._version
        known = self._sums.get(tensor)
        if known is None or known[0] != stamp:
            plain = tensor.dequantize() if tensor.is_quantized else tensor.detach()
            flat = plain.resolve_conj().contiguous().flatten()
            content = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
            known = self._sums[tensor] = stamp, zlib.crc32(content.data)
        return int(known[1])


def _is_torch_layer(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn.modules.")


def _changes(path: str, module: nn.Module, then: State, now: State, strict: bool) -> Iterator[str]:
    for key in [*then, *(key for key in now if key not in then)]:
        if then.get(key) == now.get(key):
            continue
        name = key.partition(".")[0]
        inherited = getattr(type(module), name, None)
        # Running a model changes none of these.
        fixed = name in module._parameters or name in module._modules or callable(inherited)
        # ``weight_norm`` and its like work a layer's weight out anew for each run.
        fixed |= _is_torch_layer(module) and name != "weight" and not name.startswith("_")
        # A method that fills a cache makes a value where there was none.
        filled = then.get(key) is None and not isinstance(now.get(key), str) and inherited is None
        if fixed or (strict and not filled):
            yield f"{path}.{key}".lstrip(".")


def _only_looking(hook: Callable[..., Any], what: str, path: str, *args: Any) -> None:
    """Call a hook that one of the recipe's functions added, which may record but not change."""
    tensors = [tensor for tensor in tensors_in(args[1:]) if not tensor.is_inference()]
    versions = [tensor._version for tensor in tensors]
    result = hook(*args)
    handed_back = result is None or any(result is given for given in args[1:])
    if not handed_back or versions != [tensor._version for tensor in tensors]:
        _refuse(what, [f"the values of {path or 'the model'}, with a hook"])


def _refuse(what: str, places: list[str], model: str = "upstream") -> NoReturn:
    places = list(dict.fromkeys(places))
    more = f", and {len(places) - _SHOWN} more" if len(places) > _SHOWN else ""
    raise Edited(
        f"{what} edits {model}: it changes {', '.join(places[:_SHOWN])}{more}. The files would "
        "then be held against another model than upstream. Make the change in a rewrite, which is "
        "checked against the untouched model"
    )
