"""How a rule is tied to its tests, and the view of one op call that a test gets."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.rule import Rule

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

type Shape = tuple[int, ...]

#: The position of a call's output, or of its list of outputs.
OUT = -1

PREPACK = "et_vk.prepack.default"


def changed(edition: Edition, change: str) -> bool:
    """Whether the runtime has that change since 1.5. The edition's data file says what each is."""
    return change in edition.facts["webgpu_changes"]


def dims(tensor: Tensor) -> Shape:
    """The sizes that buffers are made for: the largest, where a shape is dynamic."""
    return tensor.bounds or tuple(map(int, tensor.shape or ()))


def numel(tensor: Tensor) -> int:
    return math.prod(dims(tensor))


def nbytes(tensor: Tensor) -> int:
    bits = int(tensor.dtype.lstrip("abcdefghijklmnopqrstuvwxyz") or 8)
    return numel(tensor) * bits // 8


class Call(NamedTuple):
    """One node of a payload, with its arguments by position."""

    node: Node
    graph: Graph
    #: The source of each output of a prepack or of a plain copy.
    constants: Mapping[Tensor, Tensor]
    max_buffer_bytes: int
    edition: Edition

    def arg(self, position: int) -> Any:
        return self.node.args[position]

    def values(self, *positions: int) -> list[Any]:
        """The arguments at those positions, with lists flattened and omitted ones left out."""
        args = map(self.arg, positions)
        flat = (item for arg in args for item in (arg if isinstance(arg, list) else [arg]))
        return [item for item in flat if item is not None]

    def shape(self, position: int) -> Shape:
        return dims(self.values(position)[0])

    def numel(self, position: int) -> int:
        return math.prod(self.shape(position))

    def constant(self, position: int) -> Array | None:
        """The values of an operand that the file stores. Reading them imports numpy."""
        tensor = self.values(position)[0]
        load = self.constants.get(tensor, tensor).load
        return load() if load else None


#: Says what it found, as a predicate of the op's name; anything false means that the rule holds.
type Test = Callable[[Call], str | bool | None]


class Check(NamedTuple):
    rule: Rule
    test: Test

    def when(self, applies: Callable[[Call], object]) -> Check:
        return Check(self.rule, lambda call: bool(applies(call)) and self.test(call))

    def before(self, change: str) -> Check:
        """Only on the versions of the runtime that lack that change."""
        return self.when(lambda call: not changed(call.edition, change))

    def since(self, change: str) -> Check:
        return self.when(lambda call: changed(call.edition, change))


#: The checks of each op, in order. They stop at a refusal, so later ones may rely on earlier.
type Table = dict[str, tuple[Check, ...]]


@dataclass(frozen=True)
class Checks:
    """Used as a decorator, it makes a test into a check of its rule."""

    rule: Rule

    def __call__(self, test: Test) -> Check:
        return Check(self.rule, test)

    def at(self, node: Node, found: str) -> Finding:
        return self.rule.at(node, found)


def _checks(kind: Kind, name: str, behaviour: str, remedy: str, rewrite: str = "") -> Checks:
    """``behaviour`` completes "this runtime ..."."""
    return Checks(Rule(f"webgpu.{name}", kind, f"this runtime {behaviour}", remedy, rewrite))


refused = partial(_checks, Kind.REFUSED)
wrong = partial(_checks, Kind.WRONG)
unverified = partial(_checks, Kind.UNVERIFIED)


def each(ops: str, *checks: Check) -> Table:
    """The same checks for several ops. ``relu`` stands for ``aten.relu.default``."""
    return dict.fromkeys(names(ops), checks)


def names(ops: str) -> list[str]:
    """Full op names from short ones: ``relu``, ``add.Tensor``, ``et_vk:sdpa``."""
    parts = (op.rpartition(":") for op in ops.split())
    return [f"{space or 'aten'}.{op}{'' if '.' in op else '.default'}" for space, _, op in parts]
