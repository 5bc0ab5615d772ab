"""ExecuTorch: the WebGPU and XNNPACK delegates, and the portable CPU kernels."""

from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.params import Param, positive

#: The distributions whose versions decide the bytes of a lowered file.
TOOLCHAIN = ("torch", "executorch", "torchao")
#: What may explain a mismatch of any ``.pte`` file, whichever delegate it has.
CAUSES = "pytest_edgeconform.profiles.executorch:lost_initial_values"
SHORTCUTS = Param(
    "shortcuts",
    True,
    "skip repeated work in lowering, on versions where that is tested",
    local=True,
)

WEBGPU = Backend(
    name="webgpu",
    format="pte",
    lower_extra="executorch",
    run_extra="executorch",
    causes=CAUSES,
    runtime=RUNTIME,
    lowerer=f"{__name__}.lower_webgpu",
    runner=f"{__name__}.webgpu_runner:open_runner",
    profile="pytest_edgeconform.profiles.webgpu:profile",
    policy=Policy(delegate="VulkanBackend", max_delegates=1, cpu_kernels=False),
    lower_settings=(SHORTCUTS,),
    run_settings=(
        Param("runner", "", "an executor_runner built with the WebGPU backend", local=True),
        Param(
            "max_buffer_mib",
            128,
            "the largest storage buffer that the target adapters bind",
            parse=positive,
        ),
    ),
)

XNNPACK = Backend(
    name="xnnpack",
    format="pte",
    lower_extra="executorch",
    run_extra="executorch",
    causes=CAUSES,
    runtime=RUNTIME,
    lowerer=f"{__name__}.lower_xnnpack",
    runner=f"{__name__}.bindings:open_runner",
    profile="pytest_edgeconform.profiles.executorch:xnnpack",
    policy=Policy(delegate="XnnpackBackend"),
    lower_settings=(
        Param("quantize", "none", "post-training quantization", ("none", "int8")),
        SHORTCUTS,
    ),
)

PORTABLE = Backend(
    name="portable",
    format="pte",
    lower_extra="executorch",
    run_extra="executorch",
    causes=CAUSES,
    runtime=RUNTIME,
    lowerer=f"{__name__}.lower_portable",
    runner=f"{__name__}.bindings:open_runner",
    profile="pytest_edgeconform.profiles.executorch:portable",
    lower_settings=(SHORTCUTS,),
)
