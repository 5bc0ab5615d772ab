"""Other ways to write the same call, where lowering for WebGPU mishandles the usual one."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pytest_edgeconform.rewrites.base import rewrite
from pytest_edgeconform.rewrites.calls import Scope, replace_calls
from pytest_edgeconform.rewrites.record import tensors_in


def _from_the_end(
    function: Callable[..., Any], place: int, scope: Scope, *args: Any, **kwargs: Any
) -> Any:
    """``place`` is the position of ``dim`` among the arguments."""
    dim = args[place] if len(args) > place else kwargs.get("dim", 0)
    rank = max(tensor.dim() for tensor in tensors_in((args, kwargs)))
    if type(dim) is not int or not 0 <= dim < rank or "axis" in kwargs:
        return NotImplemented
    if len(args) > place:
        return function(*args[:place], dim - rank, *args[place + 1 :], **kwargs)
    return function(*args, **kwargs | {"dim": dim - rank})


_WITH_DIM: dict[str, tuple[Callable[..., Any], int]] = {
    **dict.fromkeys(("cat", "concat", "concatenate"), (torch.cat, 1)),
    "softmax": (functional.softmax, 1),
    "log_softmax": (functional.log_softmax, 1),
    "split": (torch.split, 2),
    "chunk": (torch.chunk, 2),
}

count_dims_from_the_end = replace_calls(
    "count_dims_from_the_end",
    "lowering stores 1 and 1.0 as one value, and the WebGPU runtime misreads a float dimension",
    {name: functools.partial(_from_the_end, *call) for name, call in _WITH_DIM.items()},
)


class _Convolved:
    """The output of a convolution that the WebGPU runtime cannot fuse with an activation."""


def _note_convolved(scope: Scope, result: Tensor, *args: Any, **kwargs: Any) -> None:
    scope.note(result, _Convolved())


def _relu(scope: Scope, input: Tensor, inplace: bool = False) -> Any:
    if not scope.fact(input, _Convolved):
        return NotImplemented
    return input.clamp_(min=0) if inplace else input.clamp(min=0)


unfuse_relu = replace_calls(
    "unfuse_relu",
    "the WebGPU runtime refuses a ReLU that is fused with a 1-D or transposed convolution",
    {"relu": _relu, "relu_": functools.partial(_relu, inplace=True)},
    watch=dict.fromkeys(("conv1d", "conv_transpose2d"), _note_convolved),
)


def _addmm(
    scope: Scope, input: Tensor, mat1: Tensor, mat2: Tensor, beta: float = 1, alpha: float = 1
) -> Any:
    if alpha == beta == 1:
        return NotImplemented
    product = (mat1 @ mat2) * alpha
    # With a beta of 0, torch ignores even a NaN in the input.
    return product + input * beta if beta else product


expand_addmm = replace_calls(
    "expand_addmm", "lowering for WebGPU can drop the factors of an addmm", {"addmm": _addmm}
)


@rewrite("lowering for WebGPU reads a weight from the start of the storage that it is a view of")
def copy_weight_views(model: nn.Module) -> int:
    plain = [value for module in model.modules() for value in vars(module).values()]
    tensors = (*model.parameters(), *model.buffers(), *(v for v in plain if isinstance(v, Tensor)))
    views = [tensor for tensor in tensors if tensor.storage_offset()]
    for view in views:
        view.data = view.data.clone(memory_format=torch.contiguous_format)
    return len(views)
