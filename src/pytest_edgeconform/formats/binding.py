"""How arrays are matched with a graph's inputs and outputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.formats.graph import Tensor

if TYPE_CHECKING:
    import numpy as np

    from pytest_edgeconform.formats.graph import Array

#: A ``.pte`` method may take or return a Python number, which an array holds in this dtype.
_SCALARS = {"int": "int64", "float": "float64"}


@dataclass(frozen=True)
class Stored:
    """An array in a file, whose dtype and shape are known before its values are read."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    load: Callable[[], Array]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Lets ``numpy.asarray`` read the values."""
        return self.load().astype(dtype or self.dtype, copy=bool(copy))


def io_names(tensors: Sequence[Tensor]) -> list[str]:
    """A distinct name for each input or output: its own, or all positions where they clash.

    A name such as ``%3`` is a reader's, for a tensor that the file leaves unnamed.
    """
    names = [tensor.name for tensor in tensors]
    distinct = all(name[:1] not in ("", "%") for name in names) and len(set(names)) == len(names)
    return names if distinct else [str(place) for place in range(len(names))]


def misfit(array: Array | Stored, tensor: Tensor) -> str:
    """How an array differs from the dtype and shapes that a tensor allows; empty if it does not."""
    dtype = "string" if array.dtype.kind in "OSU" else array.dtype.name
    if dtype == _SCALARS.get(tensor.dtype, tensor.dtype) and _allows(tensor, array.shape):
        return ""
    limit = f" up to {list(tensor.bounds)}" if tensor.bounds else ""
    return f"is {Tensor('', dtype, array.shape)}, but the model's is {tensor}{limit}"


def _allows(tensor: Tensor, sizes: Sequence[int]) -> bool:
    if tensor.shape is None:
        return True
    return len(sizes) == len(tensor.shape) and all(
        size == dim if isinstance(dim, int) else size <= bound
        for size, dim, bound in zip(sizes, tensor.shape, tensor.bounds or sizes, strict=True)
    )
