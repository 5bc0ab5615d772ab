"""The state that every copy of a model shares: its classes, and what their code looks up."""

import sys
from collections.abc import Collection, Iterable, Iterator, MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.nn.modules import module as torch_module

_ABSENT = object()
_PLAIN = (bool, int, float, str, tuple, type(None))
#: Packages whose code is never followed: it holds no model's settings.
_LIBRARIES = {"torch", "numpy", "pytest", "_pytest", "pytest_edgeconform", *sys.stdlib_module_names}
_GLOBAL_HOOKS = ("_global_forward_hooks", "_global_forward_pre_hooks")


@dataclass(frozen=True)
class Change:
    """The entry or attribute ``name`` of ``holder`` went from ``old`` to ``new``."""

    holder: Any
    name: Any
    old: Any
    new: Any
    place: str

    def put(self, value: Any) -> None:
        holder, name = self.holder, self.name
        if isinstance(holder, list):
            holder[name : name + 1] = [] if value is _ABSENT else [value]
        elif value is _ABSENT:
            with suppress(KeyError, AttributeError):
                holder.pop(name) if isinstance(holder, MutableMapping) else delattr(holder, name)
        elif isinstance(holder, MutableMapping):
            holder[name] = value
        elif isinstance(holder, type | CellType):
            setattr(holder, name, value)
        else:
            vars(holder)[name] = value


class Shared:
    """``classes``, and the places that the code of ``roots``, each with its title, looks up.

    They are found by reading the code, which cannot find them all. A change elsewhere shows in
    the numbers, because the reference is computed in another process.
    """

    def __init__(self, classes: Collection[type], roots: Iterable[tuple[Any, str]]) -> None:
        files = {sys.modules[cls.__module__] for cls in classes if cls.__module__ in sys.modules}
        spaces = {*classes, *files, torch, torch.nn.functional}
        #: By identity: each holder, its title, and the names in it that the model's code reads.
        self._holders: dict[int, tuple[Any, str, set[str]]] = {}
        self._followed: set[int] = set()
        self._packages = {cls.__module__.partition(".")[0] for cls in classes}
        for space in spaces:
            self._watch(space, getattr(space, "__name__", ""))
        for name in _GLOBAL_HOOKS:
            self._watch(getattr(torch_module, name), f"torch's {name.strip('_')}")
        pending = list(roots)
        while pending:
            pending += self._follow(*pending.pop())

    def state(self) -> dict[int, dict[Any, Any]]:
        """What the places hold, for ``changes``."""
        return {key: _content(holder) for key, (holder, _, _) in self._holders.items()}

    def changes(self, before: dict[int, dict[Any, Any]]) -> list[Change]:
        """What has changed since ``before``."""
        changed = []
        for key, (holder, title, read) in self._holders.items():
            then, now = before[key], _content(holder)
            for name in [*then, *(name for name in now if name not in then)]:
                old, new = then.get(name, _ABSENT), now.get(name, _ABSENT)
                if not _same(old, new) and _matters(holder, name, old, new, read):
                    changed.append(Change(holder, name, old, new, _place(holder, title, name)))
        return changed

    def covers(self, change: Change) -> bool:
        """Whether a change that was seen elsewhere is to one of these places."""
        if id(change.holder) not in self._holders:
            return False
        read = self._holders[id(change.holder)][2]
        return _matters(change.holder, change.name, change.old, change.new, read)

    def _watch(self, holder: Any, title: str) -> set[str]:
        return self._holders.setdefault(id(holder), (holder, title, set()))[2]

    def _follow(self, value: Any, title: str) -> Iterator[tuple[Any, str]]:
        """Watch one value, and yield those that it leads to."""
        if id(value) in self._followed or isinstance(value, (*_PLAIN, ModuleType)):
            return
        self._followed.add(id(value))
        if isinstance(value, dict | list) or self._is_registry(value):
            self._watch(value, title)
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__, title
        elif isinstance(value, FunctionType):
            yield from self._read_by(value)
        elif isinstance(value, type):
            if self._is_own(value.__module__):
                self._watch(value, value.__name__)
                yield from ((v, f"{value.__name__}.{n}") for n, v in vars(value).items())
        elif self._is_settings(value):
            self._watch(value, title).update(vars(value))
            for space in (value, *type(value).__mro__):
                yield from ((v, title) for v in vars(space).values() if isinstance(v, dict))

    def _read_by(self, function: FunctionType) -> Iterator[tuple[Any, str]]:
        if wrapped := vars(function).get("__wrapped__"):
            yield wrapped, function.__name__
        home = function.__globals__.get("__name__", "")
        if not self._is_own(home):
            return
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # A cell may be empty.
                self._watch(cell, name).add("cell_contents")
                yield cell.cell_contents, name
        names = set(_names(function.__code__))
        spaces = [sys.modules[home]] if home in sys.modules else []
        for space in spaces:
            found = {name: vars(space)[name] for name in names & vars(space).keys()}
            self._watch(space, space.__name__).update(found)
            for name, value in found.items():
                if not isinstance(value, ModuleType):
                    yield value, name
                elif value not in spaces and self._is_own(value.__name__):
                    spaces.append(value)

    def _is_own(self, module: object) -> bool:
        """Whether a module is the user's, or of a package that the model's classes come from."""
        package = str(module).partition(".")[0]
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package not in _LIBRARIES and (package in self._packages or "-packages" not in file)

    def _is_registry(self, value: Any) -> bool:
        return isinstance(value, MutableMapping) and self._is_own(type(value).__module__)

    def _is_settings(self, value: Any) -> bool:
        """Whether it is an object with attributes, such as a configuration."""
        kind = type(value)
        own = kind.__name__.endswith("Namespace") or self._is_own(kind.__module__)
        return own and bool(kind.__dictoffset__) and not isinstance(value, torch.nn.Module)


