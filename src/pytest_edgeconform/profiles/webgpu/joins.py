"""The rule for dynamic shapes where two paths through a payload meet.

``WebGPUGraph::propagate_resize`` works in passes. A tensor whose shape changes in one pass makes
its readers resize in the next, so a new size advances by one op in each. An op with two operands
resizes as soon as the first is marked, and fails if the other still has its old shape.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.profiles.webgpu.rule import dims, names

#: The ops that resize for their first operand alone, and then read the shapes of the others.
_LED = {"aten.bmm.default", "sdpa_with_kv_cache.default"}
#: The ops that hold the shapes of their operands against each other, and how many operands count.
_JOINS = {
    **dict.fromkeys(
        names(
            """
            add.Tensor sub.Tensor mul.Tensor div.Tensor div.Tensor_mode minimum pow.Tensor_Tensor
            eq.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor logical_and logical_or
            bitwise_and.Tensor bitwise_or.Tensor bmm grid_sampler_2d et_vk:apply_rotary_emb
            et_vk:apply_rotary_emb_hf
            """
        ),
        2,
    ),
    "aten.where.self": 3,
    "sdpa_with_kv_cache.default": 3,
}
#: Those whose operands share a dynamic size whatever their shapes, if both have one.
_ALIGNED = _LED | set(names("et_vk:apply_rotary_emb et_vk:apply_rotary_emb_hf"))
_CAT, _SLICE, _MUL, _SIGMOID, _LINEAR = names(
    "cat slice_copy.Tensor mul.Tensor sigmoid et_vk:linear_q4gsw"
)


class _Passes(NamedTuple):
    """The first and the last pass in which a tensor is marked. Its shape is known one earlier."""

    first: int
    last: int


class Late(NamedTuple):
    """An op that resizes before one of its operands has."""

    node: Node
    #: False where that depends on which dimensions are dynamic, which the file does not say.
    certain: bool


def late_joins(
    payload: Graph, certain: Collection[Tensor], possible: Collection[Tensor]
) -> Iterator[Late]:
    """``certain`` are the tensors whose shape is known to vary, and ``possible`` those that may."""
    across, along = (dict(_walk(payload, possible, cat_grows)) for cat_grows in (False, True))
    for node in payload.nodes:
        if pair := across.get(node) or along.get(node):
            yield Late(node, node in across and node in along and _share(node, *pair, certain))


def _walk(
    payload: Graph, varying: Collection[Tensor], cat_grows: bool
) -> Iterator[tuple[Node, tuple[Tensor, Tensor]]]:
    """Each join that fails, with the operand that sets it off and the one that is late.

    ``cat_grows`` says whether concatenations are along the dynamic dimension.
    """
    marked = {tensor: _Passes(0, 0) for tensor in payload.inputs if tensor in varying}
    producers = {tensor: node for node in payload.nodes for tensor in node.outputs}
    for node in payload.nodes:
        grows = cat_grows and not _taken_apart(node, payload)
        results = [t for t in node.outputs if t in varying and t.dtype != "symint"]
        read = [t for t in node.inputs[: _JOINS.get(node.op)] if t in marked]
        triggers = [t for t in read if node.op not in _LED or t is node.inputs[0]]
        if node.op == _SLICE and any(t in varying and t.dtype == "symint" for t in node.tensors()):
            # Ops that follow a symbolic size run before the first pass.
            marked |= dict.fromkeys(results, _Passes(0, 0))
        elif (gate := _fused_gate(node, producers)) in marked:
            marked |= dict.fromkeys(results, marked[gate])
        elif triggers:
            if node.op == _CAT and not grows and node.inputs[0] in marked:
                read = read[:1]  # The other sizes of the result are those of the first operand.
            early = min(triggers, key=lambda tensor: marked[tensor].first)
            late = max(read, key=lambda tensor: marked[tensor].last)
            first, ready = marked[early].first, marked[late].last - 1
            last = min((n for t in triggers for n in marked[t] if n >= ready), default=first)
            if node.op in _JOINS and first < ready:
                yield node, (early, late)
                last = first
            elif not grows:
                first = last
            marked |= dict.fromkeys(results, _Passes(first + 1, last + 1))


def _taken_apart(node: Node, payload: Graph) -> bool:
    """Whether it is a concatenation that is only cut up again at its seams, by fixed bounds.

    Its operands then have fixed sizes along its dimension.
    """
    if node.op != _CAT:
        return False
    rank = len(dims(node.outputs[0]))
    axis = int(node.args[1]) % rank
    seams = accumulate((dims(tensor)[axis] for tensor in node.args[0]), initial=0)
    cuts = {
        (int(reader.args[1]) % rank, *reader.args[2:4]) if reader.op == _SLICE else None
        for reader in payload.nodes
        if node.outputs[0] in reader.inputs
    }
    return cuts == {(axis, *bounds) for bounds in pairwise(seams)}


def _fused_gate(node: Node, producers: Mapping[Tensor, Node]) -> Tensor | None:
    """For the last product of a SwiGLU of 4-bit linears, the gate. The runtime makes it one op."""

    def source(tensor: Tensor | None, op: str) -> Tensor | None:
        producer = producers.get(tensor) if tensor else None
        return producer.inputs[0] if producer and producer.op == op else None

    if node.op != _MUL:
        return None
    for silu, up in (node.inputs, node.inputs[::-1]):
        product, common = producers.get(silu) if silu else None, source(up, _LINEAR)
        if product and product.op == _MUL and common:
            for gate, sigmoid in (product.inputs, product.inputs[::-1]):
                if source(sigmoid, _SIGMOID) is gate and source(gate, _LINEAR) is common:
                    return gate
    return None


def _share(node: Node, early: Tensor, late: Tensor, certain: Collection[Tensor]) -> bool:
    """Whether the two operands have a dynamic size in common, whichever dimension it is."""
    if node.op in _ALIGNED and early in certain and late in certain:
        return True
    return any(
        one in certain and _spans(other, one) for one, other in ((early, late), (late, early))
    )


def _spans(whole: Tensor, part: Tensor) -> bool:
    """Whether ``whole`` has every dimension of ``part`` that is longer than one."""
    sizes = dict(enumerate(reversed(dims(whole))))
    return all(size in (1, sizes.get(axis)) for axis, size in enumerate(reversed(dims(part))))
