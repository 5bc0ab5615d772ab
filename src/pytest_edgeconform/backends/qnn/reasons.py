"""Keeps, on each node that QNN's partitioner leaves to the CPU, the reason why."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any
from unittest.mock import patch

from executorch.backends.qualcomm.partition import qnn_partitioner
from torch import fx

from pytest_edgeconform.backends.executorch.origins import note_reason

_STDERR = 2
_COMPLAINT = re.compile(
    r"^\[ERROR\] \[Qnn ExecuTorch\]: +(?:QnnDsp )?(?:<E> )?(?:\[\d+\] )?(.+)$", re.MULTILINE
)


@contextmanager
def noting() -> Iterator[None]:
    support = qnn_partitioner.QnnOperatorSupport
    is_supported = support.is_node_supported

    def explained(self: Any, submodules: Any, node: fx.Node) -> bool:
        with patch.object(qnn_partitioner, "logger") as logger, _native_errors() as native:
            supported = bool(is_supported(self, submodules, node))
            native.seek(0)
            complaints = _COMPLAINT.findall(native.read().decode(errors="replace"))
        if not supported:
            logged = logger.info.call_args
            verdict = logged.args[0].partition(" | ")[2] if logged else ""
            note_reason(None, node, _reason(verdict, complaints))
        return supported

    with patch.object(support, "is_node_supported", explained):
        yield


def _reason(verdict: str, complaints: list[str]) -> str:
    if verdict.startswith(("Skipped, this op can be supported", "No node visitor")):
        return "ExecuTorch does not translate this op to QNN yet"
    if verdict == "False":
        said = f" ({complaints[0].strip()})" if complaints else ""
        return f"QNN refuses it with these types, shapes or arguments{said}"
    return verdict or "QNN's partitioner never takes this op"


@contextmanager
def _native_errors() -> Iterator[IO[bytes]]:
    """Qualcomm's validator answers yes or no, and gives its reasons on stderr alone."""
    saved = os.dup(_STDERR)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), _STDERR)
        try:
            yield file
        finally:
            os.dup2(saved, _STDERR)
            os.close(saved)
