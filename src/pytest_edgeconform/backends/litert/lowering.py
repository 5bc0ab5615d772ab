"""Lowers an exported program with litert-torch."""

import os
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from pytest_edgeconform.backends.base import Job, Settings
from pytest_edgeconform.backends.origins import origin_of
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.errors import Unavailable, install_hint
from pytest_edgeconform.formats import tflite
from pytest_edgeconform.formats.graph import Origin

TOOLCHAIN = (
    "torch",
    "litert-torch",
    "litert-converter",
    "jax",
    "ai-edge-quantizer",
    "litert-quantizer",
)

#: litert-torch brings its quantizer, under the first name from 0.12.
_QUANTIZERS = ("litert_quantizer", "ai_edge_quantizer")
_SIGNATURE = "serving_default"
#: An MLIR location reads ``"hierarchy;"("fx node"("file":line:column))``; fused ops list several.
_FX_NAME = re.compile(r';"\("(\w+)"')
#: These become tensors, or nothing, in the file.
_NOT_OPERATORS = re.compile(r"const|no_value|return")
#: Kept for good, because freeing a pool would wait for threads that a fork does not have.
_INHERITED_POOLS: list[object] = []


def _renew_thread_pool() -> None:
    """In a fork of a process that has converted a model, JAX would wait for that one's threads."""
    mlir: Any = sys.modules.get("jax._src.interpreters.mlir")
    if (pool := getattr(mlir, "global_thread_pool", None)) is not None:
        _INHERITED_POOLS.append(pool)
        mlir.global_thread_pool = type(pool)()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_thread_pool)


def preload(settings: Settings) -> None:
    """litert-torch alters torch's tables and starts JAX, so only the forked child imports it."""
    if not (find_spec("litert_torch") and any(map(find_spec, _QUANTIZERS))):
        raise Unavailable(f"lowering for LiteRT needs its converter: {install_hint('litert')}")


def lower(job: Job) -> Mapping[str, Origin]:
    origins = {node.name: origin_of(node) for node in job.program.graph.nodes}
    try:
        exporter = _convert(job)
        places = _places(exporter.module, origins)
        exporter.to_file(job.path)
    except ImportError:
        raise
    except Exception as error:
        raise Refused([_refusal(error, job)]) from error
    # By tensor, because casting the weights adds nodes.
    nodes = tflite.read(job.path).methods[_SIGNATURE].nodes
    by_tensor = {n.outputs[0].details["name"]: p for n, p in zip(nodes, places, strict=True)}
    if job.settings["weights"] == "float16":
        _halve_weights(job.path)
        nodes = tflite.read(job.path).methods[_SIGNATURE].nodes
    found = {node.id: by_tensor.get(node.outputs[0].details["name"]) for node in nodes}
    return {id: origin for id, origin in found.items() if origin}


def _convert(job: Job) -> Any:
    """``litert_torch.convert`` less its own export: the program that was checked is converted."""
    from litert_torch import fx_infra
    from litert_torch._convert import core, litert_converter, signature

    boundary = {
        *job.program.graph_signature.user_inputs,
        *job.program.graph_signature.user_outputs,
    }
    # Left to itself the converter narrows 64-bit inputs and outputs, which breaks the contract.
    wide = any(
        node.meta["val"].dtype in (torch.int64, torch.float64)
        for node in job.program.graph.nodes
        if node.name in boundary
    )
    program = fx_infra.graph_utils.reset_from_node_meta(job.program)
    table = fx_infra.decomp.pre_convert_decomp()
    program = fx_infra.safe_run_decompositions(program, table, can_skip=False)
    program = core._run_convert_passes(program)
    # The signature's names come from keyword arguments and from the keys of a returned dict.
    outputs = _pytree.tree_structure(dict.fromkeys(job.output_names, 0))
    program.module_call_graph[0].signature.out_spec = outputs
    named = signature.Signature(_SIGNATURE, job.module, (), dict.fromkeys(job.input_names, 0))
    return litert_converter.exported_programs_to_flatbuffer([program], [named], enable_x64=wide)


def _places(module: Any, origins: Mapping[str, Origin]) -> list[Origin | None]:
    """The origin of each operator of the entry point, in the order in which they are written."""
    functions = module.operation.regions[0].blocks[0]
    entry = next(op for op in functions if "tf.entry_function" in op.attributes)
    return [
        next((origins.get(name) for name in _FX_NAME.findall(str(op.location))), None)
        for op in entry.regions[0].blocks[0]
        if not _NOT_OPERATORS.search(op.operation.name)
    ]


def _halve_weights(path: Path) -> None:
    package = next(filter(find_spec, _QUANTIZERS))
    qtyping, quantizer = (import_module(f"{package}.{name}") for name in ("qtyping", "quantizer"))
    caster = quantizer.Quantizer(bytearray(path.read_bytes()))
    caster.add_weight_only_config(
        ".*", qtyping.TFLOperationName.ALL_SUPPORTED, 16, algorithm_key="float_casting"
    )
    path.write_bytes(caster.quantize(enable_progress_report=False).quantized_model)


def _refusal(error: Exception, job: Job) -> Finding:
    text = str(error).strip()
    target = re.search(r"call_function\[target=(?:torch\.ops\.)?([\w.]+)", text)
    op = target[1] if target else ""
    cause = "\n".join(text.partition("\n\n")[0].splitlines()[:3]) or type(error).__name__
    remedy = "write it in ops that litert-torch converts"
    if job.dynamic_ranges:
        remedy = (
            f"fix the size of {', '.join(job.dynamic_ranges)} and export a file for each size; "
            "few of litert-torch's ops take a dynamic dimension"
        )
    message = f"litert-torch cannot convert {op or 'the program'}: {cause}"
    # The error quotes the stack trace of the node that failed.
    traced = (n for n in job.program.graph.nodes if n.stack_trace and n.stack_trace.strip() in text)
    node = max(traced, key=lambda node: len(node.stack_trace), default=None)
    where = (str(origin_of(node)),) if node else ()
    return Finding(Kind.REFUSED, "litert.convert", message, remedy, op=op, where=where)
