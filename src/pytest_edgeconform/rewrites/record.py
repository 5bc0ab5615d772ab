"""What a rewrite that acts while the model runs keeps: whether it fired, and its constants."""

import functools
from collections.abc import Callable, Hashable
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_edgeconform.rewrites.base import RewriteError, Unmatched

_RECORDS, _LABEL = "_edgeconform_records", "_edgeconform_label"


def script_tracing() -> bool:
    """Whether the TorchScript tracer is running the model."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def tracing() -> bool:
    """Whether ``torch.export`` or the TorchScript tracer is running the model."""
    return torch.compiler.is_compiling() or script_tracing()


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def label(tensor: Tensor) -> Hashable:
    """What tells a rewrite's stored constant from all others; ``None`` for any other tensor."""
    return getattr(tensor, _LABEL, None)


def modules_at(model: nn.Module, pattern: str) -> list[nn.Module]:
    """The modules whose paths match a glob. The model's own path is empty."""
    paths = model.named_modules(remove_duplicate=False)
    return list(dict.fromkeys(module for path, module in paths if fnmatchcase(path, pattern)))


def wrap_method(module: nn.Module, name: str, around: Callable[..., Any]) -> None:
    """Make ``module.name(...)`` call ``around(original, ...)``, on this instance alone."""
    original = getattr(module, name)
    # Unlike a closure, a partial follows the module through ``copy.deepcopy``.
    setattr(module, name, functools.update_wrapper(functools.partial(around, original), original))


class Record:
    """The state of one rewrite on one model."""

    def __init__(self, model: nn.Module, name: str) -> None:
        self.name, self.fired = name, False
        self._constants: dict[Hashable, Any] = {}
        vars(model).setdefault(_RECORDS, []).append(self)

    def refuse(self, why: str) -> RewriteError:
        return RewriteError(f"rewrite {self.name} cannot be applied: {why}")

    def static(self, value: Any) -> Hashable:
        """A size, or a nest of sizes and settings, as plain hashable values."""
        if isinstance(value, torch.SymInt | torch.SymFloat):
            raise self.refuse(f"it stores a constant for one shape, and size {value} is dynamic")
        if isinstance(value, tuple | list):
            return tuple(map(self.static, value))
        # The TorchScript tracer hands out sizes as tensors.
        plain: Hashable = value.item() if isinstance(value, Tensor) else value
        return plain

    def constant[T](self, key: Any, make: Callable[[], T]) -> T:
        """The tensors from ``make``, which an eager run stores and an exporter finds by ``key``."""
        key = self.static(key)
        if not tracing():
            made = make()
            with torch.inference_mode(False):
                self._constants[key] = tree_map_only(Tensor, _own_copy, made)
            for index, tensor in enumerate(tensors_in(self._constants[key])):
                setattr(tensor, _LABEL, (id(self), key, index))
        elif key not in self._constants:
            raise self.refuse("run the model eagerly once, at this shape, before exporting it")
        value: T = self._constants[key]
        return value


def _own_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def require_fired(model: nn.Module) -> None:
    """After running a rewritten model: raise if a rewrite has met nothing to replace."""
    records = [record for module in model.modules() for record in vars(module).get(_RECORDS, ())]
    fired = {record.name for record in records if record.fired}
    if idle := dict.fromkeys(record.name for record in records if record.name not in fired):
        raise Unmatched(
            f"rewrite {', '.join(idle)} matched nothing while {type(model).__name__} ran; "
            "remove it from the recipe, or name the programs that it affects"
        )
