"""A fault in the runtime's shape inference, which no provider escapes.

It takes the ``Size`` of a fixed shape, which is how ONNX asks for a rank, to be the product of the
dimensions. Where that number shapes a result, folding later finds a shape that clashes.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Model, Node, Tensor
from pytest_edgeconform.formats.onnx import inlined
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.onnx.dataflow import size_operands
from pytest_edgeconform.profiles.onnx.forms import operand, small_values
from pytest_edgeconform.profiles.rule import Rule

SHAPE_SIZE = Rule(
    "onnx.shape-size",
    Kind.REFUSED,
    "this runtime infers the product of the dimensions for it, and then rejects the shapes",
    "write the rank as a constant, or fold the file's constants before you ship it",
)

#: The ops that hand a known number on unchanged, and the others that inference may see through.
_COPIES = ("Identity", "Cast", "Squeeze", "Unsqueeze")
_CARRIERS = (*_COPIES, "Concat", "Gather", "Mul", "Div")

type _Makers = dict[Tensor, Node]


def findings(model: Model, edition: Edition) -> Iterator[Finding]:
    if edition.holds(SHAPE_SIZE.id) and any(node.op == "Size" for node in model.nodes()):
        flat = inlined(model)
        for finding in _search(flat):
            yield finding if flat is model else replace(finding, nodes=())


def _search(model: Model) -> Iterator[Finding]:
    makers = {tensor: node for node in model.nodes() for tensor in node.outputs}
    # The tensors whose values inference may know, and those of them that it may get wrong.
    known: set[Tensor] = set()
    miscounted: set[Tensor] = set()
    for node in model.nodes():
        given = [tensor for tensor in node.inputs if tensor]
        all_known = all(tensor.constant or tensor in known for tensor in given)
        if node.op == "Constant" or (node.op == "Shape" and _may_be_fixed(node)):
            known.update(node.outputs)
        elif node.op == "Size" and known.issuperset(given):
            known.update(node.outputs)
            counts = _counts(node, makers)
            if counts is None or counts[0] != counts[1]:
                miscounted.update(node.outputs)
        elif node.op in _CARRIERS:
            known.update(node.outputs if all_known else ())
            miscounted.update(() if miscounted.isdisjoint(given) else node.outputs)
        if not miscounted.isdisjoint(size_operands(node)) and (all_known or node.op != "Range"):
            found = SHAPE_SIZE.at(node, "is sized by the Size of a fixed Shape")
            yield found if _clashes(node, makers) else replace(found, kind=Kind.UNVERIFIED)


def _dimensions(shape: Node) -> tuple[int | str, ...] | None:
    data = operand(shape, 0)
    start, end = map(shape.attributes.get, ("start", "end"))
    if (
        data is None
        or data.shape is None
        or not all(isinstance(n, int | None) for n in (start, end))
    ):
        return None
    return data.shape[start:end]


def _may_be_fixed(shape: Node) -> bool:
    """The runtime may tell a size that ONNX's own inference calls ``unk__0``."""
    sizes = _dimensions(shape) or ()
    return all(isinstance(size, int) or size.startswith("unk__") for size in sizes)


def _origin(tensor: Tensor | None, makers: _Makers) -> Tensor | None:
    while tensor in makers and makers[tensor].op in _COPIES:
        tensor = operand(makers[tensor], 0)
    return tensor


def _counts(size: Node, makers: _Makers) -> tuple[int, int] | None:
    """The true and the inferred result of a ``Size``, if it reads a ``Shape`` that is stated."""
    source = operand(size, 0)
    shape = makers.get(source) if source else None
    sizes = _dimensions(shape) if shape and shape.op == "Shape" else None
    if sizes is None or not all(isinstance(size, int) for size in sizes):
        return None
    return len(sizes), math.prod(map(int, sizes)) if sizes else 0


def _clashes(node: Node, makers: _Makers) -> bool:
    """Whether the true and the inferred length of the node's result are sure to differ."""
    pairs = []
    for tensor in (_origin(tensor, makers) for tensor in node.inputs):
        if tensor in makers and makers[tensor].op == "Size":
            pairs.append(_counts(makers[tensor], makers))
        else:
            values = small_values(tensor) if tensor and tensor.dtype == "int64" else None
            pairs.append((values[0], values[0]) if values else None)
    if not all(pairs) or node.op not in ("Range", "ConstantOfShape"):
        return False
    true, inferred = zip(*filter(None, pairs), strict=True)
    if node.op == "ConstantOfShape":
        return true != inferred
    return all((*true[2:], *inferred[2:])) and len(range(*true[:3])) != len(range(*inferred[:3]))
