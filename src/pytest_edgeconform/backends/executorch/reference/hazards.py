"""Data on which the WebGPU runtime computes something else than the op means."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pytest_edgeconform.backends.executorch.reference.quantized import quantize
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.profiles.webgpu import cure_of

#: What the shaders start a running maximum from, in attention and elsewhere.
_ATTENTION_FLOOR, _FLOOR = -1e30, -3.4e38
#: How many partial sums the group norm's shader keeps.
_LANES = 64
_ALLOWED = DEFAULT_ERROR["fp32"] or 0.0

#: From an op's arguments and its first result to the runtime's result. ``None`` is the same.
type Shader = Callable[[Sequence[Any], Tensor], Tensor | None]


class Hazard(NamedTuple):
    finding: Finding
    shader: Shader

    def apply(self, args: Sequence[Any], result: Tensor) -> Tensor | None:
        """The runtime's result, or ``None`` where it is the right one."""
        found = self.shader(args, result)
        return found if found is not None and differs(found, result) else None


def differs(found: Any, meant: Any) -> bool:
    """Whether the difference is more than float32 arithmetic is allowed by default."""
    found, meant = torch.as_tensor(found), torch.as_tensor(meant)
    if not meant.is_floating_point() or not meant.numel():
        return not torch.equal(found, meant)
    peak = float(meant.nan_to_num(0, 0, 0).abs().max())
    return not torch.allclose(found, meant, 0, _ALLOWED * peak, equal_nan=True)


def _wrong(rule: str, message: str, remedy: str, rewrite: str = "") -> Finding:
    return Finding(Kind.WRONG, f"webgpu.{rule}", message, remedy, rewrite)


def _hazard(rule: str, message: str, remedy: str, rewrite: str = "") -> Callable[[Shader], Hazard]:
    return lambda shader: Hazard(_wrong(rule, message, remedy, rewrite), shader)


def _spoiled(result: Tensor, entries: Tensor, value: float = torch.nan) -> Tensor | None:
    return torch.where(entries, value, result) if entries.any() else None


def _sunk(values: Tensor, dim: int, floor: float) -> Tensor:
    """The lines whose largest entry is finite and below ``floor``."""
    top = values.amax(dim, keepdim=True)
    return (top < floor) & top.isfinite()


@_hazard(
    "softmax-masked-line",
    "a softmax gets a line that is all below -3.4e38; this runtime then gives NaN",
    "mask with a moderate value such as -1e4, not with finfo.min",
    "shift_softmax",
)
def _softmax(args: Sequence[Any], result: Tensor) -> Tensor | None:
    return _spoiled(result, _sunk(args[0], args[1], _FLOOR))


@_hazard(
    "sdpa-masked-row",
    "attention gets a row that is all masked below -1e30; this runtime then gives zeros",
    "mask with a moderate value such as -1e4",
)
def _attention(args: Sequence[Any], result: Tensor) -> Tensor | None:
    return None if args[3] is None else _spoiled(result, _sunk(args[3], -1, _ATTENTION_FLOOR), 0)


@_hazard(
    "negative-index",
    "aten.index gets a negative index; this runtime does not count it from the end",
    *cure_of("negative-index"),
)
def _index(args: Sequence[Any], result: Tensor) -> Tensor | None:
    return _spoiled(result, args[1][0] < 0) if args[0].ndim == 1 else None


@_hazard(
    "max-pool-infinity",
    "a max pool gets a window that is all -inf; this runtime then gives -3.4e38",
    "mask with a finite value",
    "keep_pooled_infinities",
)
def _max_pool(args: Sequence[Any], result: Tensor) -> Tensor | None:
    return _spoiled(result, result.isneginf(), _FLOOR)


@_hazard(
    "pow-negative-base",
    "aten.pow raises a negative base to a tensor's power; this runtime then gives NaN",
    *cure_of("pow-negative-base"),
)
def _negative_base(args: Sequence[Any], result: Tensor) -> Tensor | None:
    return _spoiled(result, args[0] < 0)


@_hazard(
    "pow-zero-base",
    "aten.pow raises 0 to the power 0; on this runtime that is not defined, and is not 1",
    "clamp the base away from zero",
    "signed_pow",
)
def _zero_base(args: Sequence[Any], result: Tensor) -> Tensor | None:
    return _spoiled(result, (args[0] == 0) & (args[1] == 0))


@_hazard(
    "floor-divide-rounding",
    "a floor division has a quotient just below a whole number; this runtime rounds it up first",
    *cure_of("floor-divide-rounding"),
)
def _floor_divide(args: Sequence[Any], result: Tensor) -> Tensor | None:
    return torch.floor(args[0] / args[1]).to(result.dtype) if args[2] == "floor" else None


@_hazard(
    "group-norm-cancellation",
    "a group norm gets a mean that is far larger than its spread; this runtime takes the variance "
    "as the mean square less the squared mean, and loses it to rounding",
    "subtract each group's mean before the norm",
    "centre_group_norm",
)
def _group_norm(args: Sequence[Any], result: Tensor) -> Tensor | None:
    x, weight, bias, *_, groups, epsilon = args
    rows = x.reshape(len(x) * groups, -1)
    mean = _mean_in_lanes(rows)
    normal = (rows - mean) * torch.rsqrt(_mean_in_lanes(rows * rows) - mean * mean + epsilon)
    found: Tensor = normal.reshape(x.shape).movedim(1, -1)
    found = found * (1 if weight is None else weight) + (0 if bias is None else bias)
    return found.movedim(-1, 1)


def _mean_in_lanes(rows: Tensor) -> Tensor:
    """Adds in the shader's order. Unlike torch's, numpy's running sum stays in float32."""
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[1] % _LANES)).numpy()
    lanes = np.add.reduce(padded.reshape(len(rows), -1, _LANES), axis=1)
    return torch.from_numpy(lanes.cumsum(1)[:, -1:] / rows.shape[1])


@_hazard(
    "quantized-saturation",
    "values saturate a quantized range that is less than int8's; this runtime clamps to -128..127",
    *cure_of("quantized-range"),
)
def _saturation(args: Sequence[Any], result: Tensor) -> Tensor | None:
    narrow = result.dtype == torch.int8 and tuple(args[3:5]) != (-128, 127)
    return quantize(*args[:3]).to(result.dtype) if narrow else None


HAZARDS = {
    "aten._log_softmax.default": (_softmax,),
    "aten._softmax.default": (_softmax,),
    "aten.div.Tensor_mode": (_floor_divide,),
    "aten.index.Tensor": (_index,),
    "aten.max_pool2d_with_indices.default": (_max_pool,),
    "aten.native_group_norm.default": (_group_norm,),
    "aten.pow.Tensor_Scalar": (_zero_base,),
    "aten.pow.Tensor_Tensor": (_negative_base, _zero_base),
    "et_vk.sdpa.default": (_attention,),
    "quantized_decomposed.quantize_per_tensor.default": (_saturation,),
}

NARROWED = _wrong(
    "int64-range",
    "an int64 input has values outside int32; this runtime keeps their low 32 bits",
    "keep integer inputs within int32",
)
