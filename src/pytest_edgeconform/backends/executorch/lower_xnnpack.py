"""Lowers to the XNNPACK delegate, in float or with static int8 quantization."""

from __future__ import annotations

from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from pytest_edgeconform.backends.base import Job, Settings
from pytest_edgeconform.backends.executorch import lowering
from pytest_edgeconform.formats.graph import Origin

TOOLCHAIN = lowering.TOOLCHAIN


def quantizer(settings: Settings) -> Any:
    """Symmetric per-channel weights, and per-tensor activations."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer

    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    return xnnpack_quantizer.XNNPACKQuantizer().set_global(config)


def preload(settings: Settings) -> None:
    """Importing this module is all the work that lowerings share."""


def lower(job: Job) -> dict[str, Origin]:
    program = job.program
    if job.settings["quantize"] != "none":
        # Registers the kernels of the quantize and dequantize ops that stay on the CPU.
        import executorch.kernels.quantized  # noqa: F401

        from pytest_edgeconform.backends.executorch.quantize import quantize

        program = quantize(job, quantizer(job.settings))
    return lowering.lower(job, [XnnpackPartitioner()], program=program)
