"""The lowering that all ExecuTorch backends share. It writes the bytes of stock lowering."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from executorch.exir import to_edge_transform_and_lower
from torch.export import ExportedProgram

from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.backends.executorch import TOOLCHAIN as TOOLCHAIN
from pytest_edgeconform.backends.executorch.origins import origins, tracking
from pytest_edgeconform.backends.executorch.shortcuts import shortcuts
from pytest_edgeconform.backends.origins import origin_of as place_of
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats import pte
from pytest_edgeconform.formats.graph import Origin

#: Starts advice about options of the converter that a recipe does not have.
_ADVICE = "There are a few things to try"


def lower(
    job: Job,
    partitioners: Sequence[Any],
    *,
    program: ExportedProgram | None = None,
    reasons: Mapping[str, str] | None = None,
) -> dict[str, Origin]:
    """Lower ``program``, by default the job's, to the job's file."""
    with converting(job.program):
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
def converting(program: ExportedProgram | None = None) -> Iterator[None]:
    """Surrounds a lowering: keeps origins, saves time, and turns its errors into a refusal."""
    try:
        with tracking(), shortcuts():
            yield
    except EdgeError, OSError, MemoryError:
        raise
    except Exception as error:
        raise Refused([_refusal(error, program)]) from error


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
