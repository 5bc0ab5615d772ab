"""Evaluates one method: its CPU kernels, its delegate calls, and the jumps between them."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch

from pytest_edgeconform.backends.executorch.reference import calls
from pytest_edgeconform.backends.executorch.reference.payload import Observation, Payload
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats import vulkan
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.pte import Jump, Move
from pytest_edgeconform.formats.pte_state import place
from pytest_edgeconform.profiles.editions import Edition

#: How many times one run may jump back, so that a loop with no end cannot hang it.
MAX_LOOPS = 100_000


class Method:
    """Values are kept by their place in memory, which is how views and mutable buffers work."""

    def __init__(self, graph: Graph, edition: Edition) -> None:
        self.graph = graph
        #: The call that is being evaluated, or was last.
        self.current = Node(graph.name, "the method", (), ())
        self._memory: dict[Hashable, Any] = {}
        kernels = [node for node in graph.nodes if not node.delegate]
        calls.require_known(kernels)
        self._payloads = {node: _payload(node, edition) for node in graph.nodes if node.delegate}
        self._kernels = {node: _bound(node) for node in kernels}

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        for node in self._walk(inputs):
            if node.delegate:
                self._store(node, self._payloads[node].run(self._inputs(node)))
            else:
                self._store(node, self._call(node))
        return [self._read(tensor) for tensor in self.graph.outputs]

    def trace(self, inputs: Sequence[Any]) -> Iterator[Observation]:
        for node in self._walk(inputs):
            if node.delegate:
                self._store(node, (yield from self._payloads[node].trace(self._inputs(node))))
            else:
                seen = {tensor: self._read(tensor) for tensor in node.inputs if tensor}
                self._store(node, self._call(node))
                seen |= {tensor: self._read(tensor) for tensor in node.outputs}
                yield node, seen.__getitem__

    def _walk(self, inputs: Sequence[Any]) -> Iterator[Node]:
        """Takes the inputs, follows moves and jumps, and yields each call when it is due."""
        for tensor, value in zip(self.graph.inputs, inputs, strict=True):
            self._memory[place(tensor)] = value
        steps, position, loops = self.graph.details["steps"], 0, 0
        while position < len(steps):
            step, position = steps[position], position + 1
            if isinstance(step, Node):
                self.current = step
                yield step
            elif isinstance(step, Move):
                self._memory[place(step.target)] = self._read(step.source)
            elif isinstance(step, Jump) and not torch.as_tensor(self._read(step.condition)).all():
                loops += step.destination < position
                position = step.destination
                if loops > MAX_LOOPS:
                    raise FormatError(f"{self.graph.name} loops more than {MAX_LOOPS:,} times")

    def _inputs(self, node: Node) -> list[Any]:
        return calls.resolved(node.inputs, self._read)

    def _call(self, node: Node) -> Any:
        function, args = self._kernels[node]
        result = function(*calls.resolved(args, self._read))
        if node.op.endswith("_.default"):
            self._memory[place(args[0])] = result
        return result

    def _store(self, node: Node, result: Any) -> None:
        for tensor, value in calls.results_of(node, result):
            is_tensor = isinstance(value, torch.Tensor)
            self._memory[place(tensor)] = value.contiguous() if is_tensor else value

    def _read(self, tensor: Tensor) -> Any:
        key = place(tensor)
        if "scalar" in tensor.details:
            return self._memory.get(key, tensor.details["value"])
        if key not in self._memory:
            self._memory[key] = calls.stored(tensor, tensor.load or tensor.details.get("initial"))
        value = self._memory[key]
        # A static view has no instruction: it is a tensor of another shape in its base's place.
        is_view = tensor.shape != value.shape and "?" not in (tensor.shape or ())
        return value.reshape(tensor.shape) if is_view else value


def _bound(node: Node) -> tuple[calls.Function, list[Any]]:
    with calls.evaluating(lambda: node):
        return calls.bind(node)


def _payload(node: Node, edition: Edition) -> Payload:
    assert node.delegate
    if node.delegate.id != vulkan.DELEGATE or node.delegate.graph is None:
        message = f"the reference executor cannot evaluate a payload of {node.delegate.id}"
        raise Refused([calls.unverified(node, "delegate", message)])
    return Payload(node, node.delegate.graph, edition)
