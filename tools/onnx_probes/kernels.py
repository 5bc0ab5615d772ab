"""Prints the table of ops in ``formats/onnx_ops.json``, from the installed ONNX Runtime.

    python -m pytest_edgeconform.profiles.onnx.derive

Each ``domain:op`` has the opsets at which its definition changed, each with whether the CPU
provider can then run it: by a kernel, or by expanding it as a function. After ``kernel`` come the
position of the op's main input and the types that its kernels take there. ``webgpu`` lists the ops
that the WebGPU provider has a kernel for at any opset. It needs a Vulkan driver.
"""

import json
import os
from typing import Any

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def derive() -> dict[str, Any]:
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
    import onnxruntime
    import onnxruntime_ep_webgpu as webgpu
    from onnx import defs
    from onnxruntime.capi import _pybind_state as state

    onnxruntime.register_execution_provider_library("webgpu", webgpu.get_library_path())
    kernels: dict[str, list[Any]] = {}
    for kernel in state.get_all_opkernel_def():
        kernels.setdefault(f"{kernel.domain}:{kernel.op_name}", []).append(kernel)
    functions = {
        (f"{schema.domain}:{schema.name}", schema.since_version)
        for schema in defs.get_all_schemas_with_history()
        if schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    }
    ops: dict[str, dict[int, list[Any]]] = {}
    for schema in state.get_all_operator_schema():
        op, since = f"{schema.domain}:{schema.name}", schema.since_version
        fitting = [
            k for k in kernels.get(op, ()) if k.version_range[0] <= since <= k.version_range[1]
        ]
        support: list[Any]
        if schema.deprecated:
            support = ["none"]
        elif fitting or op == ":Constant":
            support = ["kernel", *_types(schema, fitting)]
        else:
            # The runtime does not say which of its own ops are functions.
            support = ["function" if (op, since) in functions or schema.domain else "none"]
        ops.setdefault(op, {})[since] = [since, *support]
    on_gpu = state.get_registered_ep_kernel_defs(webgpu.get_ep_name())
    return {
        "version": onnxruntime.__version__,
        "opset": _newest("opset"),
        "ir_version": _newest("ir_version"),
        "ops": {op: sorted(versions.values()) for op, versions in sorted(ops.items())},
        "webgpu": sorted({kernel.op_name for kernel in on_gpu}),
    }


def _types(schema: Any, kernels: list[Any]) -> list[Any]:
    names = [parameter.typeStr for parameter in schema.inputs]
    position = names.index("T") if "T" in names else 0
    if not names or not all(names[position] in kernel.type_constraints for kernel in kernels):
        return []
    types = {name for kernel in kernels for name in kernel.type_constraints[names[position]]}
    tensors = {name[7:-1] for name in types if name.startswith("tensor(")}
    return [position, " ".join(sorted(_NUMPY_NAMES.get(name, name) for name in tensors))]


def _newest(field: str) -> int:
    """The last opset or IR version at which the runtime loads a file."""
    import onnxruntime
    from onnx import parser

    versions = {"ir_version": 8, "opset": 17}
    while True:
        versions[field] += 1
        header = '<ir_version: {ir_version}, opset_import: ["": {opset}]>'.format(**versions)
        model = parser.parse_model(header + "g (float x) => (float y) { y = Neg(x) }")
        try:
            onnxruntime.InferenceSession(model.SerializeToString())
        except Exception:
            return versions[field] - 1


if __name__ == "__main__":
    # One op to a line, so that a new version's changes can be reviewed.
    print(json.dumps(derive()).replace(']], "', ']],\n"'))