_KNOWN: WeakKeyDictionary[torch.nn.Module, Shared] = WeakKeyDictionary()


def shared_by(model: torch.nn.Module) -> Shared:
    """The shared state of ``model``, whose code is read once."""
    if model not in _KNOWN:
        classes = {base for module in model.modules() for base in type(module).__mro__[:-1]}
        roots: list[tuple[Any, str]] = [(cls, cls.__name__) for cls in classes]
        # ``copy.deepcopy`` does not copy a function, nor what it closes over.
        roots += [
            (value, name)
            for module in model.modules()
            for name, value in vars(module).items()
            if isinstance(value, FunctionType)
        ]
        _KNOWN[model] = Shared({*classes, torch.Tensor}, roots)
    return _KNOWN[model]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _content(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, dict):
        return dict(dict.items(holder))
    if isinstance(holder, MutableMapping):
        return dict(holder)
    if isinstance(holder, list):
        return dict(enumerate(holder))
    if isinstance(holder, CellType):
        with suppress(ValueError):
            return {"cell_contents": holder.cell_contents}
        return {}
    return dict(vars(holder))


def _same(old: Any, new: Any) -> bool:
    scalar = isinstance(old, bool | int | float | str)
    return old is new or (scalar and type(old) is type(new) and old == new)


def _matters(holder: Any, name: Any, old: Any, new: Any, read: set[str]) -> bool:
    if isinstance(holder, type):
        # Python adds ``__slotnames__`` when an instance is copied, and libraries cache in classes.
        cached = name.startswith("__") or (name.startswith("_") and (old is _ABSENT or old is None))
        return callable(new) or not cached
    if any(holder is getattr(torch_module, hooks) for hooks in _GLOBAL_HOOKS):
        return True
    # A new name is how an honest rewrite registers a function for its own copy to select.
    if old is _ABSENT:
        return False
    # An object where there was none is a cache or a client that has been made on first use.
    if old is None and not (isinstance(new, _PLAIN) or callable(new)):
        return False
    if isinstance(holder, ModuleType):
        return name in read or callable(old)
    return True


def _place(holder: Any, title: str, name: Any) -> str:
    if isinstance(holder, MutableMapping | list):
        return f"{title}[{name!r}]"
    return title if name == "cell_contents" else f"{title}.{name}"
