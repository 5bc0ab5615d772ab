"""The lowering that all ExecuTorch backends share. It writes the bytes of stock lowering."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from executorch.exir import to_edge_transform_and_lower
from torch.export import ExportedProgram

from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.backends.executorch import TOOLCHAIN as TOOLCHAIN
from pytest_edgeconform.backends.executorch.origins import origins, tracking
from pytest_edgeconform.backends.executorch.shortcuts import shortcuts
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats import pte
from pytest_edgeconform.formats.graph import Origin


def lower(
    job: Job, partitioners: Sequence[Any], *, program: ExportedProgram | None = None
) -> dict[str, Origin]:
    """Lower ``program``, by default the job's, to the job's file."""
    with converting():
        edge = to_edge_transform_and_lower(program or job.program, partitioner=list(partitioners))
        return write(job, edge)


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
def converting() -> Iterator[None]:
    """Surrounds a lowering: keeps origins, saves time, and turns its errors into a refusal."""
    try:
        with tracking(), shortcuts():
            yield
    except (EdgeError, OSError, MemoryError):
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = "\n".join(str(cause).strip().splitlines()[:12])
        message = f"ExecuTorch cannot lower it: {type(cause).__name__}: {reason}"
        raise Refused([Finding(Kind.REFUSED, "executorch.lowering", message)]) from error
