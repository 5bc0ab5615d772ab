"""Replaces calls of torch functions while one model instance runs, and at no other time."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.rewrites.base import Rewrite
from pytest_edgeconform.rewrites.record import Record, label, modules_at, wrap_method

#: Functions by the name of the torch function or tensor method that they stand for.
type Handlers = Mapping[str, Callable[..., Any]]


def replace_calls(
    name: str,
    reason: str,
    handlers: Handlers,
    *,
    watch: Handlers | None = None,
    within: str = "",
    budget: Sequence[Tolerance] = (),
) -> Rewrite:
    """A rewrite that sends calls such as ``"max_pool2d"`` to ``handler(scope, *args, **kwargs)``.

    A handler returns ``NotImplemented`` to leave a call alone; its own calls do not come back to
    it. A watcher is called as ``watcher(scope, result, *args, **kwargs)`` after a call that was
    left alone. Both hold in every method of the modules at the glob ``within`` and of those below.
    """

    def change(model: nn.Module) -> int:
        return Scope(model, name, handlers, watch or {}).cover(within)

    return Rewrite(name, reason, change, budget)


class Scope(Record):
    """One ``replace_calls`` rewrite on one model."""

    def __init__(self, model: nn.Module, name: str, handlers: Handlers, watch: Handlers) -> None:
        super().__init__(model, name)
        self.model, self.handlers, self.watch = model, handlers, watch
        self._running = False
        self._paths: dict[int, str] = {}
        self._facts: dict[int, tuple[Any, list[tuple[Tensor, int]]]] = {}

    def cover(self, within: str) -> int:
        """Be in force whichever module or method a caller enters by."""
        roots = modules_at(self.model, within)
        for module in dict.fromkeys(chain.from_iterable(root.modules() for root in roots)):
            for method in _methods(type(module)):
                wrap_method(module, method, self._run)
        return len(roots)

    def _run(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._running:
            return method(*args, **kwargs)
        # An exporter swaps the weights for fake ones, so they are known by path and found anew.
        self._paths = {id(weight): path for path, weight in self.weights().items()}
        self.begin()
        self._running = True
        try:
            with _Mode(self):
                result = method(*args, **kwargs)
            return self.finish(result)
        finally:
            self._running, self._paths, self._facts = False, {}, {}

    def weights(self) -> dict[str, Tensor]:
        return dict(chain(self.model.named_parameters(), self.model.named_buffers()))

    def begin(self) -> None:
        """Called before the outermost call."""

    def call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """What a call of a torch function returns."""
        name = getattr(func, "__name__", "")
        if name in self.handlers and "out" not in kwargs:
            result = self.handlers[name](self, *args, **kwargs)
            if result is not NotImplemented:
                self.fired = True
                return result
        result = func(*args, **kwargs)
        if name in self.watch:
            self.watch[name](self, result, *args, **kwargs)
        return result

    def finish(self, result: Any) -> Any:
        """What the outermost call returns."""
        return result

    def path(self, tensor: Tensor) -> str | None:
        """The path of a tensor that is one of the model's parameters or buffers."""
        return self._paths.get(id(tensor))

    def derive[T](self, key: Any, make: Callable[[], T], *sources: Tensor | None) -> T:
        """``make()``: stored if its sources are all weights or constants, and else computed."""
        paths = [self.path(source) or label(source) for source in sources if source is not None]
        return make() if None in paths else self.constant((key, paths), make)

    def note(self, tensor: Tensor, fact: object, *inputs: Tensor) -> None:
        """Remember how a tensor was made, for as long as it and ``inputs`` are not written to."""
        if tensor.is_inference():
            raise self.refuse("inference mode hides in-place writes; use torch.no_grad()")
        watched = [(each, each._version) for each in (tensor, *inputs) if not each.is_inference()]
        self._facts[id(tensor)] = fact, watched

    def carry(self, source: Tensor, tensor: Tensor, fact: object) -> None:
        """``note`` for a tensor made from a noted one, whose fact it builds on."""
        self.note(tensor, fact, *(each for each, _ in self._facts[id(source)][1]))

    def fact[T](self, tensor: object, kind: type[T]) -> T | None:
        """What was noted of a tensor, if it is of that kind and still true."""
        fact, watched = self._facts.get(id(tensor), (None, []))
        unchanged = all(each._version == version for each, version in watched)
        return fact if isinstance(fact, kind) and unchanged else None


class _Mode(TorchFunctionMode):
    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self.scope = scope

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return self.scope.call(func, args, kwargs or {})


def _methods(kind: type[nn.Module]) -> list[str]:
    """``forward``, and the plain methods that a class adds to those of ``nn.Module``."""
    added = (name for name in dir(kind) if not (hasattr(nn.Module, name) or name.startswith("__")))
    return ["forward", *(n for n in added if inspect.isfunction(inspect.getattr_static(kind, n)))]
