"""Reads an ExecuTorch program with neither torch nor executorch, and without its weights.

A method's nodes are its CPU kernels and delegate calls. ``Graph.details["steps"]`` has them
together with the moves and jumps between them, and ``details["reserved"]`` is the bytes that the
runtime allocates for the method. A value that is not a tensor, and is computed or passed at run
time, is a ``Tensor`` of shape ``()`` with ``details["scalar"]`` set.

A file that ExecuTorch's loader would refuse as corrupt is refused here too.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_edgeconform.formats import pte_ops, qnn, vulkan, xnnpack
from pytest_edgeconform.formats.flatbuffer import Corrupt, File, Span, Table, mapped, pick
from pytest_edgeconform.formats.graph import Delegate, Graph, Model, Node, Tensor
from pytest_edgeconform.formats.pte_data import (
    SCALAR_TYPES,
    NamedData,
    checked_shape,
    loader,
    named,
    segments,
    stored_size,
)
from pytest_edgeconform.formats.pte_schemas import PROGRAM

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: By delegate id, the function that reads its payload.
Payloads = Mapping[str, Callable[[File, Span, str, NamedData], Graph]]
PAYLOADS: Payloads = {vulkan.DELEGATE: vulkan.read, xnnpack.DELEGATE: xnnpack.read}
_KERNEL, _DELEGATE, _MOVE, _JUMP, _FREE = range(1, 6)
_NONE, _TENSOR, _INTEGERS, _TENSORS, _OPTIONAL_TENSORS = 1, 5, 7, 10, 11
#: The kinds of list that hold value indices, with the type of an index.
_LISTS = {_INTEGERS: "q", _TENSORS: "i", _OPTIONAL_TENSORS: "i"}
_DYNAMISM = ("static", "bounded", "unbounded")
_PLAIN: dict[int, tuple[str, Callable[[Table], Any]]] = {
    _NONE: ("none", lambda table: None),
    2: ("int64", lambda table: table.scalar(0, "q")),
    3: ("bool", lambda table: table.scalar(0, "?", False)),
    4: ("float64", lambda table: table.scalar(0, "d", 0.0)),
    6: ("string", lambda table: table.string(0)),
    8: ("list", lambda table: table.vector(0, "d")),
    9: ("list", lambda table: table.vector(0, "?")),
}


class Move(NamedTuple):
    source: Tensor
    target: Tensor


class Jump(NamedTuple):
    """Go to the step at ``destination`` unless ``condition`` holds."""

    condition: Tensor
    destination: int


def op_names() -> frozenset[str]:
    """Every op that a program or one of its payloads may name, custom ops aside."""
    return pte_ops.names() | xnnpack.OPS


def read(path: Path, data_files: Sequence[Path] = (), payloads: Payloads = PAYLOADS) -> Model:
    """``details`` lists the kernels under ``operators``, and any ``missing_data`` by key.

    It has a ``schema_version`` other than 0, and ``old_constants`` for a file with no segment for
    its constants.
    """
    with mapped(path) as file:
        program = _Program(file, data_files, payloads)
        methods = {}
        for plan in program.root.tables(1):
            graph = _Method(program, plan).graph()
            if graph.name in methods:
                raise Corrupt(f"it has two methods named {graph.name!r}")
            methods[graph.name] = graph
        if not methods:
            raise Corrupt("it has no methods")
        details: dict[str, Any] = {"operators": sorted(program.operators)}
        if program.data.missing:
            details["missing_data"] = list(program.data.missing)
        details |= program.oddities
        return Model(path, "pte", file.span.size, methods, tuple(program.data.used), details)


def _header(file: File) -> tuple[Span, int]:
    """The flatbuffer, and where the segments start. A file with no segments may have no header."""
    whole = file.span
    if file.magic(whole, 8) != b"eh00":
        return whole, 0
    length, size, base, segment_size = file.unpack(whole, "<12xIQQQ", "the header")
    if length < 24:
        raise Corrupt(f"its header has the impossible length {length}")
    if length >= 32 and base and segment_size:  # Older headers end before this size.
        whole.part(base, segment_size, "the data that its header announces")
    return whole.part(0, size, "the program"), base


class _Program:
    """What the methods of one file share."""

    def __init__(self, file: File, data_files: Sequence[Path], payloads: Payloads) -> None:
        self.file, self._payloads = file, payloads
        self.operators: set[str] = set()
        span, base = _header(file)
        self.root = root = file.root(span, b"ET12")
        PROGRAM.verify(file, span)
        self._segments = segments(file, base, root.tables(4))
        self.data = NamedData(span.path, named(root.tables(7), self._segments), data_files)
        self._inline = [table.span(0) for table in root.tables(3)]
        shared = root.table(5)
        apart, inline = self._parts(shared) if shared else [], root.tables(2)
        if apart and inline:
            raise Corrupt("it has constants both in a segment and inline")
        self.constants = apart or [table.span(0) for table in inline]
        #: What sets the file apart from those that ExecuTorch writes today.
        self.oddities: dict[str, Any] = {}
        if version := root.scalar(0, "I"):
            self.oddities["schema_version"] = version
        if not (shared and shared.vector(1, "Q")):
            self.oddities["old_constants"] = True
        self.states = [self._parts(table) for table in root.tables(6)]

    def _parts(self, table: Table) -> list[Span]:
        """From each offset of a ``SubsegmentOffsets`` to the end of its segment."""
        offsets = table.vector(1, "Q")
        if len(offsets) < 2:  # The first is a placeholder.
            return []
        whole = pick(self._segments, table.scalar(0, "I"), "segment")
        return [whole.part(at, max(whole.size - at, 0), "a constant") for at in offsets]

    def delegate(self, table: Table, name: str) -> Delegate:
        backend, reference = table.string(0), table.table(1)
        assert reference  # The verifier requires it.
        places = pick((self._inline, self._segments), reference.scalar(0, "b"), "payload location")
        span = pick(places, reference.scalar(1, "I"), "payload")
        specs = {spec.string(0): spec.blob(1) for spec in table.tables(2)}
        reader = self._payloads.get(backend)
        graph = reader(self.file, span, name, self.data) if reader else None
        details: dict[str, Any] = {"compile_specs": specs}
        if backend == qnn.DELEGATE:
            details[qnn.SDK] = qnn.sdk_version(self.file.data, span.start, span.start + span.size)
        return Delegate(backend, span.size, graph, details)


class _Method:
    """Reads one ``ExecutionPlan``."""

    def __init__(self, program: _Program, plan: Table) -> None:
        self._program, self._plan, self._name = program, plan, plan.string(0)
        self._entries = [entry.union(0) for entry in plan.tables(2)]
        if "\0" in self._name:
            raise Corrupt("a method's name is garbled")
        # Tensors are planned into blocks of memory, numbered from 1.
        self._arenas = dict(enumerate(plan.vector(8, "q")[1:], 1))
        if any(size < 0 for size in self._arenas.values()):
            raise Corrupt(f"{self._name} plans a negative amount of memory")
        self._tensors = {
            index: self._tensor(table, index)
            for index, (kind, table) in enumerate(self._entries)
            if kind == _TENSOR
        }
        # The runtime parses every value, whether or not an instruction uses it.
        for index, (kind, table) in enumerate(self._entries):
            if kind != _TENSOR and kind not in _PLAIN:
                self._check_list(index, kind, table)
        self._kernels = [
            ".".join(filter(None, (table.string(0), table.string(1)))) for table in plan.tables(6)
        ]
        self._delegates = plan.tables(7)
        self._uncalled = dict(enumerate(self._delegates))
        program.operators.update(self._kernels)

    def graph(self) -> Graph:
        inputs, outputs = (
            tuple(map(self._variable, self._plan.vector(field, "i"))) for field in (3, 4)
        )
        self._written = set(inputs)
        steps: list[Node | Move | Jump | None] = []
        if not (chains := self._plan.tables(5)):
            raise Corrupt(f"{self._name} has no chain of instructions")
        for chain in chains:
            start, instructions = len(steps), chain.tables(2)
            for instruction in instructions:
                steps.append(self._step(instruction, len(steps), start, len(instructions)))
        nodes = tuple(step for step in steps if isinstance(step, Node))
        # The runtime starts every delegate, whether or not an instruction calls it.
        for table in self._uncalled.values():
            self._program.delegate(table, self._name)
        details = {"steps": tuple(steps), "reserved": sum(self._arenas.values())}
        return Graph(self._name, inputs, outputs, nodes, details)

    def _step(
        self, instruction: Table, index: int, start: int, count: int
    ) -> Node | Move | Jump | None:
        kind, table = instruction.union(0)
        first = table.scalar(0, "i")
        if kind in (_KERNEL, _DELEGATE):
            call = self._kernel if kind == _KERNEL else self._delegate
            node = call(f"{self._name}/{index}", first, table.vector(1, "i"))
            self._written.update(node.outputs)
            return node
        if kind == _MOVE:
            move = Move(self._variable(first), self._variable(table.scalar(1, "i")))
            self._written.add(move.target)
            return move
        if kind == _JUMP:
            destination = pick(range(count + 1), table.scalar(1, "i"), "instruction")
            return Jump(self._variable(first), start + destination)
        if kind == _FREE:
            pick(self._entries, first, "value")
            return None
        raise Corrupt(f"it has an instruction of the unknown kind {kind}")

    def _kernel(self, name: str, operator: int, indices: Sequence[int]) -> Node:
        kernel = pick(self._kernels, operator, "operator")
        if indices and pick(self._entries, indices[-1], "value")[0] in _PLAIN:
            self._variable(indices[-1])
        args = tuple(map(self._argument, indices))
        outputs = tuple(vulkan.tensors_in(args[-1:]))
        results = set(outputs)
        inputs = tuple(tensor for tensor in vulkan.tensors_in(args) if tensor not in results)
        return Node(name, pte_ops.spelling(kernel), inputs, outputs, args, {"kernel": kernel})

    def _delegate(self, name: str, index: int, indices: Sequence[int]) -> Node:
        delegate = self._program.delegate(pick(self._delegates, index, "delegate"), name)
        self._uncalled.pop(index, None)
        args = tuple(map(self._variable, indices))
        # The file does not say where the inputs end. A payload does; otherwise the outputs are
        # the trailing values that nothing has written yet.
        if delegate.graph:
            split = max(len(args) - len(delegate.graph.outputs), 0)
        else:
            known = [i for i, arg in enumerate(args) if arg.constant or arg in self._written]
            split = known[-1] + 1 if known else 0
        return Node(name, "delegate", args[:split], args[split:], args, delegate=delegate)

    def _check_list(self, index: int, kind: int, table: Table) -> None:
        if kind not in _LISTS:
            raise Corrupt(f"it has a value of the unknown kind {kind}")
        for item in table.vector(0, _LISTS[kind]):
            if item == -1 and kind == _OPTIONAL_TENSORS:
                continue
            held = pick(self._entries, item, "value")[0]
            if held in _LISTS:
                raise Corrupt("a list holds a list, past the limit on nesting")
            absent = held == _NONE and kind == _OPTIONAL_TENSORS
            if kind != _INTEGERS and not (item < index and (held == _TENSOR or absent)):
                raise Corrupt(f"a list of tensors holds value {item}, which is no earlier tensor")

    def _argument(self, index: int) -> Any:
        if index in self._tensors:
            return self._tensors[index]
        kind, table = pick(self._entries, index, "value")
        if kind in _PLAIN:
            return _PLAIN[kind][1](table)
        items = table.vector(0, _LISTS[kind])
        return [None if item == -1 else self._argument(item) for item in items]

    def _variable(self, index: int) -> Tensor:
        """The value as a tensor, even if it is a number: from here on it has an identity."""
        if index not in self._tensors:
            details = {"id": index, "scalar": True, "value": self._argument(index)}
            kind = self._entries[index][0]
            dtype = _PLAIN[kind][0] if kind in _PLAIN else "list"
            self._tensors[index] = Tensor(f"%{index}", dtype, (), details=details)
        return self._tensors[index]

    def _tensor(self, table: Table, index: int) -> Tensor:
        code = table.scalar(0, "b")
        if code not in SCALAR_TYPES:
            raise Corrupt(f"a tensor has the unknown data type {code}")
        dtype, sizes = SCALAR_TYPES[code][0], checked_shape(table.vector(2, "i"))
        order, row_major = table.vector(3, "B"), tuple(range(len(sizes)))
        if tuple(sorted(order)) != row_major:
            raise Corrupt(f"a tensor of rank {len(sizes)} has the dimension order {list(order)}")
        if offset := table.scalar(1, "i"):
            raise Corrupt(f"a tensor has the storage offset {offset}, which no runtime takes")
        tensor = Tensor(f"%{index}", dtype, sizes)
        if order != row_major:
            tensor.dim_order = order
        details: dict[str, Any] = {"id": index}
        if (dynamism := pick(_DYNAMISM, table.scalar(8, "b"), "kind of shape")) != "static":
            tensor.shape = ("?",) * len(sizes)
            tensor.bounds = sizes if dynamism == "bounded" else None
            details["unbounded"] = dynamism == "unbounded"
        place, extra = table.table(6), table.table(9)
        if extra and (name := extra.string(1)):
            details["buffer"] = name
        load = self._contents(table, tensor, sizes, planned=place is not None)
        if place is None:
            tensor.load = load
        else:
            # Tensors with the same place share memory: a view and its base, or a mutable buffer.
            details["place"] = self._place(place, stored_size(dtype, sizes))
            details["initial"] = load
        tensor.details = details
        return tensor

    def _place(self, table: Table, size: int) -> tuple[int, int]:
        """The block of planned memory that a tensor of ``size`` bytes lies in, and its offset."""
        arena, offset = table.scalar(0, "I"), table.scalar(1, "I") | table.scalar(2, "I") << 32
        if offset + size > self._arenas.get(arena, -1):
            raise Corrupt(f"a tensor lies outside the memory that {self._name} plans")
        return arena, offset

    def _contents(
        self, table: Table, tensor: Tensor, sizes: tuple[int, ...], planned: bool
    ) -> Callable[[], Array] | None:
        extra, program = table.table(9), self._program
        if extra and extra.scalar(2, "b"):
            return program.data.loader(extra.string(1), tensor.dtype, sizes, tensor.dim_order)
        if not (buffer := table.scalar(5, "I")):
            return None
        spans = program.constants
        if planned:
            spans = pick(program.states, extra.scalar(0, "Q") if extra else 0, "state segment")
        return loader(pick(spans, buffer, "constant"), tensor.dtype, sizes, tensor.dim_order)
