"""Looks for a module's result among a file's values, in the forms that converters leave it in.

Converters rename, transpose, fuse and fold, so neither a name nor a shape tells where it is.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from pytest_edgeconform.backends.base import Step
from pytest_edgeconform.conformance.sums import PRODUCTS, kind
from pytest_edgeconform.diagnosis.calls import Call, as_array
from pytest_edgeconform.diagnosis.sketch import Sketch, unordered

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: A converter fuses an activation with these limits into these modules, and keeps only its result.
_FUSED_LIMITS = ((0, math.inf), (0, 6), (-1, 1))
_LAYERS = (nn.Linear, nn.modules.conv._ConvNd)
_FUSABLE = (*_LAYERS, nn.modules.batchnorm._BatchNorm)
_MAX_HEAD_SIZE = 1024


class _Pool:
    """Sketches by their arrays' sizes."""

    def __init__(self, noise: float) -> None:
        self._noise = noise
        self._by_size: dict[int, list[Sketch]] = {}

    def add(self, array: Array | None) -> None:
        if array is not None and array.dtype.kind == "f" and array.size:
            self._by_size.setdefault(array.size, []).append(unordered(array))

    def like(self, sketch: Sketch) -> Sequence[Sketch]:
        return self._by_size.get(sketch.size, ())

    def gap(self, sketch: Sketch) -> float:
        """The distance to the nearest; infinite if none is of that size."""
        gaps = {other: other.distance(sketch) for other in self.like(sketch)}
        best = min(gaps.values(), default=math.inf)
        # The right values may still be in the wrong places, as with two channels swapped.
        alike = (other for other, gap in gaps.items() if gap <= max(2 * best, self._noise))
        moved = (gap for other in alike if (gap := other.misplacement(sketch)) is not None)
        return max(best, min(moved, default=0))


class Values:
    """The values of one run of a file or a graph. ``noise`` is the gap that rounding leaves."""

    def __init__(self, noise: float) -> None:
        self._noise = noise
        #: Every value; the operands of layers with weights; those of products of two activations.
        self._all, self._into_layers, self._into_attention = (_Pool(noise) for _ in range(3))
        self._gaps: dict[Sketch, float] = {}
        #: The results that were found only without their module's weights, with that call.
        self.folded: dict[Sketch, Call] = {}

    def add(self, array: Array | None) -> None:
        self._all.add(array)

    def add_steps(self, steps: Iterable[Step]) -> None:
        """A file's results, and its constants: a converter works out what needs no input."""
        for node, given, made in steps:
            operands = [pair for pair in zip(node.inputs, given, strict=True) if pair[0]]
            for array in (*made, *(a for tensor, a in operands if tensor and tensor.constant)):
                self.add(array)
            if (op := kind(node)) in (*PRODUCTS, "conv", "conv2d", "sdpa", "attention"):
                active = [a for tensor, a in operands if tensor and not tensor.constant]
                for array in active:
                    self._into_layers.add(array)
                    if len(active) > 1 and "conv" not in op:
                        self._into_attention.add(array)

    def gap(self, sketch: Sketch) -> float:
        """How far the file is from having this value; infinite if it has none of that size."""
        if sketch not in self._gaps:
            self._gaps[sketch] = self._all.gap(sketch)
        return self._gaps[sketch]

    def returned(self, call: Call, result: Array) -> None:
        """Look for a call's first result, in the other forms that its kind of module may take."""
        sketch, module = call.outputs[0], call.module
        if any(other.distance(sketch) <= self._noise for other in self._all.like(sketch)):
            return
        gaps = [self.gap(sketch)]
        if isinstance(module, _FUSABLE):
            low, high = result.min(), result.max()
            cutting = (limits for limits in _FUSED_LIMITS if low < limits[0] or high > limits[1])
            gaps += [self._all.gap(unordered(result.clip(*limits))) for limits in cutting]
        if isinstance(module, _LAYERS):
            gaps += map(self._into_attention.gap, self._as_queries(sketch, result))
        bare = [self._into_layers.gap(unordered(form)) for form in _unweighted(module, result)]
        if min(bare, default=math.inf) < min(gaps):
            self.folded[sketch] = call
        self._gaps[sketch] = min(gaps + bare)

    def _as_queries(self, sketch: Sketch, result: Array) -> Iterator[Sketch]:
        """Attention's scale, or the root of it, may be folded into the layer before it."""
        sizes = set()
        for other in self._into_attention.like(sketch):
            factor = float(np.linalg.norm(sketch.values) / (np.linalg.norm(other.values) or 1))
            for power in (2, 4):
                size = min(factor, _MAX_HEAD_SIZE) ** power
                if 1.5 < size <= _MAX_HEAD_SIZE and result.shape[-1] % round(size) == 0:
                    sizes.add(round(size) ** (1 / power))
        return (unordered(result / np.float32(size)) for size in sizes)


def _unweighted(module: nn.Module, result: Array) -> Iterator[Array]:
    """A norm's result as it is where its weights were folded into the layers that follow."""
    own = dict(module.named_parameters(recurse=False))
    weight = own.get("weight", torch.zeros(()))
    if "norm" not in type(module).__name__.lower() or weight.shape != result.shape[-1:]:
        return
    scale, bias = as_array(weight), as_array(own["bias"]) if "bias" in own else 0
    # Some models store the scale less one.
    for factor in (scale, 1 + scale):
        if factor.all():
            yield result / factor
            yield (result - bias) / factor
