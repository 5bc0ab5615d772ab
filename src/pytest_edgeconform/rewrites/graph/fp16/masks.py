"""Makes the constants of attention masks small enough for fp16.

``finfo.min`` and ``-1e9`` become infinite in fp16, and 0 times infinity is NaN.
"""

import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor, fx

from pytest_edgeconform.conformance.infinities import LIMIT
from pytest_edgeconform.rewrites.attention import attention_scores, repeat_heads
from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.needs import LITERT_GPU
from pytest_edgeconform.rewrites.graph.nodes import packet_of
from pytest_edgeconform.rewrites.graph.normal import aten

_ATTENTION = aten.scaled_dot_product_attention.default
#: What a mask's constant becomes. Two such masks can be added without leaving the range.
_SIZE = 30_000.0
#: Masked scores are raised to this. A huge constant swallows the score that it is added to, so
#: they are all equal upstream, which shows in a row that is masked from end to end.
_FLOOR = -_SIZE / 2
#: A positive constant below this may be a scale, and not a mask that is subtracted.
_NO_SCALE = 1e8
#: The ops that a mask may pass through on its way to a softmax.
_CARRIERS = {
    *(aten.add, aten.sub, aten.mul, aten.neg, aten.where, aten.maximum, aten.minimum, aten.clamp),
    *(aten.reshape, aten.permute, aten.expand, aten.unsqueeze, aten.squeeze, aten.slice),
    *(aten.select, aten.cat, aten.repeat, aten.clone, aten._to_copy, aten.constant_pad_nd),
    *(aten.full_like, aten.full, aten.slice_scatter, aten.copy),
}


def _is_huge(graph: Graph, value: Any) -> bool:
    if not isinstance(value, fx.Node):
        return isinstance(value, int | float) and (value < -LIMIT or value > _NO_SCALE)
    if not graph.is_constant(value) or not _is_float(value):
        return False
    values = graph.value(value)
    huge = (values < -LIMIT) | (values > _NO_SCALE)
    return bool(huge.any() and (huge | (values.abs() <= _SIZE)).all())


def _is_float(node: fx.Node) -> bool:
    return isinstance(value := node.meta.get("val"), Tensor) and value.is_floating_point()


def _is_infinite(graph: Graph, value: Any) -> bool:
    if isinstance(value, fx.Node):
        return graph.is_constant(value) and bool(graph.value(value).isinf().any())
    return isinstance(value, float) and math.isinf(value)


def _readers(start: fx.Node) -> Iterator[tuple[fx.Node, fx.Node]]:
    """Each op at which the result of ``start`` ends up, with the operand that brings it."""
    pending, seen = [start], {start}
    while pending:
        node = pending.pop()
        for user in node.users:
            if packet_of(user) not in _CARRIERS or not _is_float(user):
                yield user, node
            elif user not in seen:
                pending.append(user)
                seen.add(user)


def _takes_mask(reader: fx.Node, mask: fx.Node, finite: bool) -> bool:
    """Whether a smaller mask does the same. Attention gives zeros for a row of infinities."""
    if reader.target is _ATTENTION:
        return finite and mask not in reader.args[:3] and not any(reader.args[4:])
    if reader.target is aten.amax.default:
        tests = ((user.target, *user.args[1:]) for user in reader.users)
        return finite and all(test == (aten.gt.Scalar, -math.inf) for test in tests)
    return reader.target is aten._softmax.default


def _softmax(scores: Tensor, axis: int, half_to_float: bool = False) -> Tensor:
    return scores.clamp(min=_FLOOR).softmax(axis)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, *unset: Any, **options: Any
) -> Tensor:
    if options.get("enable_gqa"):
        key, value = (repeat_heads(each, query.shape[-3]) for each in (key, value))
    scores = attention_scores(query, key, options.get("scale"))
    return _softmax(scores + mask[(None,) * (scores.dim() - mask.dim())], -1) @ value


def _shrunk(graph: Graph, value: Any) -> Any:
    if not _is_huge(graph, value):
        return value
    if isinstance(value, fx.Node):
        return graph.store(graph.value(value).clamp(-_SIZE, _SIZE))
    return _SIZE if value > 0 else -_SIZE


def _shrink(graph: Graph) -> int:
    count, readers = 0, dict[fx.Node, None]()
    for node in graph.calls(*_CARRIERS):
        # The end of a slice can be a huge number too.
        if graph.is_constant(node) or not _is_float(node) or node.target is aten.slice.Tensor:
            continue
        if not (huge := [given for given in node.args if _is_huge(graph, given)]):
            continue
        finite, ends = not any(_is_infinite(graph, one) for one in huge), list(_readers(node))
        if all(_takes_mask(reader, mask, finite) for reader, mask in ends):
            node.args = tuple(_shrunk(graph, given) for given in node.args)
            readers |= {reader: None for reader, _ in ends if reader.target != aten.amax.default}
            count += 1
    for reader in readers:
        graph.replace(reader, _attend if reader.target is _ATTENTION else _softmax)
    return count


shrink_masks = GraphRewrite(
    "shrink_masks",
    "a mask's constant, such as finfo.min, is infinite in fp16, and 0 times infinity is NaN",
    _shrink,
    needs=[Need(LITERT_GPU, "a mask is infinite in fp16", ["compare.nonfinite"], when=None)],
    phase=Phase.EXPAND,
    limit="scores must be within 7,500 of zero",
)
