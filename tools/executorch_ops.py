"""Rewrites ``formats/pte_ops.txt`` from the installed torch and executorch."""

import ctypes
from contextlib import suppress
from pathlib import Path

import executorch.exir.passes.executorch_prim_ops_registry
import executorch.extension.llm.custom_ops.custom_ops
import executorch.kernels.quantized
import torch
from executorch.backends.vulkan.op_registry import vulkan_supported_ops
from executorch.exir.operator.convert import to_out_variant
from executorch.extension.pybindings import _C

from pytest_edgeconform.formats import pte_ops

NAMESPACES = ("aten", "dim_order_ops", "et_vk", "llama", "quantized_decomposed", "torchao")


def overloads():
    for schema in torch._C._jit_get_all_schemas():
        namespace, _, name = schema.name.partition("::")
        qualified = ".".join(filter(None, (schema.name, schema.overload_name)))
        if namespace in NAMESPACES and torch._C._dispatch_has_kernel(qualified):
            packet = getattr(getattr(torch.ops, namespace), name)
            yield getattr(packet, schema.overload_name or "default")


def main():
    libraries = Path(executorch.__path__[0], "lib")
    ctypes.CDLL(str(libraries / "libexecutorch_kernels_quantized.so"))
    stock = set(_C._get_operator_names())
    kernels = {}
    for op in sorted(overloads(), key=lambda op: (op._schema.is_mutable, str(op))):
        with suppress(RuntimeError, AssertionError, AttributeError):
            variant, _ = to_out_variant(op)
            if variant is not op:
                kernels.setdefault(variant.name(), str(op))
    for kernel in stock:
        kernels.setdefault(kernel, pte_ops.by_convention(kernel))
    lines = {f"{op} {kernel}{' +' * (kernel in stock)}" for kernel, op in kernels.items()}
    delegated = {op.__name__ for op in vulkan_supported_ops if not isinstance(op, str)}
    delegated |= {str(op) for op in overloads() if op.namespace == "et_vk"}
    lines |= delegated - set(kernels.values())
    pte_ops.TABLE.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="ascii")


if __name__ == "__main__":
    main()
