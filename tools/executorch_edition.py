"""Writes the edition of the installed ExecuTorch, and adds its op names to ``formats/pte_ops.txt``.

    python -m tools.executorch_edition CLONE

CLONE is a git clone of pytorch/executorch that has the commit which the wheel names. The wheel has
no WebGPU runtime, so the ops that it registers are read from there.

What only reading the handlers can show is kept from the file, or else taken from the edition before
it: ``absent``, and the facts ``webgpu_changes`` and ``webgpu_resized``.
"""

import argparse
import ctypes
import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import executorch.exir.passes.executorch_prim_ops_registry
import executorch.extension.llm.custom_ops.custom_ops
import executorch.kernels.quantized
import executorch.version
import torch
from executorch.backends.vulkan.op_registry import vulkan_supported_ops
from executorch.exir.operator.convert import to_out_variant
from executorch.extension.pybindings import _C

from pytest_edgeconform import versions
from pytest_edgeconform.formats import pte_ops
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.executorch import FAMILY

NAMESPACES = ("aten", "dim_order_ops", "et_vk", "llama", "quantized_decomposed", "torchao")
PACKAGE = Path(executorch.__path__[0])


def overloads():
    for schema in torch._C._jit_get_all_schemas():
        namespace, _, name = schema.name.partition("::")
        qualified = ".".join(filter(None, (schema.name, schema.overload_name)))
        if namespace in NAMESPACES and torch._C._dispatch_has_kernel(qualified):
            packet = getattr(getattr(torch.ops, namespace), name)
            yield getattr(packet, schema.overload_name or "default")


def stock_kernels():
    ctypes.CDLL(str(PACKAGE / "lib/libexecutorch_kernels_quantized.so"))
    return sorted(set(_C._get_operator_names()))


def add_names(stock):
    rows = [line.split() for line in pte_ops.TABLE.read_text(encoding="ascii").splitlines()]
    kernels = {row[1]: row[0] for row in rows if len(row) > 1}
    for op in sorted(overloads(), key=lambda op: (op._schema.is_mutable, str(op))):
        with suppress(RuntimeError, AssertionError, AttributeError):
            variant, _ = to_out_variant(op)
            if variant is not op:
                kernels.setdefault(variant.name(), str(op))
    for kernel in stock:
        kernels.setdefault(kernel, pte_ops.by_convention(kernel))
    names = {row[0] for row in rows}
    names |= {op.__name__ for op in vulkan_supported_ops if not isinstance(op, str)}
    names |= {str(op) for op in overloads() if op.namespace == "et_vk"}
    lines = {f"{op} {kernel}" for kernel, op in kernels.items()} | names - set(kernels.values())
    pte_ops.TABLE.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="ascii")


def webgpu_ops(clone, commit):
    search = [
        "grep",
        "-h",
        "-A1",
        "WEBGPU_REGISTER_OP(",
        commit,
        "backends/webgpu/runtime/ops/*.cpp",
    ]
    text = subprocess.check_output(["git", "-C", clone, *search], text=True)
    return sorted(set(re.findall(r"(?<!define )WEBGPU_REGISTER_OP\(\s*([\w.]+)", text)) - {"name"})


def xnnpack_kinds():
    schema = (PACKAGE / "backends/xnnpack/serialization/runtime_schema.fbs").read_text()
    union = re.search(r"union XNodeUnion \{(.*?)\}", schema, re.DOTALL)[1]
    return len(re.findall(r"^\s*XNN", union, re.MULTILINE))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone")
    clone = parser.parse_args().clone
    version, commit = (
        executorch.version.__version__.partition("+")[0],
        executorch.version.git_version,
    )
    before, stock = editions.nearest(FAMILY, version), stock_kernels()
    data = {"basis": "read", "source": f"pytorch/executorch at {commit[:8]}, version {version}"}
    if before.describes(version):
        data = {"basis": before.basis, "source": before.source}
    data["absent"] = sorted(before.absent)
    data["facts"] = {
        **before.facts,
        "torch": versions.series(torch.__version__),
        "xnnpack_kinds": xnnpack_kinds(),
        "webgpu_ops": webgpu_ops(clone, commit),
        "kernels": stock,
    }
    path = editions.FOLDER / FAMILY / f"{versions.series(version)}.json"
    path.write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")
    add_names(stock)


if __name__ == "__main__":
    main()
