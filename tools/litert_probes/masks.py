"""A softmax under each kind of mask."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.litert_probes.program import Op, V, X

LOWEST = float(np.finfo(np.float32).min)
_SHAPE = (1, 2, 8, 8)
_PLACES = np.arange(8)


class Given(X):
    """An input with given values."""

    def __init__(self, values: Any, dtype: str = "float32") -> None:
        self.values = np.array(values, dtype)
        super().__init__(*self.values.shape, dtype=dtype)

    def array(self, random: np.random.Generator) -> Any:
        return self.values

    def __repr__(self) -> str:
        return f"X={self.values.tolist()}".replace(" ", "")


def _floats(values: Any) -> V:
    return V(values, "float32")


def _softmax(scores: Op) -> Op:
    return Op("SOFTMAX", scores, beta=1.0)


def _line(values: Any) -> Given:
    return Given(np.reshape(values, (1, 1, 1, -1)))


def _selected(visible: Op, value: float, scores: Op | None = None) -> Op:
    return Op("SELECT_V2", visible, scores or X(*_SHAPE), _floats(value), out="float32")


def _left_padded() -> Op:
    return Op("GREATER", _line(_PLACES >= 5), _floats(0), out="bool")


def _added(hidden: Any, value: float = -np.inf) -> Op:
    return Op("ADD", X(*_SHAPE), _floats(np.where(hidden, value, 0)[None, None]))


def _floored(scores: Op) -> Op:
    finite = Op("MAXIMUM", scores, _floats(LOWEST))
    below = Op("SUB", scores, Op("REDUCE_MAX", finite, V([3]), keep_dims=True))
    return Op("MAXIMUM", below, _floats(-1e4))


def masks() -> Iterator[Op]:
    for value in (-np.inf, LOWEST, -1e4):
        yield _softmax(_selected(_left_padded(), value))
    yield _softmax(_floored(_selected(_left_padded(), -np.inf)))
    yield _softmax(Op("RESHAPE", _selected(_left_padded(), -np.inf), V([2, 8, 8])))
    tokens = _line(np.where(_PLACES < 5, 99, 3))
    yield _softmax(_selected(Op("NOT_EQUAL", tokens, _floats(99), out="bool"), -np.inf))
    # A length hides the end of a line, and a start its beginning.
    for op in ("LESS", "GREATER"):
        visible = Op(op, _line([5]), _floats(_PLACES.reshape(1, 1, 1, 8)), out="bool")
        yield _softmax(_selected(visible, -np.inf))
    distance = _PLACES[:, None] - _PLACES
    yield _softmax(_added(distance < 0))
    yield _softmax(_added(abs(distance) > 1))
    yield _softmax(_added(distance > 4))
    # Two finite masks that meet add up to -inf.
    padding = Op("MUL", Op("SUB", _floats(1), _line(_PLACES >= 5)), _floats(LOWEST))
    yield _softmax(Op("ADD", X(*_SHAPE), padding))
    yield _softmax(Op("ADD", _added(abs(distance) > 1, LOWEST), padding))


def half_masks() -> Iterator[Op]:
    for value in (-np.inf, -1e9, -3e4):
        yield _softmax(_selected(_left_padded(), value))
    yield _softmax(_floored(_selected(_left_padded(), -1e9)))


FAMILIES = (masks, half_masks)
