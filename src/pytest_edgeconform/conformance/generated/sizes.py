"""The sizes at which a method's dynamic dimensions are tried."""

import ast
import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from pytest_edgeconform.formats.graph import Graph, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

type Sizes = Mapping[str, int]
type Shapes = tuple[tuple[int, ...], ...]

#: Small sizes first, and then ones that strides, windows and patches of 14 or 16 divide.
_LADDER = (8, 32, 64, 224, 256, 448, 512, 1024, 16000)
#: The most entries in one set of generated inputs, unless the file itself asks for more.
_MAX_ENTRIES = 1 << 22
_CHEAP = 1 << 12
_MAX_STATED = 12
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class Dimensions:
    """The dynamic dimensions of a method's inputs. Axes that share a name share a size.

    A ``.pte`` states only each dynamic tensor's largest shape, and not which of its axes vary, so
    there every axis longer than 1 is a candidate, and those of one length go together.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        #: The size that the file itself starts with, or allows at most, for some dimensions.
        self.stated: dict[str, int] = {}
        self._axes = [self._names(tensor) for tensor in graph.inputs]
        found = dict.fromkeys(dim for axes in self._axes for dim in axes if isinstance(dim, str))
        plain = {name for name in found if name.isidentifier()}
        #: Dimensions such as ``past + new``, which follow from the others.
        self._formulas = {name for name in found if _evaluate(name, dict.fromkeys(plain, 2))}
        self._formulas -= plain
        self.names = [name for name in found if name not in self._formulas]
        self.bounded = any(tensor.bounds for tensor in graph.inputs)
        leading = {axes[0] for axes in self._axes if len(axes) > 1}
        later = {dim for axes in self._axes for dim in axes[1:]}
        self.batches = [name for name in self.names if name in leading - later]

    def _names(self, tensor: Tensor) -> list[int | str]:
        if tensor.bounds:
            self.stated |= {f"of size {size}": size for size in tensor.bounds if size > 1}
            return [f"of size {size}" if size > 1 else size for size in tensor.bounds]
        names = [f"axis {n}" if dim == "?" else dim for n, dim in enumerate(tensor.shape or ())]
        for name, size in zip(names, tensor.details.get("sizes", ()), strict=False):
            if isinstance(name, str) and size > 1:
                self.stated.setdefault(name, size)
        return names

    def shapes(self, sizes: Sizes) -> Shapes:
        def size(dim: int | str) -> int:
            if isinstance(dim, int):
                return dim
            return max(_evaluate(dim, sizes) or 1, 1) if dim in self._formulas else sizes[dim]

        return tuple(tuple(map(size, axes)) for axes in self._axes)

    def of(self, inputs: Sequence[Array]) -> dict[str, int]:
        """The sizes that a sample has."""
        return {
            dim: size
            for axes, array in zip(self._axes, inputs, strict=True)
            for dim, size in zip(axes, array.shape, strict=False)
            if isinstance(dim, str) and dim in self.names
        }

    def beginnings(self) -> Iterator[Sizes]:
        """Sizes at which the method might run, in the order in which to try them."""
        if len(self.stated) == len(self.names):
            yield self.stated
        if self.bounded or not self.names:
            return
        channels = {name: 3 for name in self.names if "channel" in name.lower()}
        for size in (*_LADDER, *self._sizes_in_constants()):
            alike = dict.fromkeys(self.names, size) | channels
            single = alike | dict.fromkeys(self.batches, 1) | self.stated
            # A first axis may as well be a length, which a size of 1 says little about.
            for sizes in (alike, single) if self._entries(alike) <= _CHEAP else (single, alike):
                if self._entries(sizes) <= _MAX_ENTRIES:
                    yield sizes

    def variations(self, base: Sizes, name: str) -> Iterator[Sizes]:
        """Sizes that differ from ``base`` in ``name``.

        A file does not say how its dimensions depend on each other, so others change with it too:
        those of the same size, all in proportion, or one by the same amount, as a sum would.
        """
        size = base[name]
        others = [other for other in self.names if other != name]
        tied = [other for other in others if base[other] == size]
        spatial = [other for other in others if other not in self.batches]
        wanted = (size // 2, size - 1) if self.bounded else (2 * size, size // 2, size + 1, 32, 64)
        for new in dict.fromkeys(new for new in wanted if 0 < new != size):
            changes = [{}, dict.fromkeys(tied, new)]
            changes += [
                {o: base[o] * new // max(size, 1) for o in group} for group in (spatial, others)
            ]
            changes += [{other: base[other] + new - size} for other in spatial[:4]]
            for change in changes[: 1 if self.bounded else None]:
                sizes = {**base, **change, name: new}
                room = max(_MAX_ENTRIES, 4 * self._entries(base))
                if (
                    all(sizes[n] > 0 or sizes[n] == base[n] for n in sizes)
                    and self._entries(sizes) <= room
                ):
                    yield sizes

    def _entries(self, sizes: Sizes) -> int:
        return sum(map(math.prod, self.shapes(sizes)))

    def _sizes_in_constants(self) -> list[int]:
        """A size that was baked in stands in a constant, as one of its values or its axes."""
        found: set[int] = set()
        for tensor in (tensor for node in self._graph.nodes for tensor in node.inputs):
            if tensor is None or tensor.load is None or tensor.numel is None:
                continue
            if tensor.dtype in ("int32", "int64") and tensor.numel <= 8:
                found.update(tensor.load().ravel().tolist())
            found.update(size for size in tensor.shape or () if isinstance(size, int))
        return sorted(n for n in found - set(_LADDER) if 0 < n < _MAX_ENTRIES)[:_MAX_STATED]


def _evaluate(formula: str, sizes: Sizes) -> int | None:
    """The value of a dimension that is named by sums and products of others; else ``None``."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return sizes[name]
            case ast.BinOp(left, op, right):
                return int(_OPERATORS[type(op)](value(left), value(right)))
        raise KeyError(node)

    try:
        plausible = re.fullmatch(r"[\w\s+*/()-]{1,80}", formula)
        return value(ast.parse(formula, mode="eval").body) if plausible else None
    except KeyError, SyntaxError, ZeroDivisionError:
        return None
