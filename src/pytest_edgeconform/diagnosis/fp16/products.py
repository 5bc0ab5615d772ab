"""Matrix products and convolutions whose running sums are kept in fp16.

LiteRT's GPU kernels add the terms of a dot product one by one, and round after each. A sum of
``n`` terms is then about ``sqrt(n) / 2`` times as far off as one rounding, and a term that is
under 1/4096 of the sum so far is lost altogether.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

#: How many running sums are advanced together. They stay in the CPU's cache for all their terms.
_TILE = 1 << 17


def product(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right`` for ``[B, M, K]`` and ``[B, K, N]``, rounded after each term."""
    (batch, rows, _), columns = left.shape, right.shape[-1]
    if rows > columns:
        # torch is fastest along a long last axis.
        return product(right.mT, left.mT).mT
    total = torch.zeros(batch, rows, columns, dtype=torch.half)
    lefts = left.half().permute(2, 0, 1).unsqueeze(-1)
    rights = right.half().transpose(0, 1).contiguous().unsqueeze(-2)
    height = max(1, _TILE // max(1, columns))
    depth = max(1, height // max(1, rows))
    for first in range(0, batch, depth):
        some = slice(first, first + depth)
        for top in range(0, rows, height):
            band = slice(top, top + height)
            tile = total[some, band]
            for ours, theirs in zip(lefts[:, some, band], rights[:, some], strict=True):
                tile.addcmul_(ours, theirs)
    return total.float()


def convolution(
    input: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """A convolution of any rank with no bias, as ``[batch, channels, positions]``."""
    kernel, rank = weight.shape[2:], weight.dim() - 2
    stride, padding, dilation = (
        [*each] * (rank // len(each)) for each in (stride, padding, dilation)
    )
    windows = functional.pad(
        input.half(), [side for size in padding[::-1] for side in (size, size)]
    )
    for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True)):
        windows = windows.unfold(2 + axis, (size - 1) * gap + 1, step)[..., ::gap]
    batch, taps = len(input), math.prod(kernel)
    windows = windows.reshape(batch, groups, weight.shape[1], -1, taps)
    # The kernels go through the channels of one tap before they start on the next tap.
    columns = windows.permute(1, 4, 2, 0, 3).flatten(1, 2).flatten(2)
    rows = weight.reshape(groups, -1, weight.shape[1], taps).mT.flatten(2)
    return product(rows, columns).reshape(len(weight), batch, -1).transpose(0, 1)
