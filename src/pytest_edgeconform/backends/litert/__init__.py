"""LiteRT: its GPU accelerator and its CPU kernels."""

from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.params import Param
from pytest_edgeconform.runtimes.wheels import Wheel

RUNTIME = Wheel("LiteRT", "litert", "ai-edge-litert")

_ON_GPU = f"{__name__}.runners:GpuRunner"
_WEIGHTS = Param("weights", "float32", "how the weights are stored", ("float32", "float16"))
_PROFILE = Param(
    "profile",
    "accelerator",
    "the accelerator's own rules, or those and the limits of older phones",
    ("accelerator", "conservative"),
)

GPU = Backend(
    name="litert-gpu",
    format="tflite",
    lower_extra="litert",
    run_extra="litert",
    lowerer=f"{__name__}.lowering",
    runner=_ON_GPU,
    profile="pytest_edgeconform.profiles.litert:profile",
    bisects={_ON_GPU: f"{__name__}.taps:bisect"},
    policy=Policy(cpu_kernels=False),
    precisions=("fp16", "fp32"),
    lower_settings=(_WEIGHTS,),
    run_settings=(_PROFILE,),
    runtime=RUNTIME,
    vulkan=True,
)

CPU = Backend(
    name="litert-cpu",
    format="tflite",
    lower_extra="litert",
    run_extra="litert",
    lowerer=f"{__name__}.lowering",
    runner=f"{__name__}.runners:CpuRunner",
    profile="pytest_edgeconform.profiles.litert:cpu_profile",
    runtime=RUNTIME,
    lower_settings=(_WEIGHTS,),
)
