"""Seeded values for a method's inputs."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.conformance.generated.sizes import Shapes
from pytest_edgeconform.formats.graph import Graph, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

_NUMBERS = {"int": "int64", "float": "float64"}
_CONTAINERS = ("sequence", "map", "optional", "sparse_tensor")
_DTYPES = {"bool", "float16", "float32", "float64"}
_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def unsupported(graph: Graph) -> Tensor | None:
    """An input that no value can be made up for, such as text; or an output that is no tensor."""
    for tensor in graph.inputs:
        if tensor.shape is None or _NUMBERS.get(tensor.dtype, tensor.dtype) not in _DTYPES:
            return tensor
    return next((tensor for tensor in graph.outputs if tensor.dtype in _CONTAINERS), None)


def is_flag(tensor: Tensor) -> bool:
    """One boolean. A ``.pte``'s Python values are no flags: the export has fixed them."""
    return tensor.dtype == "bool" and tensor.numel == 1 and not tensor.details.get("scalar")


def draws(
    graph: Graph, shapes: Shapes, like: Sequence[Array] | None = None
) -> Iterator[list[Array]]:
    """Sets of inputs, from the most telling to those that the fewest ops can object to.

    With a sample to be ``like``, the first set is that sample, repeated or cut to ``shapes``.
    """
    if like is not None:
        yield list(map(_resized, like, shapes, strict=False))
    for turn in range(3):
        random = np.random.default_rng(turn)
        yield [_draw(t, shape, turn, random) for t, shape in zip(graph.inputs, shapes, strict=True)]


def nudged(inputs: Sequence[Array], share: float) -> list[Array]:
    """The same inputs, with each float moved by about this share of itself."""
    random = np.random.default_rng(0)
    return [
        np.asarray(array * (1 + share * random.standard_normal(array.shape)), array.dtype)
        if array.dtype.kind == "f" and array.ndim
        else array
        for array in inputs
    ]


def _draw(tensor: Tensor, shape: Sequence[int], turn: int, random: np.random.Generator) -> Array:
    dtype = np.dtype(_NUMBERS.get(tensor.dtype, tensor.dtype))
    if tensor.details.get("scalar"):
        return np.asarray(tensor.details["value"], dtype)
    if dtype.kind == "f":
        # Logarithms, roots and masks want values between 0 and 1, and a scale wants 1.
        positive = random.uniform(0.1, 0.9, shape) if turn == 1 else np.ones(shape)
        return np.asarray(positive if turn else random.standard_normal(shape), dtype)
    if dtype.itemsize == 1 and dtype.kind != "b" and not turn:
        limits = np.iinfo(dtype)
        return np.asarray(random.integers(limits.min, limits.max, shape, endpoint=True), dtype)
    # 0 and 1 are in every table that an id can index, and are all that a mask may hold.
    values = random.integers(0, 2, shape) if not turn else np.full(shape, 2 - turn)
    if not turn and values.ndim and values.size:
        values[..., 0] = 1  # So that a mask hides no row altogether.
    return np.asarray(values, dtype)


def _resized(array: Array, shape: Sequence[int]) -> Array:
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis, size in enumerate(shape):
        array = np.take(array, np.arange(size), axis, mode="wrap")
    return array
