"""Arithmetic on floats that hold whole numbers, in ops that every GPU runtime has.

A truth value is 0.0 or 1.0. No function here makes a tensor of booleans.
"""

from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.rewrites.integers import WHOLE_FLOATS


def too_large(constant: Tensor) -> bool:
    """Whether float32 may not hold one of these integers."""
    return bool((constant.double().abs() >= WHOLE_FLOATS).any())


def negation(x: Tensor) -> Tensor:
    """1 where ``x`` is 0, and 0 where it is 1."""
    return -x + 1.0


def at_most_zero(x: Tensor) -> Tensor:
    """1 where ``x`` is 0 or less. It subtracts no large numbers, so fp16 gets it right too."""
    return negation(x.relu()).relu()


def positive(x: Tensor) -> Tensor:
    """1 where ``x`` is 1 or more."""
    return negation(x).relu().neg().add(1.0).relu()


def zero(x: Tensor) -> Tensor:
    """1 where ``x`` is 0."""
    return negation(x.abs()).relu()


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1."""
    return positive(x) - positive(-x)


def floor_quotient(a: Tensor, divisor: Tensor | float) -> Tensor:
    """``a // divisor``. A GPU's division may be a little off, so the remainder corrects it."""
    b = torch.as_tensor(divisor, dtype=a.dtype)
    guess = (a / b).int().to(a.dtype)
    rest = (a - guess * b) * sign(b)
    return guess + at_most_zero(b.abs() - rest) - positive(-rest)


def truncated_quotient(a: Tensor, b: Any) -> Tensor:
    """``a / b``, rounded towards zero."""
    b = torch.as_tensor(b, dtype=a.dtype)
    return floor_quotient(a.abs(), b.abs()) * sign(a) * sign(b)


def counting(length: int, rank: int, dim: int = -1) -> Tensor:
    """0, 1, 2 and so on along ``dim`` of a constant of that rank."""
    shape = [1] * rank
    shape[dim] = length
    return torch.arange(length, dtype=torch.float32).reshape(shape)


def one_hot(index: Tensor, length: int, dim: int = -1) -> Tensor:
    """``index`` has the size 1 at ``dim``. The result has ``length`` there, with 1 at the index."""
    return zero(index - counting(length, index.dim(), dim))


def first_largest(rows: Tensor) -> Tensor:
    """The place of the first maximum in each row of any floats, with the last dimension kept."""
    length = rows.shape[-1]
    # An infinite maximum less itself is NaN, which is not above 0.
    best = negation((rows.amax(-1, keepdim=True) - rows > 0.0).to(rows.dtype))
    from_the_end = (best * (length - counting(length, rows.dim()))).amax(-1, keepdim=True)
    return -from_the_end + float(length)
