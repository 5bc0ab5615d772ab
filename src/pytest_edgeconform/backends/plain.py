"""Runs a file of any format on its plain CPU kernels: with no delegate and no optimizer.

That is what the file means, whatever an accelerator makes of it. Only a ``.pte`` needs torch.
"""

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, cast

from pytest_edgeconform.backends.base import Runner, Step
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.errors import Unavailable, install_hint
from pytest_edgeconform.formats import vulkan
from pytest_edgeconform.formats.graph import Model

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: By format, the backend folder that has its taps, and the extra that installs what they need.
_HOMES = {
    "onnx": ("onnx", "onnxruntime"),
    "tflite": ("litert", "litert"),
    "pte": ("executorch", "executorch"),
}


class _Taps(Protocol):
    """What the ``taps`` module in a backend's folder offers for its format."""

    #: Ways to load a file on the CPU, from the plainest to that of the format's CPU backend.
    OPENERS: Sequence[Callable[[Model], Runner]]

    def steps(self, model: Model, inputs: Sequence[Array], method: str) -> Iterator[Step]: ...


def evaluable(model: Model) -> bool:
    """Whether the file can be held to a plain run. Most delegates have only their own runtime."""
    return all(delegate.id == vulkan.DELEGATE for delegate in model.delegates())


def open_plain(model: Model) -> Runner:
    """Load an ``evaluable`` file on plain CPU kernels. The caller closes the runner.

    A file that those kernels refuse is given to its format's CPU backend, whose optimizer or
    delegate may take it. Loading and running raise ``Refused`` where both fail, and
    ``Unavailable`` where the runtime is not installed.
    """
    return _Plainest(model, _taps(model).OPENERS)


def open_cpu(model: Model) -> Runner:
    """Load a file as its format's CPU backend does, with that one's optimizer or delegate.

    A ``.pte`` goes to the reference executor, which takes float XNNPACK payloads too.
    """
    return _taps(model).OPENERS[-1](model)


def optimizes(model: Model) -> bool:
    """Whether ``open_cpu`` uses other kernels than ``open_plain``."""
    return len(_taps(model).OPENERS) > 1


def steps(model: Model, inputs: Sequence[Array], method: str) -> Iterator[Step]:
    """Each node of one run, in the order of execution, with the values around it.

    The nodes of a branch, a loop or a function come before the node that runs them. That one keeps
    its ``subgraphs`` only if some of what they did could not be shown.
    """
    return _taps(model).steps(model, inputs, method)


def _taps(model: Model) -> _Taps:
    folder, extra = _HOMES[model.format]
    try:
        return cast("_Taps", importlib.import_module(f"{__package__}.{folder}.taps"))
    except ImportError as error:
        raise Unavailable(
            f"running {model.path.name} on the CPU needs a package that cannot be imported "
            f"({error}); install it with: {install_hint(extra)}"
        ) from error


class _Plainest:
    """Runs a file in the first of several ways that works."""

    def __init__(self, model: Model, openers: Sequence[Callable[[Model], Runner]]) -> None:
        self._model, self._openers = model, list(openers)
        self._runner = runner = self._open_next()
        self.level, self.adapter, self.findings = runner.level, runner.adapter, runner.findings

    def run(self, inputs: Sequence[Array], method: str) -> list[Array]:
        try:
            return self._runner.run(inputs, method)
        except Refused:
            if not self._openers:
                raise
        # The inputs may be at fault, so the plainer way is given up only if the next one works.
        other = _Plainest(self._model, self._openers)
        try:
            outputs = other.run(inputs, method)
        except BaseException:
            other.close()
            raise
        self._runner.close()
        self._runner, self._openers, self.adapter = other, [], other.adapter
        return outputs

    def close(self) -> None:
        self._runner.close()

    def _open_next(self) -> Runner:
        while True:
            try:
                return self._openers.pop(0)(self._model)
            except Refused:
                if not self._openers:
                    raise
