"""Rewrites of padding, in every mode."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from pytest_edgeconform.rewrites.graph.base import GraphRewrite
from pytest_edgeconform.rewrites.graph.changes import by_fixed_op
from pytest_edgeconform.rewrites.graph.layers import axes
from pytest_edgeconform.rewrites.graph.needs import calling, either, on_litert_gpu, on_webgpu
from pytest_edgeconform.rewrites.graph.normal import aten

_REFLECTIONS = aten.reflection_pad1d, aten.reflection_pad2d, aten.reflection_pad3d
_REPLICATIONS = aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d


def _ends(amounts: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each axis that is padded, with the amounts before and after."""
    for index, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if before or after:
            yield -1 - index, before, after


def axis_by_axis(x: Tensor, amounts: Sequence[int], value: float = 0) -> Tensor:
    """A constant pad, as a pad or a crop of each axis in turn."""
    for dim, before, after in _ends(amounts):
        x = axes.padded(x, dim, before, after, value)
    return x


def _crops(x: Tensor, amounts: Sequence[int], value: float = 0) -> bool:
    return min(amounts, default=0) < 0


def _misread(x: Tensor, amounts: Sequence[int], value: float = 0) -> bool:
    """Whether LiteRT's GPU accelerator declines this pad, or pads another axis."""
    if not any(amount > 0 for amount in amounts):
        return False
    first = any(amounts[2 * x.dim() - 2 :])
    return x.dim() < 3 or first or (x.dim() == 3 and len(x) > 1) or not x.is_floating_point()


def _constant(x: Tensor, amounts: Sequence[int], value: float = 0) -> Any:
    awkward = _crops(x, amounts) or _misread(x, amounts)
    return axis_by_axis(x, amounts, value) if awkward else NotImplemented


def _from_edges(source: Callable[[int, int], int], x: Tensor, amounts: Sequence[int]) -> Tensor:
    for dim, before, after in _ends(amounts):
        last = x.shape[dim] - 1
        x = axes.taken(x, dim, [source(i, last) for i in range(-before, last + 1 + after)])
    return x


def _reflected(x: Tensor, amounts: Sequence[int]) -> Tensor:
    """A long reflection is one flip, where ``taken`` would make a slice for each entry."""
    for dim, before, after in _ends(amounts):
        shape, length = axes.with_size(x.shape, dim, -1), x.shape[dim]
        if min(before, after) < 0 or max(before, after) <= 4:
            ends = [0] * (-2 * dim - 2) + [before, after]
            x = _from_edges(lambda i, last: last - abs(last - abs(i)), x, ends)
            continue
        flat, axis = axes.low(x, dim)
        first = [axes.flipped(axes.part(flat, axis, 1, before), axis)] if before else []
        last = (
            [axes.flipped(axes.part(flat, axis, length - 1 - after, after), axis)] if after else []
        )
        x = axes.joined([*first, flat, *last], axis).reshape(shape)
    return x


_OTHER_MODES: dict[Any, Any] = {
    **dict.fromkeys(_REFLECTIONS, _reflected),
    **dict.fromkeys(_REPLICATIONS, partial(_from_edges, lambda i, last: min(max(i, 0), last))),
}

write_out_pads = GraphRewrite(
    "write_out_pads",
    "GPU runtimes pad only with a constant, at some ranks, and do not crop by padding",
    by_fixed_op({aten.constant_pad_nd: _constant, **_OTHER_MODES}),
    needs=[
        on_webgpu(
            "the delegate pads only with a constant, and does not crop by padding",
            either(
                calling(*_REFLECTIONS, *_REPLICATIONS),
                calling(aten.constant_pad_nd, such_that=_crops),
            ),
            ["coverage.cpu-kernel", "webgpu.negative-pad"],
        ),
        on_litert_gpu(
            "the GPU has no pad of this mode, or at this rank",
            either(
                calling(aten.reflection_pad1d, aten.reflection_pad3d, *_REPLICATIONS),
                calling(aten.constant_pad_nd, such_that=_misread),
            ),
            ["litert.option", "litert.pad-rank", "litert.pad-type", "litert.unsupported-op"],
        ),
    ],
)
