"""Evaluates a file of any format on the CPU, plainly: with no delegate and no optimizer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from pytest_edgeconform.checks.metrics import peak, ratio
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.formats import vulkan
from pytest_edgeconform.formats.graph import Model, Node, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: A node, with the values of its inputs and of its outputs where they can be had.
Step: TypeAlias = "tuple[Node, Sequence[Array | None], Sequence[Array | None]]"


def evaluable(model: Model) -> bool:
    """Whether the file shows all its ops; most delegates keep theirs to their own runtime."""
    return all(delegate.id == vulkan.DELEGATE for delegate in model.delegates())


def steps(model: Model, inputs: Sequence[Array], method: str) -> Iterator[Step]:
    """Each node in the order of execution. Only a ``.pte`` needs torch."""
    if model.format == "onnx":
        from pytest_edgeconform.diagnosis import onnx

        yield from onnx.intermediates(model, inputs)
    elif model.format == "tflite":
        from pytest_edgeconform.diagnosis import litert

        yield from litert.intermediates(model, inputs, method)
    else:
        from pytest_edgeconform.backends.executorch.reference import ReferenceRunner

        yield from ReferenceRunner(model).trace(inputs, method)


def outputs(model: Model, inputs: Sequence[Array], method: str) -> list[Array]:
    if model.format == "onnx":
        from pytest_edgeconform.diagnosis import onnx

        return onnx.outputs(model, inputs)
    if model.format == "tflite":
        from pytest_edgeconform.backends.litert.runners import CpuRunner

        with closing(CpuRunner(model, {}, Policy(), keep=True)) as runner:
            return runner.run(inputs, method)

    from pytest_edgeconform.backends.executorch.reference import ReferenceRunner

    return ReferenceRunner(model).run(inputs, method)


def as_declared(value: Array, tensor: Tensor) -> Array:
    """A value that was computed in float32, in the file's own type."""
    with np.errstate(over="ignore"):
        return value.astype(np.float16) if tensor.dtype == "float16" else value


def worst(obtained: Iterable[Array], expected: Iterable[Array]) -> float:
    return max(map(error, obtained, expected), default=0)


def error(obtained: Array, expected: Array) -> float:
    """The largest difference over the expected peak; infinite for a NaN or Inf of its own."""
    if obtained.shape != expected.shape:
        return math.inf
    if expected.dtype.kind in "OSUc":
        return 0.0 if np.array_equal(obtained, expected) else math.inf
    ours, theirs = obtained.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not finite.all():
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return math.inf
        ours, theirs = ours[finite], theirs[finite]
    return ratio(peak(ours - theirs), peak(theirs))
