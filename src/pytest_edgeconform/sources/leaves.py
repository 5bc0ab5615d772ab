"""Names the tensors among a model's arguments and in its result, however they are nested."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pytest_edgeconform import signatures
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.sources.calls import Call, plain

_TENSOR = torch.Tensor, np.ndarray


@dataclass(frozen=True)
class Slot:
    """Stands for the input of this name among a model's arguments."""

    name: str


@dataclass(frozen=True)
class Arguments:
    """A call of a model with a ``Slot`` for each tensor. Its other arguments are constants."""

    call: Call
    #: The names of the model's positional parameters.
    parameters: Sequence[str]

    @classmethod
    def of(cls, call: Call, module: torch.nn.Module) -> Arguments:
        """The form of ``call``, with each tensor named after its keyword or its parameter."""
        own = signatures.signature(module.forward).parameters.values()
        names = [p.name for p in own if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        return cls(_split(call, names)[0], names)

    def tensors(self, call: Call, what: str) -> dict[str, Any]:
        """The tensors of a call of this form, by name. ``what`` names the call in an error."""
        form, found = _split(call, self.parameters)
        if not found:
            raise UsageError(
                f"{what} hold no tensor; give a tensor, a tuple of arguments or a dict of keywords"
            )
        if form != self.call:
            raise UsageError(
                f"{what} are {_shown(form)}, but those of the first sample are "
                f"{_shown(self.call)}; one file takes one form of call, and only tensors may differ"
            )
        return found

    def filled(self, tensors: Mapping[str, Any]) -> Call:
        """The call with ``tensors`` in its slots."""
        whole = self.call.args, dict(self.call.kwargs)
        return Call(*pytree.tree_map_only(Slot, lambda slot: tensors[slot.name], whole))


def results(result: Any, taken: Collection[str] = ()) -> dict[str, Any]:
    """Every tensor of a model's result in order, named by its keys and by none of ``taken``."""
    keyed = pytree.tree_flatten_with_path(plain(result))[0]
    found = [(_words(path), leaf) for path, leaf in keyed if isinstance(leaf, _TENSOR)]
    if not found:
        raise UsageError(f"the model returns a {type(result).__name__} that holds no tensor")
    names = _names((words for words, _ in found), "output", taken)
    return dict(zip(names, (leaf for _, leaf in found), strict=True))


def left_out(result: Any) -> dict[str, str]:
    """The parts of a model's result that are no tensors, by name, each with its type's name."""
    keyed = pytree.tree_flatten_with_path(plain(result))[0]
    others = ((path, leaf) for path, leaf in keyed if not isinstance(leaf, (*_TENSOR, type(None))))
    return {_names([_words(path)], "output")[0]: type(leaf).__name__ for path, leaf in others}


def _split(call: Call, parameters: Sequence[str]) -> tuple[Call, dict[str, Any]]:
    keyed, structure = pytree.tree_flatten_with_path((call.args, dict(call.kwargs)))
    leaves = [leaf for _, leaf in keyed]
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, _TENSOR)]

    def words(place: int) -> list[str]:
        side, first, *rest = _words(keyed[place][0])
        positional = side == "0" and int(first) < len(parameters)
        return [parameters[int(first)] if positional else first, *rest]

    found = {}
    for place, name in zip(places, _names(map(words, places), "input"), strict=True):
        found[name], leaves[place] = leaves[place], Slot(name)
    return Call(*pytree.tree_unflatten(leaves, structure)), found


def _words(path: Sequence[Any]) -> list[str]:
    """Each step into a container holds one thing: an index, a key or an attribute's name."""
    return [str(getattr(step, fields(step)[0].name)) for step in path]


def _names(paths: Iterable[Sequence[str]], kind: str, taken: Collection[str] = ()) -> list[str]:
    """Distinct names that every file format can hold."""
    names: list[str] = []
    for words in paths:
        name = re.sub(r"\W", "_", "_".join(words), flags=re.ASCII)
        name = name if name.isidentifier() else f"{kind}_{name}".rstrip("_")
        while name in names or name in taken:
            name = f"{kind}_{name}"
        names.append(name)
    return names


def _shown(form: Call) -> str:
    keywords = (f"{key}={value!r}" for key, value in form.kwargs.items())
    text = ", ".join([*map(repr, form.args), *keywords])
    return "(" + re.sub(r"Slot\(name='\w+'\)", "<tensor>", text) + ")"
