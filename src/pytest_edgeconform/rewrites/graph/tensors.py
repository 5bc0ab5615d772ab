"""Small torch functions that the rewrites of several folders compute with."""

import torch
from torch import Tensor


def reshaped(x: Tensor, *shape: int) -> Tensor:
    """``reshape``, with no op where nothing changes."""
    return x if x.shape == shape else x.reshape(shape)


def as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A cast, where ``x`` holds only values of that type. The WebGPU runtime has none to bool."""
    return x > 0.5 if dtype == torch.bool else x.to(dtype)


def larger(a: Tensor, b: Tensor) -> Tensor:
    """The elementwise maximum, from the minimum that the WebGPU runtime has."""
    return -torch.minimum(-a, -b)


def anew(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A copy that no converter sees through."""
    value = x if x.is_floating_point() else x.float()
    return as_type(value.relu() - value.neg().relu(), dtype)
