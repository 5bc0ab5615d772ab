"""How an output of another shape is related to its reference."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, permutations
from typing import TYPE_CHECKING

from pytest_edgeconform.checks.distance import error
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Graph

if TYPE_CHECKING:
    from pytest_edgeconform.checks.compare import Outputs
    from pytest_edgeconform.formats.graph import Array

#: Two arrays this close hold the same values, in fp16 too.
_SAME = 2e-2
#: All the orders of six axes.
_MAX_ORDERS = math.factorial(6)


def shape_causes(
    graph: Graph, inputs: Sequence[Array], obtained: Outputs, expected: Outputs
) -> Iterator[Finding]:
    """For each output whose shape is not the expected one, what its values say of the reason."""
    dynamic = {
        size
        for tensor, array in zip(graph.inputs, inputs, strict=True)
        for dim, size in zip(tensor.shape or (), array.shape, strict=False)
        if isinstance(dim, str)
    }
    for name, right in expected.items():
        if name in obtained and (ours := obtained[name]).shape != right.shape:
            others = {other: array for other, array in expected.items() if other != name}
            what, remedy = _relation(ours, right, others, dynamic)
            message = f"{name} is {list(ours.shape)}, not {list(right.shape)}: {what}"
            yield Finding(Kind.CAUSE, "cause.shape", message, remedy)


def axes_order(array: Array, target: Array, limit: float) -> tuple[int, ...] | None:
    """An order of ``array``'s axes in which it holds ``target``'s values, row by row."""
    for order in islice(permutations(range(array.ndim)), _MAX_ORDERS):
        moved = array.transpose(order)
        fits = moved.shape == target.shape or array.ndim != target.ndim
        if fits and error(moved.reshape(target.shape), target) <= limit:
            return order
    return None


def _relation(ours: Array, right: Array, others: Outputs, dynamic: set[int]) -> tuple[str, str]:
    for other, array in others.items():
        if error(ours, array) <= _SAME:
            return f"it holds the values of {other}", "put the outputs in the expected order"
    if ours.size == right.size:
        if error(ours.reshape(right.shape), right) <= _SAME:
            return "the values are right, and in order", "reshape it, or its reference"
        if order := axes_order(ours, right, _SAME):
            what = f"the values are right once its axes are put in the order {order}"
            return what, "export it in the layout of the reference, or transpose the reference"
    if ours.ndim == right.ndim:
        for axis, (size, wanted) in enumerate(zip(ours.shape, right.shape, strict=True)):
            if size != wanted and wanted in dynamic:
                what = f"axis {axis} does not follow the input's dynamic size of {wanted}"
                return what, "look for a size that the export took as constant, such as int(n)"
        shared = tuple(map(slice, map(min, ours.shape, right.shape, strict=False)))
        if ours[shared].size and error(ours[shared], right[shared]) <= _SAME:
            what = "the entries that both have are right"
            return what, "look for a slice, a padding or a count that differs from the model's"
    return "it holds other values too", "check that the reference is this output of this model"
