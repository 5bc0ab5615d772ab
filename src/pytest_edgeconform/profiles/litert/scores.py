"""Works out the scores that reach a softmax, for made-up values of what the inputs decide.

Only the ops that a mask is put together with are followed. Any other computed tensor is *free*:
it gets one number in its first entries and another in the rest, as a padding mask has.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from pytest_edgeconform.formats.graph import Tensor
from pytest_edgeconform.profiles.litert.calls import Call, Shape, sizes

#: What a free tensor holds in its first entries, and in the rest.
type Filling = tuple[float, float]

_FLAGS = (0.0, 1.0), (1.0, 0.0)
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
}
_POINTWISE: dict[str, Callable[..., Any]] = _COMPARISONS | {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "NEG": np.negative,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
    "LOGICAL_NOT": np.logical_not,
    "SELECT": np.where,
    "SELECT_V2": np.where,
    "CAST": np.asarray,
}


def trials(
    scores: Tensor, makers: Mapping[Tensor, Call], first: int, largest: float
) -> Iterator[Any]:
    """The scores under each filling, as arrays that broadcast to their shape.

    ``makers`` has the calls to follow, in the graph's order. A free tensor that is only compared
    may be a token or a position, so it also gets two places of the line, and the numbers around
    those that it is compared with.
    """
    comparisons = [call for call in makers.values() if call.node.op in _COMPARISONS]
    numbers = {t.details.get("number", math.nan) for c in comparisons for t in c.inputs if t}
    last = sizes(scores)[-1] - 1.0
    compared = {*_FLAGS, (first, first), (last, last)}
    for number, step in product(filter(math.isfinite, numbers), (-1, 1)):
        compared |= {(number, number + step), (number + step, number)}
    evaluation = _Evaluation(makers, first, largest)
    for filling in compared if comparisons else _FLAGS[:1]:
        known = evaluation.compare(comparisons, filling)
        yield from (evaluation.run(flags, known)[scores] for flags in _FLAGS)


class _Evaluation:
    def __init__(self, makers: Mapping[Tensor, Call], first: int, largest: float) -> None:
        self.makers, self.first, self.largest = makers, first, largest
        operands = {tensor for call in makers.values() for tensor in call.inputs if tensor}
        self.constants = {one: self._held(one, one.load()) for one in operands if one.load}
        self.free = operands - makers.keys() - self.constants.keys()

    def compare(self, comparisons: Sequence[Call], filling: Filling) -> dict[Tensor, Any]:
        values = self.run(filling, {})
        return {call.node.outputs[0]: values[call.node.outputs[0]] for call in comparisons}

    @np.errstate(all="ignore")
    def run(self, filling: Filling, known: Mapping[Tensor, Any]) -> dict[Tensor, Any]:
        values = {tensor: _filled(sizes(tensor), filling, self.first) for tensor in self.free}
        values |= self.constants | dict(known)
        for tensor, call in self.makers.items():
            if tensor not in known:
                result = _apply(call, [values[one] for one in call.inputs if one])
                values[tensor] = self._held(tensor, result)
        return values

    @np.errstate(all="ignore")
    def _held(self, tensor: Tensor, values: Any) -> Any:
        """As float32, which any op can read. A float past the GPU's range is infinite."""
        held = np.asarray(values != 0 if tensor.dtype == "bool" else values, np.float32)
        if not tensor.dtype.startswith("float"):
            return held
        return np.where(np.abs(held) > self.largest, held * np.inf, held)


def _filled(shape: Shape, filling: Filling, first: int) -> Any:
    tails = (shape[start:] for start in reversed(range(len(shape))))
    tail = next((one for one in tails if math.prod(one) > first), shape)
    return np.where(np.arange(math.prod(tail)) < first, *filling).reshape(tail).astype(np.float32)


def _apply(call: Call, operands: Sequence[Any]) -> Any:
    op = call.node.op
    if op in _POINTWISE:
        return _POINTWISE[op](*operands)
    kept = np.shape(operands[0])
    if op == "BROADCAST_TO":
        return operands[0]
    if op == "RESHAPE":
        # Heads and batches that are all alike are not written out.
        tail = kept[next((i for i, size in enumerate(kept) if size > 1), len(kept)) :]
        if all(shape[len(shape) - len(tail) :] == tail for shape in (call.shape(0), call.result)):
            return operands[0].reshape(tail)
    whole = [np.broadcast_to(one, call.shape(i)) for i, one in enumerate(operands)]
    match op:
        case "RESHAPE":
            return whole[0].reshape(call.result)
        case "CONCATENATION":
            return np.concatenate(whole, call.option("axis"))
        case "TRANSPOSE":
            return whole[0].transpose(call.values(1))
        case "TILE":
            return np.tile(whole[0], call.values(1))
        case "SLICE":
            spans = zip(call.values(1), call.result, strict=True)
            return whole[0][tuple(slice(start, start + size) for start, size in spans)]
        case _:
            widths = np.reshape(call.values(1), (-1, 2))
            return np.pad(whole[0], widths, constant_values=whole[2].item() if whole[2:] else 0)
