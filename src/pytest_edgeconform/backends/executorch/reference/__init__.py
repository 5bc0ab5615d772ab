"""The reference executor: evaluates a ``.pte``, Vulkan payloads included, with torch ops."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch

from pytest_edgeconform.backends.executorch.arrays import to_array, to_values
from pytest_edgeconform.backends.executorch.reference.calls import evaluating
from pytest_edgeconform.backends.executorch.reference.method import Method
from pytest_edgeconform.checks.findings import Finding, Level, Refused
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.executorch import FAMILY, data_findings

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array, Model, Node


class ReferenceRunner:
    """Raises ``Refused``, with unverified findings, for a file with ops that it does not know.

    A run meets the faults of the WebGPU runtime at ``version``.
    """

    level = Level.REFERENCE
    adapter = f"reference executor, torch {torch.__version__.partition('+')[0]}"
    findings: Sequence[Finding] = ()

    def __init__(self, model: Model, version: str = "1.5") -> None:
        if missing := list(data_findings(model)):
            raise Refused(missing)
        self._edition = edition = editions.nearest(FAMILY, version)
        self._methods = {name: Method(graph, edition) for name, graph in model.methods.items()}

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        loaded = self._methods[method]
        with evaluating(lambda: loaded.current):
            outputs = loaded.run(to_values(loaded.graph.inputs, inputs))
            # An output may be a view of an input or of a weight.
            return [to_array(output).copy() for output in outputs]

    def trace(
        self, inputs: Sequence[Array], method: str
    ) -> Iterator[tuple[Node, list[Array | None], list[Array | None]]]:
        """Run step by step, giving each op with the values of its ``inputs`` and ``outputs``.

        The values are what the graph means, with none of the runtime's faults.
        """
        loaded = self._methods[method]
        with evaluating(lambda: loaded.current):
            for node, read in loaded.trace(to_values(loaded.graph.inputs, inputs)):
                sources = [to_array(read(tensor)) if tensor else None for tensor in node.inputs]
                yield node, sources, [to_array(read(tensor)) for tensor in node.outputs]

    def close(self) -> None:
        self._methods = {}
