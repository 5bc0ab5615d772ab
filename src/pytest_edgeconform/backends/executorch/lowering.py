"""The lowering that all ExecuTorch backends share. It writes the bytes of stock lowering."""

import logging
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from executorch.exir import to_edge_transform_and_lower
from executorch.exir.pass_base import ExportPass
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram

from pytest_edgeconform.backends.base import Job, Settings
from pytest_edgeconform.backends.executorch import TOOLCHAIN as TOOLCHAIN
from pytest_edgeconform.backends.executorch.origins import origins, tracking
from pytest_edgeconform.backends.origins import origin_of as place_of
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats import pte
from pytest_edgeconform.formats.graph import Origin
from pytest_edgeconform.runtimes.wheels import version_in

#: Starts advice about options of the converter that a recipe does not have.
_ADVICE = "There are a few things to try"

#: The releases of ExecuTorch and torch on which the tests of the bytes have passed, SAM 2.1's too.
TESTED_WITH_SHORTCUTS = {("1.5.1", "2.14.1"), ("1.6.0", "2.15.0"), ("1.7.0", "2.16.0")}


def takes_shortcuts(settings: Settings) -> bool:
    """They patch internals, so any other release is lowered the stock way."""
    found = (version_in(sys.path, name) or "" for name in ("executorch", "torch"))
    releases = tuple(re.sub(r"\+(cpu|cu\d+)$", "", version) for version in found)
    return bool(settings["shortcuts"]) and releases in TESTED_WITH_SHORTCUTS


def lower(
    job: Job,
    partitioners: Sequence[Any],
    *,
    program: ExportedProgram | None = None,
    reasons: Mapping[str, str] | None = None,
) -> dict[str, Origin]:
    """Lower ``program``, by default the job's, to the job's file."""
    with converting(job.settings, job.program):
        edge = to_edge_transform_and_lower(program or job.program, partitioner=list(partitioners))
        return write(job, edge, reasons=reasons)


def write(
    job: Job, edge: Any, backend_config: Any = None, reasons: Mapping[str, str] | None = None
) -> dict[str, Origin]:
    """Emit an ``EdgeProgramManager``. ``reasons`` says, by op, why one was left on the CPU."""
    emitted = edge.to_executorch(backend_config)
    with job.path.open("wb") as file:
        emitted.write_to_file(file)
    emitted.write_tensor_data_to_file(str(job.path.parent))
    method = pte.read(job.path).methods["forward"]
    return origins(method, emitted.exported_program().graph_module, reasons or {})


@contextmanager
def converting(settings: Settings, program: ExportedProgram | None = None) -> Iterator[None]:
    """Surrounds a lowering: keeps origins, saves time, and turns its errors into a refusal."""
    try:
        with tracking(), _no_chatter(), _one_fake_mode(), _shortcuts(settings):
            yield
    except EdgeError, OSError, MemoryError:
        raise
    except Exception as error:
        raise Refused([_refusal(error, program)]) from error


def _shortcuts(settings: Settings) -> AbstractContextManager[None]:
    if not takes_shortcuts(settings):
        return nullcontext()
    # Importing them reaches into internals too.
    from pytest_edgeconform.backends.executorch.shortcuts import shortcuts

    return shortcuts()


def _one_fake_mode() -> AbstractContextManager[object]:
    """Keeps ExecuTorch from failing with "fake mode ... doesn't match", as it does on Swin.

    A pass is given the real value of each scalar constant. If a partition has no other inputs, the
    pass finds no fake mode among them and starts a second one.
    """
    stock = ExportPass.inputs

    def inputs(self: ExportPass, module: fx.GraphModule) -> list[Any]:
        given: list[Any] = stock(self, module)
        fakes = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        all_real = not any(isinstance(one, FakeTensor) for one in given)
        return fakes if all_real and all(isinstance(one, FakeTensor) for one in fakes) else given

    return patch.object(ExportPass, "inputs", inputs)


@contextmanager
def _no_chatter() -> Iterator[None]:
    """The Vulkan passes log every layout change, which would bury a warning."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.INFO))
    try:
        yield
    finally:
        logging.disable(level)


def _refusal(error: BaseException, program: ExportedProgram | None) -> Finding:
    """The converter's own words, at the calls of the first op that they name."""
    while error.__cause__:
        error = error.__cause__
    reason = "\n".join(str(error).partition(_ADVICE)[0].strip().splitlines()[:12])
    message = f"ExecuTorch cannot lower it: {type(error).__name__}: {reason}"
    finding = Finding(Kind.REFUSED, "executorch.lowering", message)
    for name in re.findall(r"(?=\b(\w+\.\w+))", reason.replace("::", ".")):
        nodes = program.graph.nodes if program else ()
        if calls := [node for node in nodes if str(node.target).startswith(f"{name}.")]:
            where = tuple(filter(None, (str(place_of(call)) for call in calls)))
            remedy = "write it with other ops, or make it a constant if no input decides it"
            return replace(finding, op=str(calls[0].target), where=where, remedy=remedy)
    return finding
