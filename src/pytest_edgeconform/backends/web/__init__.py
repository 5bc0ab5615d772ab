"""ONNX Runtime Web and LiteRT.js, on WebGPU in headless Chromium."""

from pytest_edgeconform.backends import litert, onnx
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.params import Param
from pytest_edgeconform.runtimes.npm import Npm

ONNX_RUNTIME = Npm("ONNX Runtime Web", "onnx-web", "onnxruntime-web")
LITERT_RUNTIME = Npm("LiteRT.js", "litert-web", "@litertjs/core")


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise ValueError("write a number of seconds above 0")
    return float(text)


_BUILD = Param(
    "build",
    "jsep",
    "what the app imports: jsep is onnxruntime-web, and webgpu is onnxruntime-web/webgpu",
    ("jsep", "webgpu"),
)
_IN_BROWSER = (
    Param(
        "limits",
        "default",
        "the GPU's limits: those that every WebGPU device has, or this adapter's own",
        ("default", "adapter"),
    ),
    Param("node_modules", None, "the app's npm packages; default: the nearest", local=True),
    Param("browser", None, "the Chromium or Chrome to run; default: one on PATH", local=True),
    Param("adapter", "auto", "the kind of GPU", ("auto", "hardware", "software"), local=True),
    Param("timeout", 600.0, "seconds allowed for a load or a run", parse=_seconds, local=True),
)

_ONNX_RUNNER = f"{__name__}.onnx_runner:OnnxWebRunner"
_LITERT_RUNNER = f"{__name__}.litert_runner:LiteRtWebRunner"

ONNX = Backend(
    name="onnx-web",
    format="onnx",
    lower_extra=onnx.WEBGPU.lower_extra,
    run_extra="web",
    lowerer=onnx.WEBGPU.lowerer,
    runner=_ONNX_RUNNER,
    profile="pytest_edgeconform.profiles.onnx.providers:web",
    bisects={_ONNX_RUNNER: f"{__name__}.onnx_search:bisect"},
    policy=Policy(cpu_kernels=False),
    precisions=("fp32", "fp16"),
    lower_settings=onnx.WEBGPU.lower_settings,
    run_settings=(_BUILD, *_IN_BROWSER),
    retraces_with=onnx.WEBGPU.retraces_with,
    runtime=ONNX_RUNTIME,
    runtime_optional=False,
)

LITERT = Backend(
    name="litert-web",
    format="tflite",
    lower_extra=litert.GPU.lower_extra,
    run_extra="web",
    lowerer=litert.GPU.lowerer,
    runner=_LITERT_RUNNER,
    profile="pytest_edgeconform.profiles.litert:web_profile",
    bisects={_LITERT_RUNNER: f"{__name__}.litert_search:bisect"},
    policy=Policy(cpu_kernels=False),
    # Given no precision, LiteRT.js compiles the shaders of fp32. The native default is fp16.
    precisions=("fp32", "fp16"),
    lower_settings=litert.GPU.lower_settings,
    run_settings=_IN_BROWSER,
    runtime=LITERT_RUNTIME,
    runtime_optional=False,
)
