"""Samples that would match a wrong file too, and so are no evidence."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.conformance.dataflow import downstream, inner_graphs
from pytest_edgeconform.conformance.scenario import Step, Terms
from pytest_edgeconform.conformance.sums import kind
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Graph, Node, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

_WEIGHTED = re.compile(r"conv(?!ert)|matmul|gemm|linear|fullyconnected|einsum|^(add|b)?mm$")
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
    sized = [tensor for tensor, arrays in given.items() if any(a.size > 1 for a in arrays)]
    flat = [tensor for tensor in sized if all(map(_flat, given[tensor]))]
    if flat and flat == sized:
        listed = ", ".join(names[tensor] for tensor in flat)
        message = (
            f"input {listed} holds one value throughout in every sample, "
            "so weights that are transposed or out of order would match too"
        )
        yield Finding(Kind.UNVERIFIED, "compare.flat-input", message, _REMEDY)
        return
    floats = [tensor for tensor in flat if given[tensor][0].dtype.kind == "f"]
    for tensor in floats:
        if node := _unexercised(graph, {tensor}, set(floats)):
            message = (
                f"input {names[tensor]} holds one value throughout in every sample, "
                f"so the weights of the {node.op} that it alone feeds would match in any order"
            )
            yield Finding(Kind.UNVERIFIED, "compare.flat-input", message, _REMEDY).at(node)


def _flat(array: Array) -> bool:
    """One value everywhere; or in an image, one in each channel, as a blank photo has."""
    if array.ndim >= 4 and min(array.shape[-2:]) > 1:
        return bool((array == array[..., :1, :1]).all())
    return not array.size or bool((array == array.flat[0]).all())


def _unexercised(graph: Graph, own: set[Tensor], flat: set[Tensor]) -> Node | None:
    """The first layer with weights that ``own`` reaches, and no input reaches but ``flat`` ones."""
    reached = downstream(graph, own)
    varying = downstream(graph, (tensor for tensor in graph.inputs if tensor not in flat))
    anything = downstream(graph, graph.inputs)
    for node in graph.nodes:
        if reached.isdisjoint(node.inputs):
            continue
        # A payload or a function takes the node's inputs by position.
        for inner in inner_graphs(node):
            pairs = list(zip(node.inputs, inner.inputs, strict=False))
            inner_own = {inside for outside, inside in pairs if outside in reached - varying}
            inner_flat = {inside for outside, inside in pairs if outside not in varying}
            if inner_own and (found := _unexercised(inner, inner_own, inner_flat)):
                return found
        weighted = any(tensor and tensor not in anything for tensor in node.inputs)
        if weighted and _WEIGHTED.search(kind(node)) and varying.isdisjoint(node.inputs):
            return node
    return None
