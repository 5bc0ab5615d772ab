"""Lowers with ExecuTorch's QNN partitioner, or simulates its quantization on the CPU."""

import operator
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
from executorch.backends.qualcomm.serialization import qc_schema
from executorch.backends.qualcomm.utils import utils as qnn
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.backend.utils import get_delegates
from torch.utils._pytree import tree_leaves
from torchao.quantization.pt2e import MinMaxObserver, MovingAverageMinMaxObserver

from pytest_edgeconform import versions
from pytest_edgeconform.backends.base import Job, Settings
from pytest_edgeconform.backends.executorch import lowering, quantize
from pytest_edgeconform.backends.executorch.origins import origin_of
from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.backends.qnn import reasons, sdk, simulation
from pytest_edgeconform.errors import Unavailable, UsageError, unknown
from pytest_edgeconform.formats import pte
from pytest_edgeconform.formats.graph import HiddenOp, Origin

TOOLCHAIN = lowering.TOOLCHAIN

_OBSERVERS = {"average": MovingAverageMinMaxObserver, "minmax": MinMaxObserver}


def quantizer(settings: Settings) -> Any:
    """8-bit activations and weights, per channel in convolutions, as in ExecuTorch's export."""
    sdk.forbid_download()
    backend = getattr(
        qc_schema.QnnExecuTorchBackendType, f"k{settings['accelerator'].title()}Backend"
    )
    made = QnnQuantizer(backend=backend, soc_model=_chip(settings))
    made.set_default_quant_config(
        QuantDtype.use_8a8w, is_conv_per_channel=True, act_observer=_OBSERVERS[settings["ranges"]]
    )
    return made


def fingerprint(settings: Settings) -> str:
    _check(settings)
    return "" if settings["simulate"] else sdk.find().fingerprint(settings["accelerator"])


def preload(settings: Settings) -> None:
    """Only checks. Qualcomm's libraries start threads, so they are loaded after the fork."""
    RUNTIME.require_pair()
    _check(settings)
    if not settings["simulate"]:
        sdk.find().libraries(settings["accelerator"])


def lower(job: Job) -> dict[str, Origin]:
    settings = job.settings
    if settings["simulate"]:
        # The quantizer would consult an SDK, which is no part of a simulation's cache key.
        os.environ[sdk.ROOT_VARIABLE] = ""
        return simulation.lower(job, quantizer(settings))
    with (
        sdk.find().loaded(settings["accelerator"]),
        lowering.converting(settings),
        reasons.noting(),
    ):
        if settings["quantize"] == "none":
            module = job.program.module(check_guards=False)
        else:
            module = quantize.simulated(job.program, quantizer(settings), job.calibration)
        edge = _partitioned(job, module)
        payloads = _payloads(edge.exported_program().graph_module)
        config = ExecutorchBackendConfig(segment_alignment=qnn.get_qnn_context_binary_alignment())
        origins = lowering.write(job, edge, config)
    nodes = [node for node in pte.read(job.path).methods["forward"].nodes if node.delegate]
    # Delegates inside branches cannot be paired with theirs, so then all of them stay opaque.
    if len(nodes) == len(payloads):
        for node, hidden in zip(nodes, payloads, strict=True):
            origins[node.id] = replace(origins.get(node.id, Origin()), hidden=hidden)
    return origins


def compile_specs(settings: Settings) -> Any:
    sdk.forbid_download()
    accelerator = settings["accelerator"]
    if accelerator == "htp":
        options = qnn.generate_htp_compiler_spec(use_fp16=settings["quantize"] == "none")
    elif accelerator == "lpai":
        options = qnn.generate_lpai_compiler_spec()
    else:
        options = qnn.generate_gpu_compiler_spec()
    return qnn.generate_qnn_executorch_compiler_spec(
        _chip(settings), options, online_prepare=accelerator == "gpu"
    )


def _check(settings: Settings) -> None:
    accelerator, floats = settings["accelerator"], settings["quantize"] == "none"
    if accelerator == "gpu" and not floats:
        raise UsageError("accelerator=gpu computes in floats; set quantize=none with it")
    if floats and (accelerator == "lpai" or settings["simulate"]):
        needs = "simulate=true" if settings["simulate"] else "accelerator=lpai"
        raise UsageError(f"{needs} needs quantize=int8")
    capable = qnn.get_soc_to_lpai_hw_ver_map()
    if _chip(settings).name not in capable and accelerator == "lpai":
        raise UsageError(f"{settings['soc']} has no LPAI; set soc to one of {', '.join(capable)}")


def _chip(settings: Settings) -> Any:
    chips = {chip.name: chip for chip in qc_schema.QcomChipset if chip}
    if settings["soc"] not in chips:
        raise unknown("soc", settings["soc"], chips)
    return chips[settings["soc"]]


def _partitioned(job: Job, module: torch.nn.Module) -> Any:
    try:
        return qnn.to_edge_transform_and_lower_to_qnn(
            module,
            job.program.example_inputs[0],
            compile_specs(job.settings),
            dynamic_shapes=quantize.dynamic_shapes(job),
        )
    except RuntimeError as error:
        # The SDK's fault, which must not read as a verdict on the model.
        if "Failed to initialize QNN backend" not in str(error):
            raise
        accelerator = job.settings["accelerator"]
        message = f"{sdk.find().title} cannot start {accelerator} on this host"
        if versions.order(RUNTIME.own() or "") >= (1, 6):
            message += (
                f"; the libraries of the qnn extra need ExecuTorch 1.5, so for {RUNTIME.own()} "
                f"set {sdk.ROOT_VARIABLE} to the SDK that it was built for"
            )
        raise Unavailable(message) from error


def _payloads(module: torch.fx.GraphModule) -> list[tuple[HiddenOp, ...]]:
    """The ops in each delegate, in call order. The file does not keep them."""
    lowered = (getattr(module, str(node.target)) for node in get_delegates(module.graph))
    return [tuple(_ops(one.original_module.graph)) for one in lowered]


def _ops(graph: torch.fx.Graph) -> Iterator[HiddenOp]:
    for node in graph.nodes:
        if node.op == "call_function" and node.target is not operator.getitem:
            values = tree_leaves([one.meta.get("val") for one in (node, *node.all_input_nodes)])
            rank = max((v.dim() for v in values if isinstance(v, torch.Tensor)), default=0)
            yield HiddenOp(node.target.__name__, rank, origin_of(node))
