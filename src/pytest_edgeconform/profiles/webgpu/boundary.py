"""Rules for what a delegate call copies to and from the GPU."""

from collections.abc import Iterator

from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.webgpu.elementwise import POINTWISE
from pytest_edgeconform.profiles.webgpu.movement import CASTS
from pytest_edgeconform.profiles.webgpu.rule import (
    PREPACK,
    changed,
    dims,
    names,
    numel,
    refused,
    wrong,
)

_COUNT = refused(
    "io-count",
    "pairs a call's arguments with its payload's by position",
    "pass a buffer that the model updates as an input and an output, remove unused inputs, "
    "and return each tensor once",
)
_DTYPE = refused(
    "io-dtype",
    "copies tensors only, and converts none but int64, which it narrows to int32",
    "pass float32, integer or bool tensors, and keep each size within one delegate",
)
_SHAPE = refused(
    "io-shape",
    "cannot copy between tensors of different shapes",
    "export it again, since lowering does not write such a file",
)
_CONSTANT = refused(
    "constant-output",
    "keeps no buffer for a constant that it only prepacks, and crashes on reading it",
    "return the constant from outside the model, or add a computed zero to it",
    "separate_outputs",
)
_INPUT_LAYOUT = wrong(
    "input-layout",
    "reads every input as row-major",
    "export with contiguous example inputs",
    "row_major_boundary",
)
_OUTPUT_LAYOUT = wrong(
    "output-layout",
    "writes every output as row-major",
    "return contiguous tensors",
    "contiguous_outputs",
)

#: The method's dtype and the payload's, where they may differ. Half has a rule of its own.
_CONVERTED = {("int64", "int32"), ("float32", "float16")}
_IN_PLACE = {*POINTWISE, *CASTS, *names("clone where.self dim_order_ops:_clone_dim_order")}


def findings(call: Node, payload: Graph, edition: Edition) -> Iterator[Finding]:
    given = [tensor for tensor in call.inputs if tensor is not None]
    if len(given) != len(payload.inputs):
        passed, inputs, outputs = len(given) + len(call.outputs), payload.inputs, payload.outputs
        found = f"gets {passed} tensors for {len(inputs)} inputs and {len(outputs)} outputs"
        yield _COUNT.at(call, found)
        return
    for position in _unbuffered(payload):
        yield _CONSTANT.at(call, f"has a constant as output {position}")
    sides = (
        ("input", given, payload.inputs, _INPUT_LAYOUT),
        ("output", call.outputs, payload.outputs, _OUTPUT_LAYOUT),
    )
    for side, outer, inner, layout in sides:
        for position, (tensor, copy) in enumerate(zip(outer, inner, strict=True)):
            if side == "input" and _is_size(tensor, copy) and changed(edition, "size-inputs"):
                continue
            same = tensor.dtype == copy.dtype != "float16"
            if not same and (tensor.dtype, copy.dtype) not in _CONVERTED:
                yield _DTYPE.at(call, f"has {tensor.dtype} as {side} {position}")
            elif not tensor.bounds and dims(tensor) != dims(copy):
                yield _SHAPE.at(
                    call, f"has {tensor} as {side} {position}, for its payload's {copy}"
                )
            if _order(tensor) and not _layout_blind(call, payload):
                yield layout.at(call, f"has {tensor} as {side} {position}, which is not row-major")


def _is_size(tensor: Tensor, copy: Tensor) -> bool:
    return "scalar" in tensor.details and (tensor.dtype, copy.dtype) == ("int64", "symint")


def _unbuffered(payload: Graph) -> Iterator[int]:
    for position, tensor in enumerate(payload.outputs):
        if tensor.constant and {n.op for n in payload.nodes if tensor in n.inputs} == {PREPACK}:
            yield position


def _order(tensor: Tensor) -> list[int]:
    """The dimensions longer than one from outermost to innermost, or none if in row-major order."""
    order = [axis for axis in tensor.dim_order or () if dims(tensor)[axis] > 1]
    return [] if order == sorted(order) else order


def _layout_blind(call: Node, payload: Graph) -> bool:
    """Whether each element stays in its place, in a layout that inputs and outputs share."""
    outer = [tensor for tensor in call.tensors() if numel(tensor) > 1]
    return len({(dims(tensor), *_order(tensor)) for tensor in outer}) == 1 and all(
        numel(tensor) == 1 or (node.op in _IN_PLACE and not tensor.constant)
        for node in payload.nodes
        for tensor in node.tensors()
    )
