"""Lowers to the XNNPACK delegate, in float or with static int8 quantization."""

import importlib
from typing import Any

import executorch  # noqa: F401 - fails if it is missing; its compiler loads on a cache miss only

from pytest_edgeconform.backends.base import Job, Settings
from pytest_edgeconform.backends.executorch import TOOLCHAIN as TOOLCHAIN
from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.formats import pte_ops
from pytest_edgeconform.formats.graph import Origin


def quantizer(settings: Settings) -> Any:
    """Symmetric per-channel weights, and per-tensor activations."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer

    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    return xnnpack_quantizer.XNNPACKQuantizer().set_global(config)


def preload(settings: Settings) -> None:
    RUNTIME.require_pair()
    importlib.import_module("executorch.backends.xnnpack.partition.xnnpack_partitioner")
    importlib.import_module(f"{__package__}.lowering")


def lower(job: Job) -> dict[str, Origin]:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    from pytest_edgeconform.backends.executorch import lowering

    program = job.program
    if job.settings["quantize"] != "none":
        # Registers the kernels of the quantize and dequantize ops that stay on the CPU.
        importlib.import_module("executorch.kernels.quantized")

        from pytest_edgeconform.backends.executorch.quantize import quantize

        program = quantize(job, quantizer(job.settings))
    partitioner = XnnpackPartitioner()
    # It gives reasons only for the ops that it has a configuration for.
    configured = partitioner.target_partitioner_configs
    others = (op for op in pte_ops.names() if op.partition(".")[2] not in configured)
    reasons = dict.fromkeys(others, "the partitioner has no configuration for this op")
    return lowering.lower(job, [partitioner], program=program, reasons=reasons)
