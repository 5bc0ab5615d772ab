"""Looks inside a run of a ``.pte`` file, through the reference executor."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pytest_edgeconform.backends.base import Step
from pytest_edgeconform.backends.executorch.reference import ReferenceRunner
from pytest_edgeconform.backends.executorch.xnnpack_taps import XnnpackMethod
from pytest_edgeconform.formats import xnnpack
from pytest_edgeconform.formats.xnnpack_operands import with_operands

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array, Model


class _XnnpackRunner(ReferenceRunner):
    def __init__(self, model: Model) -> None:
        super().__init__(replace(model, methods={}))
        methods = with_operands(model).methods
        self._methods = {
            name: XnnpackMethod(graph, self._edition) for name, graph in methods.items()
        }


def _open(model: Model) -> ReferenceRunner:
    delegates = {delegate.id for delegate in model.delegates()}
    return _XnnpackRunner(model) if delegates == {xnnpack.DELEGATE} else ReferenceRunner(model)


OPENERS = (_open,)


def steps(model: Model, inputs: Sequence[Array], method: str) -> Iterator[Step]:
    yield from _open(model).trace(inputs, method)
