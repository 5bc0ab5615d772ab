"""Other inputs for a model, made from the ones at hand: other ids, other padding, other values.

Nothing says what an input means, so each has a few candidates, the boldest first. Upstream decides:
a candidate is kept if upstream runs on it and its results stay finite.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pytest_edgeconform.sources import leaves
from pytest_edgeconform.sources.calls import Call


def called(
    model: torch.nn.Module, arguments: leaves.Arguments, inputs: Mapping[str, Tensor]
) -> tuple[Any, list[str]]:
    """What the model returns, and the names of the inputs that it writes to. It gets copies."""
    copies = {name: tensor.clone() for name, tensor in inputs.items()}
    call = arguments.filled(copies)
    with torch.no_grad():
        result = model(*call.args, **call.kwargs)
    return result, [name for name, copy in copies.items() if copy._version]


def results_of(model: torch.nn.Module, arguments: leaves.Arguments, inputs: Any) -> dict[str, Any]:
    """The model's results by name."""
    return leaves.results(called(model, arguments, inputs)[0], inputs)


def varied(model: torch.nn.Module, call: Call, seed: int) -> Call | None:
    """A valid call that differs from ``call`` in as many tensors as can be, or else ``None``."""
    arguments = leaves.Arguments.of(call, model)
    given = arguments.tensors(call, "the inputs")
    with _Lookups(given) as lookups:
        finite = _finite(results_of(model, arguments, given))

    def valid(inputs: Mapping[str, Tensor]) -> bool:
        try:
            return _finite(results_of(model, arguments, inputs)) >= finite
        except Exception:
            return False

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        choices = {
            name: [
                new.to(old.dtype).contiguous()
                for new in _candidates(name, old, lookups.rows.get(name), seed)
                if not torch.equal(new.to(old.dtype), old)
            ]
            for name, old in given.items()
            if old.numel()
        }
    chosen = given | {name: options[0] for name, options in choices.items() if options}
    if not valid(chosen):
        chosen = dict(given)
        for name, options in choices.items():
            chosen[name] = next((x for x in options if valid(chosen | {name: x})), given[name])
    return arguments.filled(chosen) if any(chosen[n] is not given[n] for n in given) else None


def _finite(results: Mapping[str, Any]) -> set[tuple[str, str]]:
    """What each result is free of."""
    tests = {"nan": torch.isnan, "inf": torch.isinf}
    return {
        (name, kind)
        for name, value in results.items()
        for kind, test in tests.items()
        if not test(torch.as_tensor(value)).any()
    }


class _Lookups(TorchFunctionMode):
    """Notes the inputs that are looked up in an embedding, and the rows of the smallest table."""

    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._inputs = inputs
        self.rows: dict[str, int] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.nn.functional.embedding, torch.ops.aten.embedding.default):
            ids, table = sorted(args[:2], key=torch.is_floating_point)
            for name, given in self._inputs.items():
                if given.dtype == ids.dtype and torch.equal(given.flatten(), ids.flatten()):
                    self.rows[name] = min(len(table), self.rows.get(name, len(table)))
        return func(*args, **(kwargs or {}))


def _candidates(name: str, old: Tensor, rows: int | None, seed: int) -> Iterator[Tensor]:
    if old.is_complex():
        yield torch.randn_like(old) * old.abs().max()
        return
    values, named = old.unique(), "mask" in name.lower()
    two = len(values) == 2 and (0 in values or named)
    # Zeros in a float mask may mean either thing, so they are varied as any floats are.
    flat = len(values) == 1 and named and (bool(values[0]) or not old.is_floating_point())
    if old.dtype == torch.bool or flat or (two and (named or rows is None)):
        yield from _masks(old, values, seed)
    elif old.is_floating_point():
        yield from _floats(old, values)
    else:
        yield from _integers(old, rows)


def _masks(old: Tensor, values: Tensor, seed: int) -> Iterator[Tensor]:
    """The border of each row moves. For an even seed, the padding also changes sides."""
    low, high = (
        values if len(values) == 2 else (torch.zeros_like(values[0]), values[0] + (0 in values))
    )
    flipped = torch.where(old == high, low, high)
    if old.ndim and (length := old.shape[-1]) > 1:
        if seed % 2 and not old.is_floating_point() and old.dtype != torch.bool:
            yield torch.full_like(old, int(high))
        kept = (old == old[..., :1]).sum(-1, keepdim=True)
        borders = (kept - 1 + torch.randint(1, max(length - 1, 2), kept.shape)) % (length - 1) + 1
        places, sides = torch.arange(length), (old[..., :1], flipped[..., :1])
        if not seed % 2:
            yield _with_hole(torch.where(places < borders.clamp(max=length // 2), *sides).flip(-1))
        yield torch.where(places < borders, *sides)
        yield old.roll(1, -1)
    yield flipped


def _with_hole(mask: Tensor) -> Tensor:
    """The last entry but one of each row takes the value of the first."""
    if mask.shape[-1] > 3:
        mask[..., -2] = mask[..., 0]
    return mask


def _floats(old: Tensor, values: Tensor) -> Iterator[Tensor]:
    if len(values) == 1:
        if not values[0]:
            yield torch.randn_like(old)
        yield (values[0] or 1) * (0.5 + torch.rand_like(old) / 2)
        return
    # Moved as a whole, a photo or a sound stays like a real one, and every value stays in range.
    moved = old.flip(-1)
    for axis, size in enumerate(old.shape):
        moved = moved.roll(int(torch.randint(size, ())), axis)
    yield 0.8 * moved + 0.2 * _shuffled(old)
    yield old * float(0.5 + torch.rand(()) * 0.4)


def _integers(old: Tensor, rows: int | None) -> Iterator[Tensor]:
    low, high = int(old.min()), int(old.max())
    if old.ndim and old.shape[-1] > 2 and bool((old.diff() == 1).all()):
        yield old + int(torch.randint(1, 8, ()))  # These are positions, which stay in order.
        return
    if rows:
        yield torch.randint(rows, old.shape)
    yield torch.randint(low, high + 1, old.shape)
    yield _shuffled(old)
    yield (old - torch.randint(1, 3, old.shape)).clamp(min=min(low, 1))
    yield old + 1


def _shuffled(tensor: Tensor) -> Tensor:
    return tensor.flatten()[torch.randperm(tensor.numel())].reshape(tensor.shape)
