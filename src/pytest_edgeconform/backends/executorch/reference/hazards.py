"""Data on which the WebGPU runtime computes something else than the op means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pytest_edgeconform.checks.findings import Finding, Kind

#: What the shaders start a running maximum from, in attention and elsewhere.
_ATTENTION_FLOOR, _FLOOR = -1e30, -3.4e38


@dataclass(frozen=True)
class Hazard:
    finding: Finding
    #: From an op's arguments and its first result to a mask of the entries that go wrong.
    entries: Callable[[Sequence[Any], Tensor], Tensor]
    #: What the runtime puts there.
    value: float = torch.nan

    def apply(self, args: Sequence[Any], result: Tensor) -> Tensor | None:
        """The runtime's result, or ``None`` where it is the right one."""
        wrong = self.entries(args, result)
        return torch.where(wrong, self.value, result) if wrong.any() else None


def _wrong(rule: str, message: str, remedy: str) -> Finding:
    return Finding(Kind.WRONG, f"webgpu.{rule}", message, remedy)


def _sunk(values: Tensor, dim: int, floor: float) -> Tensor:
    """The lines whose largest entry is finite and below ``floor``."""
    top = values.amax(dim, keepdim=True)
    return (top < floor) & top.isfinite()


def _masked_rows(args: Sequence[Any], result: Tensor) -> Tensor:
    return torch.tensor(False) if args[3] is None else _sunk(args[3], -1, _ATTENTION_FLOOR)


_SOFTMAX = Hazard(
    _wrong(
        "softmax-masked-line",
        "a softmax gets a line that is all below -3.4e38; this runtime then gives NaN",
        "mask with a moderate value such as -1e4, not with finfo.min",
    ),
    lambda args, result: _sunk(args[0], args[1], _FLOOR),
)

HAZARDS = {
    "aten._log_softmax.default": _SOFTMAX,
    "aten._softmax.default": _SOFTMAX,
    "aten.index.Tensor": Hazard(
        _wrong(
            "negative-index",
            "aten.index gets a negative index; this runtime does not count it from the end",
            "add the length to negative indices first",
        ),
        lambda args, result: (
            (args[1][0] < 0).expand_as(result) if args[0].ndim == 1 else torch.tensor(False)
        ),
    ),
    "aten.max_pool2d_with_indices.default": Hazard(
        _wrong(
            "max-pool-infinity",
            "a max pool gets a window that is all -inf; this runtime then gives -3.4e38",
            "mask with a finite value",
        ),
        lambda args, result: result.isneginf(),
        _FLOOR,
    ),
    "aten.pow.Tensor_Tensor": Hazard(
        _wrong(
            "pow-negative-base",
            "aten.pow raises a negative base to a tensor's power; this runtime then gives NaN",
            "use a Python number as the exponent, or take abs() and restore the sign",
        ),
        lambda args, result: (args[0] < 0) & ~result.isnan(),
    ),
    "et_vk.sdpa.default": Hazard(
        _wrong(
            "sdpa-masked-row",
            "attention gets a row that is all masked below -1e30; this runtime then gives zeros",
            "mask with a moderate value such as -1e4",
        ),
        _masked_rows,
        0.0,
    ),
}

NARROWED = _wrong(
    "int64-range",
    "an int64 input has values outside int32; this runtime keeps their low 32 bits",
    "keep integer inputs within int32",
)
