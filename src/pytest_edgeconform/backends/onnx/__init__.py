"""ONNX Runtime, on its CPU provider and on its WebGPU provider."""

from dataclasses import replace

from pytest_edgeconform import versions
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.params import Param
from pytest_edgeconform.runtimes.wheels import Wheel

PROVIDER = "onnxruntime-ep-webgpu"
RUNTIME = Wheel("ONNX Runtime", "onnxruntime", "onnxruntime", (PROVIDER,))

_ON_CPU, _ON_WEBGPU = f"{__name__}.runner:open_cpu", f"{__name__}.runner:open_webgpu"

CPU = Backend(
    name="onnx",
    format="onnx",
    lower_extra="onnx",
    run_extra="onnxruntime",
    lowerer=f"{__name__}.lowering",
    runner=_ON_CPU,
    head_start=f"{__name__}.runner:head_start",
    profile="pytest_edgeconform.profiles.onnx.rules:cpu",
    bisects={_ON_CPU: f"{__name__}.taps:bisect_cpu"},
    # The exporter of older opsets traces the module, which may branch on being traced.
    retraces_with=("opset",),
    runtime=RUNTIME,
    precisions=("fp32", "fp16"),
    lower_settings=(Param("opset", None, "the opset; default: the exporter's own", parse=int),),
    run_settings=(Param("timeout", 600.0, "seconds allowed for a load or a run", local=True),),
)

WEBGPU = replace(
    CPU,
    name="onnx-webgpu",
    runner=_ON_WEBGPU,
    head_start=None,
    vulkan=True,
    bisects={_ON_WEBGPU: f"{__name__}.taps:bisect_webgpu"},
    profile=f"{__name__}.provider:profile",
    policy=Policy(cpu_kernels=False),
    run_settings=(
        *CPU.run_settings,
        Param(
            "provider",
            None,
            f"the version of {PROVIDER} that you ship; default: the installed one",
            parse=versions.parse,
        ),
    ),
)
