"""ExecuTorch's backend for Qualcomm's accelerators."""

from pytest_edgeconform.backends import executorch
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.backends.qnn.runtime import Qairt
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.formats.qnn import DELEGATE as DELEGATE
from pytest_edgeconform.params import Param

QNN = Backend(
    name="qnn",
    format="pte",
    lower_extra="qnn",
    run_extra="qnn",
    lowerer=f"{__name__}.lowering",
    runner=f"{__name__}.runners:open_runner",
    profile=f"{__name__}.profile:profile",
    policy=Policy(delegate=DELEGATE, max_delegates=1, cpu_kernels=False),
    precisions=("fp16",),
    lower_settings=(
        Param("soc", "SM8650", "the chip to compile for", parse=str.upper),
        Param("accelerator", "htp", "the part of the chip", ("htp", "lpai", "gpu")),
        Param("quantize", "int8", "8-bit weights and activations, or floats", ("int8", "none")),
        Param("ranges", "average", "how calibration joins its samples", ("average", "minmax")),
        Param("simulate", False, "only simulate the quantization, on the CPU and with no SDK"),
        executorch.SHORTCUTS,
    ),
    run_settings=(
        Param("serial", None, "the adb serial of a device to run on", local=True),
        Param("host", None, "the machine that the device is attached to", local=True),
        Param("android_build", None, "ExecuTorch's build folder for the device", local=True),
        Param("timeout", 600.0, "the seconds that loading, and each run, may take", local=True),
    ),
    runtime=Qairt(),
    reproducible=False,
    causes=executorch.CAUSES,
    lowering_packages=(executorch.__name__,),
)
