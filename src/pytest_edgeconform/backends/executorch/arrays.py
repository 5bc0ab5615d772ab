"""Between numpy arrays and the values that a method takes and returns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array, Tensor


def to_value(array: Array, scalar: bool) -> Any:
    return array.item() if scalar else torch.from_numpy(np.array(array, order="C"))


def to_values(tensors: Sequence[Tensor], arrays: Sequence[Array]) -> list[Any]:
    pairs = zip(tensors, arrays, strict=True)
    return [to_value(array, "scalar" in tensor.details) for tensor, array in pairs]


def to_array(value: Any) -> Array:
    """``None`` becomes an empty array, and bfloat16, which numpy lacks, float32."""
    if not isinstance(value, torch.Tensor):
        return np.empty(0) if value is None else np.asarray(value)
    array: Array = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    return array


def unpermuted(stored: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """A tensor whose dimensions are in memory order, with them put back in logical order."""
    return stored.permute([order.index(axis) for axis in range(len(order))])
