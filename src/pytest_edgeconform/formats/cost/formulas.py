"""The multiply-adds of each kind of layer, whatever format it is written in."""

import math
from collections.abc import Iterable, Mapping, Sequence

from pytest_edgeconform.formats.cost.call import Formula, Shape


def by_op(table: Mapping[str, Formula]) -> dict[str, Formula]:
    """A table with one op to a key, from one whose keys list several between spaces."""
    return {op: formula for ops, formula in table.items() for op in ops.split()}


def product(result: Shape, depth: int) -> int:
    """A product in which each element of the result is a sum of ``depth`` terms."""
    return math.prod(result) * depth


def matrix_product(left: int = 0) -> Formula:
    """The formula of an op that sums over the last axis of the operand at position ``left``."""
    return lambda call: product(call.result(), call.shape(left)[-1])


def convolution(image: Shape, weight: Shape) -> int:
    """A convolution with torch's layout of weights, which covers groups.

    ``image`` is the result, or the input if the convolution is transposed.
    """
    return product(image, math.prod(weight[1:]))


def at_each_position(image: Shape, weights: Iterable[Shape]) -> int:
    """Every weight is used once at each position of a tensor whose last axis is its channels.

    This is a channels-last convolution, and also a recurrent layer over a sequence.
    """
    return math.prod(image[:-1]) * sum(map(math.prod, weights))


def with_weights(*positions: int) -> Formula:
    """The formula of an op that applies these operands at each position of its first one."""
    return lambda call: at_each_position(call.shape(0), call.shapes(*positions))


def attention(queries: Shape, result: Shape, keys: int) -> int:
    """The scores and the weighted sum over ``keys`` positions. A mask saves nothing."""
    return product(queries, keys) + product(result, keys)


def einsum(equation: str, shapes: Sequence[Shape], path: Sequence[int] | None = None) -> int:
    """Operands are contracted in pairs: from the left, or in the order of torch's ``path``."""
    terms, arrow, wanted = "".join(equation.split()).replace("...", ".").partition("->")
    operands = [_axes(term, shape) for term, shape in zip(terms.split(","), shapes, strict=True)]
    kept = set(wanted) if arrow else {".", *(one for one in terms if terms.count(one) == 1)}
    total, order = 0, iter(path or ())
    while len(operands) > 1:
        first, second = sorted((next(order, 0), next(order, 1)))
        right, left = operands.pop(second), operands.pop(first)
        sizes = {axis: max(left.get(axis, 0), right.get(axis, 0)) for axis in left | right}
        later = {axis for axis in sizes if axis[0] in kept or any(axis in o for o in operands)}
        # With no axis of both to sum over, the pair is an elementwise product.
        if summed := (left.keys() & right.keys()) - later:
            total += math.prod(sizes[axis] for axis in later | summed)
        operands.insert(len(operands) if path else 0, {axis: sizes[axis] for axis in later})
    return total


def _axes(term: str, shape: Shape) -> dict[str, int]:
    """The size of each label. The axes of an ellipsis are ``.1``, ``.2`` and so on from its end."""
    before, dots, after = term.partition(".")
    spread = range(len(shape) - len(before + after), 0, -1) if dots else ()
    return dict(zip([*before, *(f".{at}" for at in spread), *after], shape, strict=True))
