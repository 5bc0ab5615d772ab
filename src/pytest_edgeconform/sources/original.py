"""The PyTorch model that somebody exported a file from, as the reference for that file."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.conformance.scenario import Scenario, Step
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats.binding import io_names, misfit
from pytest_edgeconform.formats.graph import Graph, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.diagnosis.explain import Source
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


class Original:
    """A model with its samples. It is run in evaluation mode, and left as it was found.

    ``calls`` gives the ``count`` samples for a file's method. With ``leading``, a file may return
    only the first of the model's results, as exports of a hub model do. Where ``model`` is one flat
    graph, ``layered`` makes the same model with its modules, for a diagnosis to name.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        calls: Callable[[Graph], Sequence[Call]],
        count: int,
        *,
        leading: bool = False,
        layered: Callable[[], torch.nn.Module] | None = None,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise UsageError(f"the model is a {type(model).__name__}, expected a torch.nn.Module")
        self._model, self._calls, self._leading = model, calls, leading
        self._layered = layered
        self.names = [f"sample{number}" for number in range(1, count + 1)]
        self._bound: dict[Step, _Bound] = {}

    def scenarios(self, graph: Graph) -> dict[str, Scenario]:
        """One scenario for each sample, with the model's results as the file must give them."""
        found = {}
        with _borrowed(self._model):
            for name, call in zip(self.names, self._calls(graph), strict=True):
                bound = _Bound(self._model, call, graph, name, self._leading)
                try:
                    results = bound(*map(torch.tensor, bound.inputs))
                except UsageError:
                    raise
                except Exception as error:
                    cause = f"{type(error).__name__}: {error}"
                    raise UsageError(f"the model fails on {name} ({cause})") from error
                names = io_names(graph.outputs)
                step = Step(graph.name, bound.inputs, names, _expected(results, graph))
                self._bound[step], found[name] = bound, Scenario([step], "the model")
        return found

    @contextmanager
    def source(self, artifact: Artifact, step: Step) -> Iterator[Source]:
        """What a diagnosis needs to find the module at which the file leaves the model."""
        from pytest_edgeconform.diagnosis.explain import source_of

        bound = self._bound[step]
        if self._layered:
            with suppress(Exception):  # A diagnosis that names no module still has its stage.
                bound.model = self._layered()
        paths = {path: path.removeprefix("model").lstrip(".") for path, _ in bound.named_modules()}
        with _borrowed(bound.model):
            yield source_of(bound, artifact.model, step.inputs, step.method, paths)


@contextmanager
def _borrowed(model: torch.nn.Module) -> Iterator[None]:
    """Evaluate with the model, and then give it back its modes and the values of its buffers."""
    modes = {module: module.training for module in model.modules()}
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in modes
        for name, buffer in module.named_buffers(recurse=False)
    ]
    try:
        for module in modes:
            module.training = False  # An exported program's module refuses eval().
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training
        for module, name, buffer, values in buffers:
            buffer.data = values
            setattr(module, name, buffer)


class _Bound(torch.nn.Module):
    """The model as its file sees it: the file's inputs by position, and a flat tuple of results."""

    def __init__(
        self, model: torch.nn.Module, call: Call, graph: Graph, name: str, leading: bool
    ) -> None:
        super().__init__()
        self.model, self._graph, self._leading = model, graph, leading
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
        leaves = list(self._leaves)
        for place, value in zip(self._places, inputs, strict=True):
            if isinstance(leaves[place], torch.Tensor):
                leaves[place] = value.to(leaves[place].device, leaves[place].dtype)
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        result, names = self.model(*args, **kwargs), io_names(self._graph.outputs)
        if isinstance(result, Mapping) and all(torch.is_tensor(result.get(n)) for n in names):
            return tuple(result[name] for name in names)
        flat = pytree.tree_leaves(list(result.values()) if isinstance(result, Mapping) else result)
        tensors = [leaf for leaf in flat if isinstance(leaf, torch.Tensor)]
        if not tensors:
            raise UsageError(f"the model returns a {type(result).__name__} that holds no tensor")
        return tuple(tensors[: len(names)] if self._leading else tensors)


def _label(path: Sequence[Any], model: torch.nn.Module) -> str:
    """The name that an exporter would give an argument: its keyword, or its parameter's."""
    if len(path) != 2:
        return ""
    if isinstance(path[1], pytree.MappingKey):
        return str(path[1].key)
    return next(iter(list(inspect.signature(model.forward).parameters)[path[1].idx :]), "")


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
    raise UsageError(
        f"{name} has {len(tensors)} tensors, and the file takes {len(names)} inputs "
        f"({', '.join(names)}); give one sample as a tuple or a dict, and several in a list"
    )


def _as_declared(value: Any, tensor: Tensor) -> Array:
    """A value in the file's dtype, where exporters change it: another width of the same kind."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    array = np.array(value, order="C")
    floats = array.dtype.kind == "f" and tensor.dtype in ("float16", "float32", "float64")
    if floats or (array.dtype.kind == "i" and tensor.dtype in ("int32", "int64")):
        with np.errstate(over="ignore"):
            converted = array.astype(tensor.dtype)
        return converted if floats or np.array_equal(converted, array) else array
    return array


def _expected(results: Sequence[torch.Tensor], graph: Graph) -> dict[str, Array]:
    """A result that the file has no output for is named by its place, and fails as missing."""
    names = io_names(graph.outputs)
    pairs = zip(names, results, graph.outputs, strict=False)
    expected = {name: _as_declared(result, tensor) for name, result, tensor in pairs}
    extra = {f"result {n}": results[n] for n in range(len(names), len(results))}
    return expected | {name: _as_declared(r, Tensor("", "", None)) for name, r in extra.items()}
