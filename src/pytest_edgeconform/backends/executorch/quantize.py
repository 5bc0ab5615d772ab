"""Post-training quantization, for any backend that has a PT2E quantizer."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from pytest_edgeconform.errors import UsageError

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import GraphModule
    from torchao.quantization.pt2e.quantizer import Quantizer

    from pytest_edgeconform.backends.base import Job
    from pytest_edgeconform.formats.graph import Array


def quantize(job: Job, quantizer: Quantizer) -> ExportedProgram:
    """The job's program, with quantize and dequantize ops at the calibrated ranges."""
    module = simulated(job.program, quantizer, job.calibration)
    return torch.export.export(
        module, job.program.example_inputs[0], dynamic_shapes=dynamic_shapes(job)
    )


def simulated(
    program: ExportedProgram, quantizer: Quantizer, calibration: Sequence[Sequence[Array]]
) -> GraphModule:
    """A module that computes in floats, and rounds wherever the quantized program would."""
    _check(calibration)
    # Quantizers edit weights in place, and module() shares them with the program.
    observed = prepare_pt2e(copy.deepcopy(program.module(check_guards=False)), quantizer)
    with torch.no_grad():
        for inputs in calibration:
            observed(*map(torch.tensor, inputs))
    module: GraphModule = convert_pt2e(observed)
    if not any(_is_quantized(node) for node in module.graph.nodes):
        raise UsageError(
            "the quantizer found nothing in this program that it can quantize; set quantize=none"
        )
    return module


def dynamic_shapes(job: Job) -> tuple[Any, ...] | None:
    """The job's dynamic axes, as ``torch.export`` takes them."""
    dims = {
        name: torch.export.Dim(name, min=least, max=most)
        for name, (least, most) in job.dynamic_ranges.items()
    }
    shapes = tuple({axis: dims[name] for axis, name in axes.items()} for axes in job.dynamic_axes)
    return shapes if any(shapes) else None


def _check(calibration: Sequence[Sequence[Array]]) -> None:
    """Observers take no samples and NaN alike, and then choose scales that mean nothing."""
    if not calibration:
        raise UsageError(
            "quantization needs calibration samples: give the recipe calibration=[...], "
            "or set quantize=none"
        )
    for index, inputs in enumerate(calibration):
        if not all(np.isfinite(array).all() for array in inputs):
            raise UsageError(f"calibration sample {index} has NaN or Inf in it")


def _is_quantized(node: torch.fx.Node) -> bool:
    return getattr(node.target, "namespace", "") == "quantized_decomposed"
