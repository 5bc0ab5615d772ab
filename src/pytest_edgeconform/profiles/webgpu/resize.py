"""Rules for dynamic shapes, which only some handlers follow.

A payload is built for the largest shapes. A handler with a resize hook then follows its operands;
any other goes on as if they had not changed. The lists here are those of 1.5, and an edition's fact
``webgpu_resized`` has the ops that have come to follow any shape since.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator

from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.webgpu.joins import late_joins
from pytest_edgeconform.profiles.webgpu.movement import COPIES, copies
from pytest_edgeconform.profiles.webgpu.rule import (
    Checks,
    Shape,
    changed,
    dims,
    names,
    nbytes,
    numel,
    refused,
    unverified,
    wrong,
)

_REMEDY = "export a method for each size, or pad the inputs to a fixed one"
_FIXED = wrong("dynamic-op", "runs this op right only at the largest size", _REMEDY)
_GUESSED = wrong(
    "dynamic-view",
    "shrinks the first dimension that fits, whichever one has changed",
    "make the dynamic dimension the first that is longer than one, or export a fixed size",
)
_JOIN = refused(
    "dynamic-join",
    "passes a new size on by one op at a time, and fails here below the largest size",
    "concatenate the operands and slice them apart again, or export a method for each size",
    "level_dynamic_joins",
)
_UNKNOWN = unverified(
    "dynamic-unknown",
    "can fail in this op below the largest size, and the file does not say which sizes vary",
    "export a fixed size, or run a golden at a smaller size on the real runtime",
)

_NO_HOOK = frozenset(
    names(
        """
        addmm _native_batch_norm_legit_no_training constant_pad_nd embedding expand_copy flip full
        full_like gather index.Tensor index_select leaky_relu max_pool2d_with_indices
        native_layer_norm ones ones_like permute permute_copy repeat split_with_sizes_copy
        upsample_bilinear2d.vec upsample_nearest2d.vec zeros zeros_like et_vk:conv_with_clamp
        et_vk:linear_dq8ca_q4gsw et_vk:linear_q8ta_q8csw et_vk:q8ta_add et_vk:q8ta_conv2d
        et_vk:q8ta_conv2d_dw et_vk:q8ta_conv2d_pw et_vk:q8ta_conv2d_transposed et_vk:q8ta_linear
        et_vk:q8ta_linear_gemv et_vk:sdpa quantized_decomposed:dequantize_per_tensor
        quantized_decomposed:quantize_per_tensor torchao:choose_qparams_affine
        """
    )
) | {"update_cache.default"}
_SUMS = frozenset(names("sum.dim_IntList mean.dim"))
_PRODUCTS = frozenset(names("mm linear"))
_PACKED = frozenset(
    names("bitwise_not logical_and logical_or bitwise_and.Tensor bitwise_or.Tensor")
)
#: Ops whose result may have a fixed shape though an operand's is dynamic.
_NARROWING = _SUMS | frozenset(
    names(
        """
        amax amin any.dim argmax argmin bmm embedding gather grid_sampler_2d index.Tensor
        index_select mm select_copy.int slice_copy.Tensor split_with_sizes_copy
        upsample_bilinear2d.vec upsample_nearest2d.vec et_vk:sdpa
        """
    )
)


def _unfollowed(
    node: Node, varying: Collection[Tensor], edition: Edition
) -> tuple[Checks, str] | None:
    """The fault of a node some of whose operands vary, as far as it holds for any size."""
    operands = [tensor in varying for tensor in node.inputs]
    if not any(operands) or node.op in edition.facts["webgpu_resized"]:
        return None
    first = node.args[0]
    convolves = node.op == "aten.convolution.default" and (first.rank == 4 or node.args[6])
    if node.op in _NO_HOOK or convolves:
        return _FIXED, "has a dynamic shape"
    if node.op in _SUMS and node.args[2]:
        return _FIXED, "has keepdim=True and a dynamic shape"
    if any(operands[1:]) and (
        node.op in _PRODUCTS or (node.op == "aten.bmm.default" and not operands[0])
    ):
        return _FIXED, "has a second operand of dynamic shape"
    if copies(node) and nbytes(first) != 4 * numel(first) and not changed(edition, "shaped-copies"):
        return _FIXED, f"copies {first.dtype} of dynamic shape"
    return None


def _ambiguous(node: Node) -> bool:
    """Whether at some size the runtime shrinks another dimension than a view names."""
    if node.op != "aten.view_copy.default":
        return False
    sizes, shape = node.args[1], dims(node.outputs[0])
    axes = [axis for axis, size in enumerate(sizes) if isinstance(size, Tensor)]
    axes = axes or [axis for axis, size in enumerate(sizes) if size == -1]
    return len(axes) > 1 or any(math.gcd(n, shape[axis]) > 1 for axis in axes for n in shape[:axis])


def _reached(nodes: Iterable[Node], seeds: Iterable[Tensor]) -> set[Tensor]:
    reached = set(seeds)
    for node in nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def findings(call: Node, payload: Graph, edition: Edition) -> Iterator[Finding]:
    """What the file shows. It marks whole tensors as dynamic, and not their dimensions."""
    outer = zip(call.inputs, payload.inputs, strict=False)
    seeds = [
        inner for tensor, inner in outer if tensor and (tensor.bounds or inner.dtype == "symint")
    ]
    if not seeds:
        return
    results = list(zip(call.outputs, payload.outputs, strict=False))
    keeping = [node for node in payload.nodes if node.op not in _NARROWING]
    fixed = {inner for tensor, inner in results if not tensor.bounds}
    for node in reversed(keeping):
        if not fixed.isdisjoint(node.outputs):
            fixed.update(tensor for tensor in node.inputs if tensor)
    certain = _reached(keeping, seeds)
    possible = _reached(payload.nodes, seeds) - fixed | certain
    for node in payload.nodes:
        if fault := _unfollowed(node, certain, edition):
            yield fault[0].at(node, fault[1])
        elif node.args[0] in possible if node.op in COPIES else False:
            if _ambiguous(node):
                yield _GUESSED.at(node, f"has a dynamic size within {node.outputs[0]}")
        elif _unfollowed(node, possible, edition):
            yield _UNKNOWN.at(node, "may have a dynamic shape")
        elif node.op in _PACKED and node.args[0] in possible:
            yield from _in_words(node, node.args[0] in certain)
    if not edition.holds(_JOIN.rule.id):
        return
    for node, sure in late_joins(payload, certain, possible):
        found = "joins a dynamic shape with one that took two or more ops longer to get there"
        yield (_JOIN if sure else _UNKNOWN).at(node, found)


def _in_words(node: Node, varies: bool) -> Iterator[Finding]:
    """A logical op takes bools in fours, so the fixed sizes must multiply to a multiple of 4."""
    count, sizes = numel(node.args[0]), [size for size in dims(node.args[0]) if size > 1]
    partial = [size for size in sizes if count // size % 4]
    found = f"has bools of the dynamic shape {node.args[0]}, not always a multiple of 4 of them"
    if varies and sizes and partial == sizes:
        yield _FIXED.at(node, found)
    elif partial and (sizes[0] in partial or max(sizes) in partial):
        # The dimension that varies is as a rule the first or the longest.
        yield _UNKNOWN.at(node, found)


def _guess(largest: Shape, count: int) -> Shape | None:
    """The shape that the runtime gives a copy of ``count`` elements."""
    for axis, size in enumerate(largest):
        rest = math.prod(largest) // size
        if count % rest == 0:
            return (*largest[:axis], count // rest, *largest[axis + 1 :])
    return None


def live_findings(
    node: Node, shape_of: Callable[[Tensor], Shape], edition: Edition
) -> list[Finding]:
    """The faults of one node of a payload in a run, given the true shape of each of its tensors."""
    shapes = {tensor: shape_of(tensor) for tensor in node.tensors() if tensor.dtype != "symint"}
    varying = {tensor for tensor, shape in shapes.items() if shape != tensor.shape}
    if not varying:
        return []
    sizes = [tensor for tensor in node.tensors() if tensor not in shapes]
    if fault := _unfollowed(node, {*varying, *sizes}, edition):
        return [fault[0].at(node, fault[1])]
    result = node.outputs[0]
    if result not in shapes:
        return []
    shape, largest = shapes[result], dims(result)
    guesses = copies(node) and edition.holds(_GUESSED.rule.id)
    if guesses and (guess := _guess(largest, math.prod(shape))) != shape:
        return [_GUESSED.at(node, f"should give {list(shape)}, not {list(guess or largest)}")]
    if node.op in _PACKED and math.prod(shape) % 4:
        return [_FIXED.at(node, f"has {math.prod(shape)} bools, not a multiple of 4")]
    if node.op == "aten.bmm.default" and node.op not in edition.facts["webgpu_resized"]:
        inner, columns = dims(node.args[1])[1:]
        in_fours = inner % 4 == columns % 4 == 0
        if shapes[node.args[1]][1] != inner or (in_fours and shape[2] % 4):
            return [_FIXED.at(node, f"multiplies by {list(shapes[node.args[1]])}")]
    return []
