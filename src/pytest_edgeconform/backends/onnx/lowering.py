"""Lowers a program to ``.onnx`` through ``torch.onnx``."""

import importlib
import re
from collections.abc import Mapping

import onnx
import onnxscript  # noqa: F401  The dynamo exporter needs it; its absence names the extra.
import torch

from pytest_edgeconform.backends.base import Job, Settings
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.formats import onnx as reader
from pytest_edgeconform.formats.graph import Origin
from pytest_edgeconform.formats.onnx_origin import SCOPES
from pytest_edgeconform.formats.onnx_proto import parts

TOOLCHAIN = ("torch", "onnx", "onnxscript", "onnx_ir")

#: Asked for an opset below this one, the dynamo exporter may write this one.
_FIRST_DYNAMO_OPSET = 18


def _legacy(settings: Settings) -> bool:
    return settings["opset"] is not None and settings["opset"] < _FIRST_DYNAMO_OPSET


def preload(settings: Settings) -> None:
    if not _legacy(settings):
        importlib.import_module("torch.onnx._internal.exporter._compat")


def lower(job: Job) -> Mapping[str, Origin]:
    try:
        (_trace if _legacy(job.settings) else _translate)(job)
    except OSError, MemoryError:
        raise
    except Exception as error:
        reason = _reason(error)
        # The exporter gives attention other strides than those that the program was traced with.
        strides = "Cannot view a tensor" in reason and "dot_product_attention" in str(job.program)
        cure = "explicit_attention" if strides else ""
        raise Refused([Finding(Kind.REFUSED, "onnx.export", reason, rewrite=cure)]) from error
    origins = {node.id: node.origin for node in reader.read(job.path).nodes()}
    model = onnx.load(job.path, load_external_data=False)
    _strip(model)
    _declare(model, job)
    job.path.write_bytes(model.SerializeToString(deterministic=True))
    return {place: origin for place, origin in origins.items() if origin != Origin()}


def _translate(job: Job) -> None:
    program = torch.onnx.export(
        job.program,
        input_names=job.input_names,
        output_names=job.output_names,
        opset_version=job.settings["opset"],
        verbose=False,
    )
    assert program is not None
    # Weights stay inside unless they are past protobuf's limit.
    program.save(job.path)


def _trace(job: Job) -> None:
    axes = {name: dict(axes) for name, axes in zip(job.input_names, job.dynamic_axes, strict=True)}
    with torch.no_grad():
        torch.onnx.export(
            job.module,
            job.program.example_inputs[0],
            job.path,
            input_names=job.input_names,
            output_names=job.output_names,
            opset_version=job.settings["opset"],
            dynamic_axes={name: dynamic for name, dynamic in axes.items() if dynamic},
            dynamo=False,
            verbose=True,  # Puts each node's stack in its doc_string.
        )


def _reason(error: BaseException) -> str:
    """The dynamo exporter wraps the cause in pages of advice on filing a report."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__:
        error = error.__cause__
    return f"torch.onnx cannot export it: {str(error).strip().partition(chr(10) * 2)[0]}"


def _strip(model: onnx.ModelProto) -> None:
    """Drop the stack traces and graph dumps, which hold local paths. Module paths stay."""
    for part in parts(model):
        if hasattr(part, "doc_string"):
            part.ClearField("doc_string")
        entries = getattr(part, "metadata_props", [])
        for index in reversed(range(len(entries))):
            if entries[index].key != SCOPES:
                del entries[index]


def _declare(model: onnx.ModelProto, job: Job) -> None:
    """Give inputs and outputs the program's shapes, under the recipe's names for dynamic sizes.

    The dynamo exporter calls them ``s27``, and the legacy one loses the sizes of outputs. A size
    that the exporter fixed is left as it is, for the contract to judge.
    """
    nodes = {node.name: node for node in job.program.graph.nodes}
    signature = job.program.graph_signature
    inputs, outputs = (
        [nodes[name].meta["val"].shape for name in names]
        for names in (signature.user_inputs, signature.user_outputs)
    )
    names = {
        str(shape[axis]): name
        for shape, axes in zip(inputs, job.dynamic_axes, strict=True)
        for axis, name in axes.items()
        if not isinstance(shape[axis], int)
    }

    def rename(size: object) -> str:
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(size))

    graph = model.graph
    for info in (*graph.input, *graph.value_info):
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = rename(dim.dim_param)
    for info, shape in zip(graph.output, outputs, strict=True):
        declared = info.type.tensor_type.shape
        if not info.type.tensor_type.HasField("shape"):
            declared.dim.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
        for dim, size in zip(declared.dim, shape, strict=False):
            if dim.HasField("dim_value"):
                continue
            if isinstance(size, int):
                dim.dim_value = size
            else:
                dim.dim_param = rename(size)
