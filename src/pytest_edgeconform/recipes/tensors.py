"""Between a program's declared inputs and outputs, and what PyTorch modules take and return."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pytest_edgeconform import signatures
from pytest_edgeconform.checks.compare import describe
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.recipes.recipe import Calling, Program
from pytest_edgeconform.recipes.variant import specs
from pytest_edgeconform.rewrites.record import tracing
from pytest_edgeconform.sources import leaves
from pytest_edgeconform.sources.calls import Call

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


class OutOfRange(UsageError):
    """An int64 input or output that is to be int32 has a value that int32 cannot hold."""


def to_array(value: Any) -> Array:
    """A row-major array that shares no memory with ``value``, which its owner might change."""
    if isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16:
            raise UsageError(
                "an input or an output is bfloat16, which cannot be checked; load the model in "
                "float32, and give it float32 inputs"
            )
        return value.detach().clone(memory_format=torch.contiguous_format).numpy()
    return np.array(value, order="C")


def by_name(values: Any, names: Sequence[str], what: str) -> list[Any]:
    """The named entries of a mapping, or a sequence of just that length, or one value."""
    if isinstance(values, Mapping):
        if absent := [name for name in names if values.get(name) is None]:
            raise UsageError(f"{what} lack {', '.join(absent)}; they hold {', '.join(values)}")
        return [values[name] for name in names]
    found = list(values) if isinstance(values, tuple | list) else [values]
    if len(found) != len(names):
        raise UsageError(f"{what} number {len(found)}, but {list(names)} are declared")
    return found


def checked_inputs(program: Program, inputs: Mapping[str, Any], what: str) -> dict[str, Array]:
    """The program's inputs as arrays in call order, each held against its spec and range."""
    values = by_name(inputs, list(program.inputs), what)
    arrays = dict(zip(program.inputs, map(to_array, values), strict=True))
    for name in program.calling.widened:
        arrays[name] = _as_int32(arrays[name], f"{what} give {name}")
    for name, spec in specs(program.inputs).items():
        if not spec.admits(arrays[name]):
            raise UsageError(f"{what} give {name} as {describe(arrays[name])}, expected {spec}")
        for dim, size in zip(spec.shape, arrays[name].shape, strict=True):
            low, high = program.dynamic[dim] if isinstance(dim, str) else (dim, dim)
            if not low <= size <= high:
                raise UsageError(f"{what} give {dim} the size {size}, outside {low} to {high}")
    return arrays


def _as_int32(value: Any, what: str) -> Any:
    """An int64 array or tensor as int32, which must hold its values. Any other stays as it is."""
    if not isinstance(value, torch.Tensor):
        return _as_int32(torch.tensor(value), what).numpy() if value.dtype == np.int64 else value
    if value.dtype != torch.int64:
        return value
    narrow = value.to(torch.int32)
    if not tracing() and len(lost := value[narrow != value]):
        raise OutOfRange(
            f"{what} the value {int(lost[0])}, which the file's int32 cannot hold; "
            "a model that needs such values cannot take the rewrite that narrows int64"
        )
    return narrow


def as_upstream_takes(
    calling: Calling, tensors: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """The file's inputs, with int64 again for those that it takes as int32."""
    return {n: t.long() if n in calling.widened else t for n, t in tensors.items()}


def _picked(
    calling: Calling, inputs: Sequence[str], outputs: Sequence[str], result: Any, what: str
) -> dict[str, Any]:
    """A program's ``outputs`` among what a module has returned."""
    found: dict[str, Any] = {}
    if calling.leaves:
        found = leaves.results(result, inputs)
        result = list(found.values())
    if outputs:
        found = dict(zip(outputs, by_name(result, outputs, what), strict=True))
    if calling.narrows:
        return {name: _as_int32(value, f"{what} give {name}") for name, value in found.items()}
    return found


def to_tensors(program: Program, inputs: Mapping[str, Array]) -> dict[str, torch.Tensor]:
    """Copies in the declared layouts; a model may write to its inputs."""
    tensors = {}
    for name, spec in specs(program.inputs).items():
        order = spec.dim_order or tuple(range(len(spec.shape)))
        stored = torch.from_numpy(inputs[name].transpose(order).copy())
        tensors[name] = stored.permute(np.argsort(order).tolist())
    return tensors


@contextmanager
def one_thread() -> Iterator[None]:
    """Torch rounds differently with each number of threads, and that number varies in a run."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def to_outputs(program: Program, result: Any) -> dict[str, Array]:
    sides = list(program.inputs), list(program.outputs)
    found = _picked(program.calling, *sides, result, f"the results of {program.name}")
    return {name: to_array(value) for name, value in found.items()}


def run(program: Program, module: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs of a module that takes the program's inputs by position."""
    with torch.no_grad(), one_thread():
        return to_outputs(program, module(*to_tensors(program, inputs).values()))


def widened(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays, with float64 in place of float32."""
    return {n: a.astype(np.float64) if a.dtype == np.float32 else a for n, a in arrays.items()}


class Flat(torch.nn.Module):
    """A module as converters want it: tensors by position in, a tuple of tensors out."""

    def __init__(self, module: torch.nn.Module, program: Program) -> None:
        super().__init__()
        self.inner = module
        self.inputs, self.outputs = list(program.inputs), list(program.outputs)
        self.keywords = set(self.inputs) <= set(signatures.signature(module.forward).parameters)
        self.calling, self.what = program.calling, f"the results of {program.name}"
        #: The inputs that an eager call has written to. They are copied from then on, or else
        #: the file would write to them too, and return them before its results.
        self.written: set[str] = set()
        self.eval()

    def forward(self, *args: torch.Tensor) -> Any:
        """Until the program's outputs have been worked out, it returns them with their names."""
        given = as_upstream_takes(self.calling, dict(zip(self.inputs, args, strict=True)))
        if self.calling.arguments:
            given = {n: t.clone() if n in self.written else t for n, t in given.items()}
            call = self.calling.arguments.filled(given)
        else:
            call = Call((), given) if self.keywords else Call(tuple(given.values()), {})
        watched = {} if tracing() or not self.calling.arguments else given
        versions = {n: t._version for n, t in watched.items() if not t.is_inference()}
        result = self.inner(*call.args, **call.kwargs)
        self.written.update(n for n, version in versions.items() if given[n]._version != version)
        found = _picked(self.calling, self.inputs, self.outputs, result, self.what)
        return tuple(found.values()) if self.outputs else found
