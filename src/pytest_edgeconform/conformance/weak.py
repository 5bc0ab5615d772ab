"""Samples that would match a wrong file too, and so are no evidence."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.conformance.dataflow import downstream, inner_graphs
from pytest_edgeconform.conformance.scenario import Step, Terms
from pytest_edgeconform.conformance.sums import kind
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Graph, Node, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

_PRODUCTS = re.compile(r"matmul|gemm|linear|fullyconnected|einsum|^(add|b)?mm$")
_CONVOLUTIONS = re.compile(r"conv(?!ert)")
_LOOKUPS = re.compile(r"^gather|embedding|^indexselect")
_JOINS = ("cat", "concat", "concatenation")
#: ONNX's recurrent layers, and where their initial state stands among the operands.
_RECURRENT, _STATE = ("lstm", "gru", "rnn"), 5
#: A table with no more rows than this holds kinds of token, of which a sample may have just one.
_FEW_ROWS = 32
_REMEDY = "add a sample whose values vary, such as a real one or random numbers"


def omitted_outputs(step: Step, terms: Terms, against: str) -> Iterator[Finding]:
    """Outputs that the step has no expected value for, unless the user has declared that."""
    if absent := [n for n in step.outputs if n not in step.expected and n not in terms.uncompared]:
        message = f"{against} has no value for output {', '.join(absent)}, which may then be wrong"
        remedy = "add it, or declare that it is not compared (uncompared, or --uncompared)"
        yield Finding(Kind.UNVERIFIED, "compare.omitted-output", message, remedy)


def flat_inputs(graph: Graph, steps: Sequence[Step]) -> Iterator[Finding]:
    """Inputs that hold one value throughout in every sample, where that hides wrong weights.

    Such an input gives the same result for weights in another order, and zeros for any weights.
    A mask of ones or an empty cache is no fault: beside an input that varies, a flat one counts
    only if it has weights of its own, which nothing else exercises.
    """
    names = dict(zip(graph.inputs, io_names(graph.inputs), strict=True))
    given = {tensor: [step.inputs[n] for step in steps] for n, tensor in enumerate(graph.inputs)}
    flat = [tensor for tensor, arrays in given.items() if _blank(arrays)]
    others = [arrays for tensor, arrays in given.items() if tensor not in flat]
    # One id, before an empty cache, may be all that a model takes. One float exercises little.
    lone = all(array.size <= 1 for arrays in others for array in arrays)
    an_id = any(arrays[0].dtype.kind in "iu" for arrays in others)
    if flat and lone and (graph.inputs[0] in flat or not an_id):
        yield _finding(", ".join(names[tensor] for tensor in flat), "weights")
        return
    sequences = [array for arrays in others for array in arrays if array.ndim == 3]
    for node, state in _single_steps(graph, flat, sequences):
        yield _finding(names[state], f"the recurrent weights of the {node.op}").at(node)
        return
    layers = list(_layers(graph, set(flat)))
    exercised = [node for node, sources in layers if not sources]
    for node, sources in layers:
        if sources and not _recurs(node, exercised):
            name = next(names[tensor] for tensor in flat if tensor in sources)
            yield _finding(name, f"the weights of the {node.op} that it feeds").at(node)
            return


def _finding(name: str, what: str) -> Finding:
    message = (
        f"input {name} holds one value throughout in every sample, "
        f"so {what} would match in any order"
    )
    return Finding(Kind.UNVERIFIED, "compare.flat-input", message, _REMEDY)


def _blank(arrays: Sequence[Array]) -> bool:
    """Whether an input is flat in every sample. One float is, if it is always zero."""
    if all(array.size <= 1 for array in arrays):
        return all(a.size == 1 and a.dtype.kind == "f" and not a.any() for a in arrays)
    return all(map(_flat, arrays))


def _flat(array: Array) -> bool:
    """One value in each entry of a batch; or in an image, one in each channel, as a blank has."""
    if array.size <= 1 or _even(array, range(array.ndim)):
        return True
    if array[0].size >= 4 and _even(array, range(1, array.ndim)):
        return True
    # The two sides of an image come last, or before up to four channels.
    planes = [(-2, -1)] if array.ndim > 3 or (array.ndim == 3 and len(array) <= 4) else []
    planes += [(-3, -2)] if array.ndim >= 3 and array.shape[-1] <= 4 else []
    return any(min(array.shape[n] for n in axes) > 1 and _even(array, axes) for axes in planes)


def _even(array: Array, axes: Iterable[int]) -> bool:
    """Whether the values stay the same along ``axes``."""
    along = {axis % array.ndim for axis in axes}
    first = array[tuple(slice(1 if axis in along else None) for axis in range(array.ndim))]
    return bool((array == first).all())


def _single_steps(
    graph: Graph, flat: Sequence[Tensor], sequences: Sequence[Array]
) -> Iterator[tuple[Node, Tensor]]:
    """Recurrent layers that run for one step from a flat state, and so never use its weights."""
    brief = sequences and all(array.shape[:2] == (1, 1) for array in sequences)
    for node in (node for node in graph.nodes if kind(node) in _RECURRENT):
        steps, state = node.inputs[0], next(iter(node.inputs[_STATE:]), None)
        if brief or (steps and steps.shape and steps.shape[0] == 1):
            yield from ((node, one) for one in flat if state in downstream(graph, [one]))


def _layers(graph: Graph, flat: set[Tensor]) -> Iterator[tuple[Node, set[Tensor]]]:
    """Each layer with weights, and the ``flat`` inputs that alone feed all or some of them."""
    reached = {tensor: downstream(graph, [tensor]) for tensor in flat}
    varying = downstream(graph, (tensor for tensor in graph.inputs if tensor not in flat))
    fed = downstream(graph, graph.inputs)
    makers: dict[Tensor | None, Node] = {
        tensor: node for node in graph.nodes for tensor in node.outputs
    }

    def alone(operands: Sequence[Tensor | None]) -> set[Tensor]:
        idle = set(operands) - varying
        return {tensor for tensor in flat if not reached[tensor].isdisjoint(idle)}

    for node in graph.nodes:
        # A payload or a function takes the node's inputs by position.
        for inner in inner_graphs(node):
            sources = {
                inside: alone([outside])
                for outside, inside in zip(node.inputs, inner.inputs, strict=False)
                if outside not in varying
            }
            for layer, inside in _layers(inner, set(sources)):
                yield layer, {tensor for one in inside for tensor in sources[one]}
        weights, op = [t for t in node.inputs if t and t not in fed], kind(node)
        if not weights or fed.isdisjoint(node.inputs):
            continue
        join = makers.get(node.inputs[0])
        if _PRODUCTS.search(op) and join and _joins_features(join):
            yield node, alone(join.inputs)
        elif _PRODUCTS.search(op) or _CONVOLUTIONS.search(op) or _is_table(op, weights[0]):
            yield node, alone(node.inputs) if varying.isdisjoint(node.inputs) else set()


def _joins_features(node: Node) -> bool:
    """Whether it joins along the last axis, so that each operand meets weights of its own."""
    if kind(node) not in _JOINS or not node.inputs[0]:
        return False
    part, whole = node.inputs[0].shape, node.outputs[0].shape
    if part and whole:
        return part[-1] != whole[-1]
    return node.attributes.get("axis") in (-1, len(part or ()) - 1)


def _is_table(op: str, weights: Tensor) -> bool:
    rows = weights.shape[0] if weights.shape and len(weights.shape) == 2 else 0
    return bool(_LOOKUPS.search(op)) and isinstance(rows, int) and rows > _FEW_ROWS


def _recurs(node: Node, exercised: Sequence[Node]) -> bool:
    """Whether a later step of an unrolled loop runs the same weights on values that vary."""
    weights = node.inputs[1] if len(node.inputs) > 1 else None
    twins = [other.inputs[1] for other in exercised if other.op == node.op and other.inputs[1:]]
    alike = [t for t in twins if t and weights and t.shape == weights.shape]
    if weights is None or weights in alike:
        return weights is not None
    if weights.load:
        values = weights.load()
        return any(t.load and np.array_equal(t.load(), values) for t in alike)
    # Where the values are hidden, several layers of one shape are taken for steps of one.
    return len(alike) > 1
