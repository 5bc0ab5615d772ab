"""Splits long dot products into short ones, whose results are added in pairs.

A kernel that keeps a running sum in fp16 rounds it after every term, so the error grows with the
number of terms. Pieces that are added in pairs take the same multiplications and few roundings.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Phase
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.normal import aten

#: The most terms that each of the two rewrites leaves in one sum.
LONG, SHORT = 128, 16
#: GPUs keep channels in fours, so a piece that ends elsewhere wastes part of a vector.
_VECTOR = 4
#: The most partial sums that one product may hold at a time, which is 16 MB in fp16.
_STACKED = 1 << 23


def _in_pairs(length: int, most: int, piece: Callable[[int, int], Tensor]) -> Tensor:
    """The sum of ``piece(start, size)`` over ``range(length)``, with no size above ``most``."""
    most -= most % _VECTOR if most > _VECTOR else 0

    def over(starts: range) -> Tensor:
        if len(starts) == 1:
            return piece(starts[0], min(most, length - starts[0]))
        # Neighbours tend to have one sign, so distant pieces meet first and cancel while small.
        return over(starts[::2]) + over(starts[1::2])

    return over(range(0, length, most))


def stacks(terms: int, most: int, outputs: Any) -> bool:
    """Whether a product's pieces are made by one op. That saves many ops, and takes memory."""
    many = most == SHORT and terms % most == 0 and terms > 2 * most
    return many and isinstance(outputs, int) and outputs * terms // most <= _STACKED


def _stacked(left: Tensor, right: Tensor, most: int) -> Tensor:
    """``[..., M, K] @ [..., K, N]``, with the pieces along an axis of their own, and summed."""
    pieces: Tensor = left.unflatten(-1, (-1, most)).transpose(-3, -2)
    pieces = pieces @ right.unflatten(-2, (-1, most))
    return pieces.sum(-3)


def _is_long(terms: Any, most: int, operand: Tensor) -> bool:
    return isinstance(terms, int) and terms > most and operand.is_floating_point()


def _linear(most: int, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if not _is_long(terms := input.shape[-1], most, input):
        return NotImplemented

    if weight.dim() == 2 and stacks(terms, most, input.numel() // terms * len(weight)):
        total = _stacked(input.reshape(1, -1, terms), weight.T[None], most)
        total = total.reshape(*input.shape[:-1], -1)
        return total if bias is None else total + bias

    def piece(start: int, size: int) -> Tensor:
        part, weights = (side.narrow(-1, start, size) for side in (input, weight))
        return functional.linear(part, weights, None if start else bias)

    return _in_pairs(terms, most, piece)


def _matmul(most: int, left: Tensor, right: Tensor) -> Any:
    if not _is_long(terms := left.shape[-1], most, left):
        return NotImplemented
    alike = left.dim() == right.dim() > 1 and str(left.shape[:-2]) == str(right.shape[:-2])
    if alike and stacks(terms, most, left.numel() // terms * right.shape[-1]):
        lefts, rights = (side.reshape(-1, *side.shape[-2:]) for side in (left, right))
        return _stacked(lefts, rights, most).reshape(*left.shape[:-1], -1)
    axis = max(0, right.dim() - 2)
    return _in_pairs(terms, most, lambda *at: left.narrow(-1, *at) @ right.narrow(axis, *at))


def _addmm(
    most: int, bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1
) -> Any:
    if (alpha, beta) != (1, 1) or (product := _matmul(most, left, right)) is NotImplemented:
        return NotImplemented
    return product + bias


def _convolution(
    most: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    """Split by input channels, and where a vector of those is still too long, by the kernel."""
    if transposed or groups != 1 or not _is_long(weight[0].numel(), most, input):
        return NotImplemented
    channels = weight.shape[1]

    def convolve(input: Tensor, weight: Tensor, start: int, padding: Sequence[int]) -> Any:
        rest = stride, padding, dilation, False, output_padding, 1
        return aten.convolution(input, weight, None if start else bias, *rest)

    if channels > _VECTOR:

        def some_channels(start: int, size: int) -> Any:
            sides = input.narrow(1, start, size), weight.narrow(1, start, size)
            return convolve(*sides, start, padding)

        return _in_pairs(channels, max(_VECTOR, most // weight[0, 0].numel()), some_channels)
    wide = [axis for axis in range(2, weight.dim()) if weight.shape[axis] > _VECTOR]
    if not wide or weight[0].numel() <= 1.5 * most or not isinstance(input.shape[wide[0]], int):
        return NotImplemented
    axis, rank = wide[0], weight.dim() - 2
    taps, margins = weight.shape[axis], [*padding] * (rank // len(padding))
    gap, margin = dilation[(axis - 2) % len(dilation)], margins[axis - 2]
    margins[axis - 2], later = 0, [0, 0] * (weight.dim() - 1 - axis)
    padded = functional.pad(input, [*later, margin, margin]) if margin else input

    def some_taps(start: int, size: int) -> Any:
        seen = padded.narrow(axis, start * gap, padded.shape[axis] - (taps - size) * gap)
        return convolve(seen, weight.narrow(axis, start, size), start, margins)

    return _in_pairs(taps, max(1, most * taps // weight[0].numel()), some_taps)


def _splitting(name: str, most: int) -> GraphRewrite:
    functions: dict[Any, Callable[..., Any]] = {
        aten.linear.default: _linear,
        aten.addmm.default: _addmm,
        aten.convolution.default: _convolution,
        **dict.fromkeys((aten.matmul.default, aten.mm.default, aten.bmm.default), _matmul),
    }
    return GraphRewrite(
        name,
        f"in fp16 a running sum is rounded after each term, so sums are cut into {most} terms each",
        by_op({op: partial(function, most) for op, function in functions.items()}),
        phase=Phase.FORMS,
    )


split_long_sums = _splitting("split_long_sums", LONG)
split_sums_finely = _splitting("split_sums_finely", SHORT)
