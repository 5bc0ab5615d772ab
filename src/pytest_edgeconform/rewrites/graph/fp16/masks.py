"""Makes the constants of attention masks small enough for fp16.

``finfo.min`` and ``-1e9`` become infinite in fp16, and 0 times infinity is NaN.
"""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, fx

from pytest_edgeconform.conformance.infinities import LIMIT
from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Phase
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.normal import aten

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


def _softmaxes(start: fx.Node) -> Iterator[fx.Node | None]:
    """Where the result of ``start`` ends up: each softmax, and ``None`` for anything else."""
    pending, seen = [start], {start}
    while pending:
        node = pending.pop()
        if node.target is aten._softmax.default:
            yield node
        elif getattr(node.target, "overloadpacket", None) in _CARRIERS and _is_float(node):
            pending += [user for user in node.users if user not in seen]
            seen.update(node.users)
        else:
            yield None


def _shrunk(graph: Graph, value: Any) -> Any:
    if not _is_huge(graph, value):
        return value
    if isinstance(value, fx.Node):
        return graph.store(graph.value(value).clamp(-_SIZE, _SIZE))
    return _SIZE if value > 0 else -_SIZE


def _shrink(graph: Graph) -> int:
    count, softmaxes = 0, dict[fx.Node | None, None]()
    for node in graph.calls(*_CARRIERS):
        if graph.is_constant(node) or not any(_is_huge(graph, given) for given in node.args):
            continue
        # The end of a slice can be a huge number too.
        if node.target is not aten.slice.Tensor and None not in (ends := list(_softmaxes(node))):
            node.args = tuple(_shrunk(graph, given) for given in node.args)
            softmaxes |= dict.fromkeys(ends)
            count += 1
    for softmax in filter(None, softmaxes):
        graph.replace(softmax, lambda scores, axis, _: scores.clamp(min=_FLOOR).softmax(axis))
    return count


shrink_masks = GraphRewrite(
    "shrink_masks",
    "a mask's constant, such as finfo.min, is infinite in fp16, and 0 times infinity is NaN",
    _shrink,
    phase=Phase.FORMS,
)
