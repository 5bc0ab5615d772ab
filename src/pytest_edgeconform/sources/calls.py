"""Matches a model's arguments and results with the inputs and outputs of its file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from itertools import combinations, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pytest_edgeconform import signatures
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats.binding import io_names, misfit
from pytest_edgeconform.formats.graph import Graph, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


@dataclass(frozen=True)
class Call:
    """One sample: the arguments that the model is called with."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


def calls_of(inputs: Any) -> list[Call]:
    """A tuple of arguments, a dict of keywords or one tensor; or a list of those for several."""
    samples = inputs if isinstance(inputs, list) else [inputs]
    if not samples:
        raise UsageError("inputs is an empty list, so there is nothing to compare")
    calls = []
    for sample in samples:
        if isinstance(sample, Mapping):
            calls.append(Call((), dict(sample)))
        else:
            calls.append(Call(tuple(sample) if isinstance(sample, tuple | list) else (sample,), {}))
    return calls


class Bound(torch.nn.Module):
    """The model as its file sees it: the file's inputs by position, and a flat tuple of results."""

    def __init__(
        self,
        model: torch.nn.Module,
        call: Call,
        graph: Graph,
        name: str,
        uncompared: Collection[str],
        leading: bool,
    ) -> None:
        super().__init__()
        self.model, self._graph, self._leading = model, graph, leading
        self._uncompared = uncompared
        keyed, self._structure = pytree.tree_flatten_with_path((call.args, dict(call.kwargs)))
        self._leaves = [torch.tensor(x) if isinstance(x, np.ndarray) else x for _, x in keyed]
        labels = [_label(path, model) for path, _ in keyed]
        self._places = _places(self._leaves, labels, graph, name)
        self.inputs = [
            _as_declared(self._leaves[place], tensor)
            for place, tensor in zip(self._places, graph.inputs, strict=True)
        ]
        for array, tensor, label in zip(
            self.inputs, graph.inputs, io_names(graph.inputs), strict=True
        ):
            if fault := misfit(array, tensor):
                fault = fault.replace("the model's", "the file's")
                raise UsageError(f"{name} does not fit the file: its input {label} {fault}")

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self._results(inputs).values())

    def expected(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """What the file must give for ``inputs``, by the names of its outputs and in its dtypes."""
        declared = dict(zip(io_names(self._graph.outputs), self._graph.outputs, strict=True))
        results = self._results(list(map(torch.tensor, inputs)))
        return {name: _as_declared(value, declared.get(name)) for name, value in results.items()}

    def _results(self, inputs: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """A result that the file has no output for is named by its place, and fails as missing."""
        leaves, graph = list(self._leaves), self._graph
        for place, value in zip(self._places, inputs, strict=True):
            if isinstance(leaves[place], torch.Tensor):
                leaves[place] = value.to(leaves[place].device, leaves[place].dtype)
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        result, names = plain(self.model(*args, **kwargs)), io_names(graph.outputs)
        wanted = [name for name in names if name not in self._uncompared]
        if isinstance(result, dict) and all(torch.is_tensor(result.get(n)) for n in wanted):
            return {name: result[name] for name in names if torch.is_tensor(result.get(name))}
        tensors = [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if not tensors:
            raise UsageError(f"the model returns a {type(result).__name__} that holds no tensor")
        # A .pte returns the inputs that the model writes to, before its results.
        written = graph.outputs[: max(len(names) - len(tensors), 0)]
        if set(written) <= set(graph.inputs):
            tensors[:0] = [leaves[self._places[graph.inputs.index(one)]] for one in written]
        names = wanted if len(tensors) < len(names) else names
        extra = [] if self._leading else [f"result {n}" for n in range(len(names), len(tensors))]
        return dict(zip([*names, *extra], tensors, strict=False))


def plain(result: Any) -> Any:
    """A mapping, a dataclass or a named tuple as a dict, which pytree can look into."""
    if isinstance(result, Mapping):
        return {key: plain(value) for key, value in result.items()}
    if is_dataclass(result):
        return {field.name: plain(getattr(result, field.name)) for field in fields(result)}
    if isinstance(result, tuple) and hasattr(result, "_asdict"):
        return plain(result._asdict())
    return list(map(plain, result)) if isinstance(result, tuple | list) else result


def _label(path: Sequence[Any], model: torch.nn.Module) -> str:
    """The name that an exporter would give an argument: its keyword, or its parameter's."""
    if len(path) != 2:
        return ""
    if isinstance(path[1], pytree.MappingKey):
        return str(path[1].key)
    return next(iter(list(signatures.signature(model.forward).parameters)[path[1].idx :]), "")


def _places(leaves: Sequence[Any], labels: Sequence[str], graph: Graph, name: str) -> list[int]:
    """For each of the file's inputs, its place among the arguments: by name, or else in order."""
    tensors = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    by_name, names = {labels[place]: place for place in tensors}, io_names(graph.inputs)
    if by_name.keys() >= set(names):
        return [by_name[one] for one in names]
    # A .pte takes Python numbers and flags too, where the other formats drop them.
    given = [place for place, leaf in enumerate(leaves) if leaf is not None]
    for places in (tensors, given):
        if len(places) == len(names):
            return places
    # An exporter may drop an argument that the model never uses. Its shape then has to tell which.
    fitting = [
        list(places)
        for places in islice(combinations(tensors, len(names)), 1000)
        if not any(
            misfit(_as_declared(leaves[place], tensor), tensor)
            for place, tensor in zip(places, graph.inputs, strict=True)
        )
    ]
    if len(fitting) == 1:
        return fitting[0]
    raise UsageError(
        f"{name} has {len(tensors)} tensors, and the file takes {len(names)} inputs "
        f"({', '.join(names)}); give one sample as a tuple or a dict, and several in a list. "
        "If the file does not take them all, name its inputs as the model's parameters"
    )


def _as_declared(value: Any, tensor: Tensor | None) -> Array:
    """A value in the file's dtype, where exporters change it: another width of the same kind."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    array = np.array(value, order="C")
    if tensor is None:
        return array
    floats = array.dtype.kind == "f" and tensor.dtype in ("float16", "float32", "float64")
    if floats or (array.dtype.kind == "i" and tensor.dtype in ("int32", "int64")):
        with np.errstate(over="ignore"):
            converted = array.astype(tensor.dtype)
        return converted if floats or np.array_equal(converted, array) else array
    return array
