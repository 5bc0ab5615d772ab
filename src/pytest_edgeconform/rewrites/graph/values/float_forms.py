"""What each op on integers or booleans is when its operands are floats that hold them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.rewrites.graph.nodes import is_fixed
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.graph.tensors import larger
from pytest_edgeconform.rewrites.graph.values import whole

type Forms = dict[Any, Callable[..., Any]]

#: These change only the shape.
RESHAPES = frozenset({aten.reshape, aten.squeeze, aten.unsqueeze, aten.expand, aten.clone})
#: These move elements without reading them.
MOVES = RESHAPES | {
    *(aten.permute, aten.slice, aten.select, aten.cat, aten.split_with_sizes, aten.flip),
    *(aten.repeat, aten.constant_pad_nd, aten.unfold, aten.as_strided, aten.diagonal),
}
#: These are the same op on floats.
ARITHMETIC = frozenset(
    {
        *(aten.add, aten.sub, aten.mul, aten.neg, aten.abs, aten.relu, aten.minimum, aten.clamp),
        *(aten.mm, aten.prod),
        *(aten.sum, aten.cumsum, aten.cumprod, aten.amax, aten.amin, aten.bmm, aten.matmul),
    }
)

COMPARISONS: Forms = {
    aten.eq: lambda a, b: whole.zero(a - b),
    aten.ne: lambda a, b: whole.negation(whole.zero(a - b)),
    aten.gt: lambda a, b: whole.positive(a - b),
    aten.lt: lambda a, b: whole.positive(-(a - b)),
    aten.le: lambda a, b: whole.at_most_zero(a - b),
    aten.ge: lambda a, b: whole.at_most_zero(-(a - b)),
}


def _both(a: Tensor, b: Any) -> Any:
    # transformers starts each mask from a constant that hides nothing.
    for ones, other in ((a, b), (b, a)):
        if is_constant(ones) and isinstance(other, Tensor) and bool(ones.all()):
            return other.expand(torch.broadcast_shapes(ones.shape, other.shape))
    return a * b


def _either(a: Tensor, b: Tensor) -> Tensor:
    return a + b - a * b


def _one_of(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).abs()


def _any(x: Tensor, dim: int | list[int] | None = None, keepdim: bool = False) -> Tensor:
    if dim is None:
        return x.reshape(1, -1).amax(-1).reshape([1] * x.dim() * keepdim)
    return x.amax(dim, keepdim)


#: Their operands are 0 or 1.
LOGIC: Forms = {aten.any: _any}
LOGIC |= dict.fromkeys((aten.logical_and, aten.bitwise_and, aten.mul, aten.minimum), _both)
LOGIC |= dict.fromkeys((aten.logical_or, aten.bitwise_or, aten.add, aten.maximum), _either)
LOGIC |= dict.fromkeys((aten.logical_xor, aten.bitwise_xor), _one_of)
LOGIC |= dict.fromkeys((aten.logical_not, aten.bitwise_not), whole.negation)


def _divide(a: Tensor, b: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return a / b  # type: ignore[no-any-return]
    return (whole.floor_quotient if rounding_mode == "floor" else whole.truncated_quotient)(a, b)


def _power(a: Any, exponent: Any) -> Any:
    if not isinstance(exponent, float) or exponent not in range(1, 9):
        return NotImplemented
    return a if exponent == 1 else a * _power(a, exponent - 1)


def _argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if not x.dim() or not is_fixed(x.numel() if dim is None else x.shape[dim]):
        return NotImplemented
    if dim is None:
        return whole.first_largest(x.reshape(1, -1)).reshape([1] * x.dim() * keepdim)
    if dim % x.dim() == x.dim() - 1:
        place = whole.first_largest(x)
    else:
        place = whole.first_largest(x.transpose(dim, -1)).transpose(dim, -1)
    return place if keepdim else place.squeeze(dim)


def _max(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _any(x)
    place = _argmax(x, dim, keepdim)
    return place if place is NotImplemented else [x.amax(dim, keepdim), place]


def _min(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if isinstance(found := _max(-x, *args, **kwargs), list):
        return [-found[0], found[1]]
    return found if found is NotImplemented else -found


INTEGER: Forms = {
    aten.max: _max,
    aten.min: _min,
    aten.div: _divide,
    aten.floor_divide: whole.floor_quotient,
    aten.remainder: lambda a, b: a - whole.floor_quotient(a, b) * b,
    aten.fmod: lambda a, b: a - whole.truncated_quotient(a, b) * b,
    aten.pow: _power,
    aten.sign: whole.sign,
    aten.maximum: larger,
    aten.bitwise_not: lambda x: -x - 1.0,
    aten.argmax: _argmax,
    aten.argmin: lambda x, *args, **kwargs: _argmax(-x, *args, **kwargs),
}


def _is_nan(x: Tensor) -> Tensor:
    return whole.negation((x.abs() >= 0.0).float())


#: Tests of any floats, as comparisons with a number.
TESTS: Forms = {
    aten.isnan: _is_nan,
    aten.isinf: lambda x: (x.abs() > torch.finfo(x.dtype).max).float(),
}


def compare_floats(op: Any, a: Tensor, b: Tensor) -> Tensor:
    """A comparison of any two tensors of floats, with no broadcast and no ``ne``."""
    shape = torch.broadcast_shapes(a.shape, b.shape)
    if is_constant(b) and b.numel() == 1:
        return op(a.reshape(shape), float(b)).float()  # type: ignore[no-any-return]
    a, b = (x if x.shape == shape else x.expand(shape) for x in (a, b))
    return whole.negation((a == b).float()) if op is aten.ne else op(a, b).float()
