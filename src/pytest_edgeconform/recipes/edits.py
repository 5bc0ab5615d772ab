"""Catches a recipe's function that edits the upstream model that it is given.

Behaviour decides: each call that the function makes into the model is repeated on an untouched
twin, and must give the same. The state is compared too, to name the edit and to find one that no
call shows. What the twin changes as well, such as a cache, is the model's own doing.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.recipes.shared import shared_by
from pytest_edgeconform.recipes.twin import PATH, Twin

_TORCH_OWN = set(vars(nn.Module())) - {"training"} | {PATH}
#: Settings of transformers that choose what a model returns, and not what it computes.
_FORM_ONLY = {
    "return_dict",
    "use_cache",
    "output_hidden_states",
    "output_attentions",
    "torchscript",
}
_SCALAR = bool | int | float | str | torch.dtype | None
_DEPTH = 3
_SHOWN = 3

#: A module's attributes by name, each in a form that can be compared.
State = dict[str, Any]


class Edited(UsageError):
    """One of a recipe's functions changed upstream."""


class Watch:
    """Keeps watch on ``model``, on which none of the recipe's functions may have been called."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self._modules = model, dict(model.named_modules())
        for path, module in self._modules.items():
            vars(module)[PATH] = path
        self._shared = shared_by(model)
        self._sums = WeakTensorKeyDictionary()
        self._seen: set[str] = set()
        #: The places that the model itself changes as it runs.
        self._own: set[str] = set()
        #: What has been given a value where it had none. It may be harmless, so calls decide.
        self._doubts: list[str] = []
        self._mark()
        self._twin = Twin(self._modules, self._since_mark)

    @contextmanager
    def unedited(self, what: str, *, copies: bool = False, setters: bool = True) -> Iterator[None]:
        """Raise if the block edits the model. ``what`` names the function that it calls.

        Only its first call is watched, unless there is a doubt. The keywords are those of
        ``Twin.repeating``.
        """
        if what in self._seen and not self._doubts:
            yield
            return
        self._seen.add(what)
        # Other samples may have left the model with caches that the twin never had.
        self._own.update(self._since_mark())
        with self._twin.repeating(copies=copies, setters=setters) as differing:
            yield
        # A write through ``.data`` or numpy leaves no trace but the values.
        self._sums.clear()
        changes = self._since_mark()
        self._own.update(self._twin.ask())
        if edits := self._edits(changes):
            _refuse(what, edits)
        if differing:
            _refuse(what, [*self._doubts, *(f"the values of {call}" for call in differing)])

    def require_true_copies(self, what: str, built: nn.Module) -> None:
        """Raise if ``built`` holds a copy of one of the model's modules that differs from it."""
        found: list[str] = []
        for part in built.modules():
            if self._is_rebuilt(part):
                for path, module in part.named_modules():
                    vars(module).setdefault(PATH, path)
        for part in built.modules():
            path = vars(part).get(PATH, "")
            if PATH in vars(part) and (original := self._modules.get(path, part)) is not part:
                changes = _changes(path, original, self._state(original), self._state(part))
                found += self._edits(changes)
        if found:
            _refuse(what, found, "its copy of upstream")

    def _edits(self, changes: dict[str, bool]) -> list[str]:
        """Those of ``changes`` that are edits beyond doubt."""
        foreign = [place for place in changes if place not in self._own]
        self._doubts += foreign
        return [place for place in foreign if changes[place]]

    def _is_rebuilt(self, part: nn.Module) -> bool:
        """Whether it is a second instance of the model's own class, of the same build."""
        of_torch = type(part).__module__.startswith("torch.nn.modules.")
        same_class = type(part) is type(self.model) and not of_torch
        return same_class and part.state_dict().keys() == self.model.state_dict().keys()

    def _mark(self) -> None:
        described: dict[int, State] = {}
        self._outside = self._shared.state()
        self._states = {path: self._state(one, described) for path, one in self._modules.items()}

    def _since_mark(self) -> dict[str, bool]:
        """The places that have changed, as ``_changes`` gives them. It sets a new mark."""
        found = {change.place: True for change in self._shared.changes(self._outside)}
        before = self._states
        self._mark()
        for path, now in self._states.items():
            found |= _changes(path, self._modules[path], before[path], now)
        return found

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
            state[name] = None if child is None else (type(child), vars(child).get(PATH))
        hooks = len(module._forward_hooks) + len(module._forward_pre_hooks)
        return state | {f"hooks[{n}]": True for n in range(hooks)}

    def _flattened(self, value: Any, key: str, depth: int) -> Iterator[tuple[str, Any]]:
        if isinstance(value, _SCALAR):
            yield key, None if value is None else repr(value)
        elif isinstance(value, Tensor):
            yield key, (value.dtype, value.shape, self._sum(value))
        elif isinstance(value, nn.Module):
            yield key, (type(value), vars(value).get(PATH))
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


def _changes(path: str, module: nn.Module, then: State, now: State) -> dict[str, bool]:
    """The places that differ, each with whether it had a value before."""
    found = {}
    for key in then | now:
        if then.get(key) != now.get(key):
            name = key.partition(".")[0]
            inherited = getattr(type(module), name, None) is not None
            had = then.get(key) is not None or (key == name and inherited)
            found[f"{path}.{key}".lstrip(".")] = had or name in module._parameters
    return found


def _refuse(what: str, places: list[str], model: str = "upstream") -> NoReturn:
    places = list(dict.fromkeys(places))
    more = f", and {len(places) - _SHOWN} more" if len(places) > _SHOWN else ""
    raise Edited(
        f"{what} edits {model}: it changes {', '.join(places[:_SHOWN])}{more}. The files would "
        "then be held against another model than upstream. Make the change in a rewrite, which is "
        "checked against the untouched model"
    )
