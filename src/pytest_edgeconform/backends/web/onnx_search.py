"""Finds the first node that ONNX Runtime Web gets wrong, by the native backend's search."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.backends.base import Culprit, Settings
from pytest_edgeconform.backends.onnx.taps import first_wrong
from pytest_edgeconform.backends.web.onnx_runner import OnnxWebRunner
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.worker import WorkerError

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


def bisect(
    model: Model, settings: Settings, inputs: Sequence[Array], method: str
) -> Culprit | None:
    return first_wrong(model, inputs, _Pieces(OnnxWebRunner(model, settings, Policy())))


class _Pieces:
    """A tab, called as that search calls a native session."""

    def __init__(self, runner: OnnxWebRunner) -> None:
        self._runner = runner

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self, f"_{method}")(*arguments)
        except Refused as refusal:
            raise WorkerError("Refused", str(refusal)) from None

    def close(self) -> None:
        self._runner.close()

    def _load(self, piece: bytes, optimize: bool) -> None:
        self._runner.load({"optimize": optimize}, {"model": piece})

    def _run(self, feeds: Mapping[str, Array]) -> list[Array]:
        return self._runner.evaluate({"inputs": list(feeds)}, list(feeds.values()))
