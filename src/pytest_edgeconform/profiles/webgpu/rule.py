"""What a rule is, and the view of one op call that a rule's test gets."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Graph, Node, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

type Shape = tuple[int, ...]

#: The position of a call's output, or of its list of outputs.
OUT = -1

PREPACK = "et_vk.prepack.default"

#: Every rule by id, filled as the modules of this package are imported.
RULES: dict[str, Rule] = {}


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
        return self.rule(lambda call: bool(applies(call)) and self.test(call))


#: The checks of each op, in order. They stop at a refusal, so later ones may rely on earlier.
type Table = dict[str, tuple[Check, ...]]


@dataclass(frozen=True)
class Rule:
    """One way in which the runtime fails. Used as a decorator, it makes a test into a check."""

    id: str
    kind: Kind
    #: Completes "this runtime ...".
    behaviour: str
    remedy: str
    rewrite: str = ""

    def __post_init__(self) -> None:
        RULES[self.id] = self

    def __call__(self, test: Test) -> Check:
        return Check(self, test)

    def at(self, node: Node, found: str) -> Finding:
        message = f"{node.op} {found}; this runtime {self.behaviour}"
        return Finding(self.kind, self.id, message, self.remedy, self.rewrite).at(node)


def refused(name: str, behaviour: str, remedy: str, rewrite: str = "") -> Rule:
    return Rule(f"webgpu.{name}", Kind.REFUSED, behaviour, remedy, rewrite)


def wrong(name: str, behaviour: str, remedy: str, rewrite: str = "") -> Rule:
    return Rule(f"webgpu.{name}", Kind.WRONG, behaviour, remedy, rewrite)


def unverified(name: str, behaviour: str, remedy: str) -> Rule:
    return Rule(f"webgpu.{name}", Kind.UNVERIFIED, behaviour, remedy)


def each(ops: str, *checks: Check) -> Table:
    """The same checks for several ops. ``relu`` stands for ``aten.relu.default``."""
    return dict.fromkeys(names(ops), checks)


def names(ops: str) -> list[str]:
    """Full op names from short ones: ``relu``, ``add.Tensor``, ``et_vk:sdpa``."""
    parts = (op.rpartition(":") for op in ops.split())
    return [f"{space or 'aten'}.{op}{'' if '.' in op else '.default'}" for space, _, op in parts]
