"""Looks inside a run of a ``.pte`` file, through the reference executor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pytest_edgeconform.backends.base import Step
from pytest_edgeconform.backends.executorch.reference import ReferenceRunner

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array, Model

OPENERS = (ReferenceRunner,)


def steps(model: Model, inputs: Sequence[Array], method: str) -> Iterator[Step]:
    yield from ReferenceRunner(model).trace(inputs, method)
