"""A CPU program that rounds where a quantized one would. It needs nothing of Qualcomm's."""

from typing import Any

from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.backends.executorch import lowering
from pytest_edgeconform.backends.executorch.quantize import quantize
from pytest_edgeconform.formats.graph import Origin


def lower(job: Job, quantizer: Any) -> dict[str, Origin]:
    import executorch.kernels.quantized  # noqa: F401 - registers the rounding ops' kernels
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import (
        XnnpackFloatingPointPartitioner,
    )
    from executorch.exir.passes.constant_prop_pass import constant_prop_pass

    # With its weights rounded beforehand, XNNPACK takes a layer as a float one, for speed alone.
    program = constant_prop_pass(quantize(job, quantizer), custom_skip_targets=set())
    return lowering.lower(job, [XnnpackFloatingPointPartitioner()], program=program)
