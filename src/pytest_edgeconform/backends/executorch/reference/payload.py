"""Evaluates one Vulkan payload: its serialized graph, with its serialized constants."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from pytest_edgeconform.backends.executorch.arrays import unpermuted
from pytest_edgeconform.backends.executorch.reference import calls, fused
from pytest_edgeconform.backends.executorch.reference.hazards import HAZARDS, NARROWED, differs
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.webgpu import cure_of
from pytest_edgeconform.profiles.webgpu.resize import live_findings

type Values = dict[Tensor, Any]
#: A node that has just run, and a way to read the values around it.
type Observation = tuple[Node, Callable[[Tensor], Any]]


class _Step(NamedTuple):
    node: Node
    function: calls.Function
    args: list[Any]
    #: The values that nothing reads afterwards.
    spent: list[Tensor]


class Payload:
    """One delegate call. It passes memory in and out as the runtime does: by position, raw."""

    def __init__(self, call: Node, graph: Graph, edition: Edition) -> None:
        self._edition = edition
        self._call, self._graph, self._current = call, graph, call
        calls.require_known(graph.nodes)
        if len(call.args) != len(graph.inputs) + len(graph.outputs):
            message = (
                f"a delegate is called with {len(call.args)} values, and its payload has "
                f"{len(graph.inputs)} inputs and {len(graph.outputs)} outputs"
            )
            remedy = cure_of("io-count")[0]
            raise Refused([Finding(Kind.WRONG, "reference.arity", message, remedy).at(call)])
        self._mutating = any(node.op in fused.MUTATING for node in graph.nodes)
        self._dynamic = any("?" in (tensor.shape or ()) for tensor in call.tensors()) or any(
            tensor.dtype == "symint" for node in graph.nodes for tensor in node.tensors()
        )
        #: Constants, and state that lasts from run to run.
        self._lasting: Values = {}
        self._steps: list[_Step] = []
        with calls.evaluating(lambda: self._current):
            self._compile()

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Raises ``Refused`` if the inputs meet a fault of the runtime that shows in an output."""
        met: list[Finding] = []
        values = self._enter(inputs)
        for _ in self._evaluate(values, met):
            pass
        outputs = self._leave(values)
        if met:
            faulty = self._enter(inputs)
            for _ in self._evaluate(faulty, [], with_faults=True):
                pass
            meant, outputs = outputs, self._leave(faulty)
            if any(map(differs, outputs, meant, strict=False)):
                raise Refused(met)
        self._keep_state(values)
        return outputs

    def trace(self, inputs: Sequence[Any]) -> Generator[Observation, None, list[Any]]:
        values = self._enter(inputs)
        for node in self._evaluate(values, None):
            yield node, values.__getitem__
        self._keep_state(values)
        return self._leave(values)

    def _compile(self) -> None:
        graph, lasting = self._graph, self._lasting
        written, last_use = set(graph.inputs), {}

        def define(tensor: Tensor | None) -> None:
            if tensor is None or tensor in written or tensor in lasting:
                return
            if tensor.dtype == "symint":
                lasting[tensor] = tensor.details["value"]
            else:
                lasting[tensor] = calls.stored(tensor, tensor.load)

        for node in graph.nodes:
            self._current = node
            for tensor in node.inputs:
                define(tensor)
            if node.op == "et_vk.prepack.default" and node.inputs[0] in lasting:
                lasting.update(calls.results_of(node, lasting[node.args[0]]))
                continue
            written.update(node.outputs)
            self._steps.append(step := _Step(node, *calls.bind(node), []))
            last_use.update(dict.fromkeys(node.tensors(), step))
        for tensor in graph.outputs:
            define(tensor)
        self._state = written.intersection(lasting)
        for tensor in last_use.keys() - lasting.keys() - set(graph.outputs):
            last_use[tensor].spent.append(tensor)

    def _enter(self, inputs: Sequence[Any]) -> Values:
        values = dict(self._lasting)
        for outer, inner, value in zip(self._call.inputs, self._graph.inputs, inputs, strict=True):
            dtype = calls.dtype_of(inner)
            if dtype is None:
                values[inner] = int(value)
                continue
            value = torch.as_tensor(value)
            if outer and outer.dim_order:
                value = value.permute(outer.dim_order).reshape(value.shape)
            values[inner] = value.to(dtype, copy=self._mutating)
            if value.dtype == torch.int64 and not torch.equal(values[inner].long(), value):
                raise Refused([NARROWED.at(self._call)])
        return values

    def _leave(self, values: Values) -> list[Any]:
        outputs = []
        for outer, inner in zip(self._call.outputs, self._graph.outputs, strict=True):
            value = values[inner]
            if order := outer.dim_order:
                value = unpermuted(value.reshape([value.shape[axis] for axis in order]), order)
            outputs.append(value)
        return outputs

    def _keep_state(self, values: Values) -> None:
        self._lasting.update({tensor: values[tensor] for tensor in self._state})

    def _evaluate(
        self, values: Values, met: list[Finding] | None, with_faults: bool = False
    ) -> Iterator[Node]:
        """Yields each node once it has run. Unless ``met`` is ``None``, hazards are noted in it."""
        read = values.__getitem__
        with calls.evaluating(lambda: self._current):
            for node, function, template, spent in self._steps:
                self._current = node
                args = calls.resolved(template, read)
                for tensor, value in calls.results_of(node, function(*args)):
                    if not self._dynamic and _shape(value) != tensor.shape:
                        value = value.reshape(tensor.shape)
                    values[tensor] = value
                for hazard in HAZARDS.get(node.op, ()):
                    first = node.outputs[0]
                    if met is not None and (faulty := hazard.apply(args, read(first))) is not None:
                        met.append(hazard.finding.at(node))
                        values[first] = faulty if with_faults else values[first]
                live = self._dynamic and met is not None
                if live and (
                    faults := live_findings(
                        node, lambda tensor: _shape(read(tensor)), self._edition
                    )
                ):
                    raise Refused(faults)
                yield node
                for tensor in spent:
                    del values[tensor]


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(value.shape) if isinstance(value, torch.Tensor) else ()
