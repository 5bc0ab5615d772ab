"""A node as a formula sees it: operands and results by position, at their largest sizes."""

import math
from collections.abc import Callable
from typing import Any

from pytest_edgeconform.formats.cost.figures import Unknown
from pytest_edgeconform.formats.graph import Node, Tensor

type Shape = tuple[int, ...]
#: From a call of an op to its multiply-adds.
type Formula = Callable[[Call], int]


def largest_shape(tensor: Tensor) -> Shape:
    """The shape with each dynamic size at its upper bound. Raises ``Unknown`` if it has none."""
    sizes = tensor.bounds or tensor.shape
    if sizes is None or any(isinstance(size, str) for size in sizes):
        raise Unknown(f"{tensor.name} is {tensor}, with no upper bound on its size")
    shape = tuple(map(int, sizes))
    if not 0 <= math.prod(shape) < 2**63:
        raise Unknown(f"{tensor.name} has an impossible size")
    return shape


class Call:
    """One node. Its operands are its arguments where the format has those, or else its inputs."""

    def __init__(self, node: Node) -> None:
        self.operands: tuple[Any, ...] = node.args or node.inputs
        self.attributes = node.attributes
        self._results = node.outputs

    def operand(self, position: int) -> Any:
        """The operand, or ``None`` for an optional one that is left out."""
        return self.operands[position] if position < len(self.operands) else None

    def shape(self, position: int) -> Shape:
        """The shape of an operand."""
        return largest_shape(self.operands[position])

    def shapes(self, *positions: int) -> list[Shape]:
        """The shapes of those of these operands that are there."""
        return [self.shape(at) for at in positions if self.operand(at) is not None]

    def result(self, position: int = 0) -> Shape:
        """The shape of a result."""
        return largest_shape(self._results[position])
