"""Calls the functions of a recipe that deal with its model."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pytest_edgeconform import signatures
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.recipes import tensors
from pytest_edgeconform.recipes.recipe import Program
from pytest_edgeconform.recipes.variant import Variant

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


def takes(function: Callable[..., Any], name: str) -> bool:
    """Whether ``function`` names the keyword ``name`` after its first argument."""
    return name in list(signatures.signature(function).parameters)[1:]


class Functions:
    """``sources`` holds the verified ``snapshot`` and ``code`` folders."""

    def __init__(self, variant: Variant, sources: Mapping[str, Path | None]) -> None:
        self.variant, self._sources = variant, sources

    def call[T](self, function: Callable[..., T], *args: Any, **extra: Any) -> T:
        return self.variant.call(function, *args, **self._sources, **extra)

    def load(self) -> torch.nn.Module:
        snapshot = self._sources["snapshot"]
        load = (self.variant.standin or self.variant.recipe).load
        with seeded():
            model = self.call(load, snapshot) if snapshot else self.call(load)
        if not isinstance(model, torch.nn.Module):
            raise UsageError(f"load returned {type(model).__name__}, expected an nn.Module")
        return model.eval()

    def flat(self, program: Program, model: torch.nn.Module) -> tensors.Flat:
        """The part of ``model`` that ``program`` exports."""
        with torch.no_grad():
            module = self.call(program.module, model) if program.module else model
        if not isinstance(module, torch.nn.Module):
            raise UsageError(
                f"the module of {program.name} is a {type(module).__name__}, expected an nn.Module"
            )
        return tensors.Flat(module, program)

    def feed(
        self,
        program: Program,
        sample: Any,
        model: torch.nn.Module | None,
        tables: Mapping[str, Array],
    ) -> Any:
        assert program.feed
        with torch.no_grad():
            return self.call(program.feed, sample, model=model, tables=tables)

    def outputs(
        self, program: Program, model: torch.nn.Module, inputs: Mapping[str, Array], sample: Any
    ) -> dict[str, Array]:
        """What ``model`` gives through the program's ``reference``, or else its ``module``."""
        given = tensors.to_tensors(program, inputs)
        with torch.no_grad():
            if program.reference:
                given = tensors.as_upstream_takes(program.calling, given)
                result = self.call(program.reference, model, inputs=given, sample=sample)
            else:
                result = self.flat(program, model)(*given.values())
        return tensors.to_outputs(program, result)


@contextmanager
def seeded() -> Iterator[None]:
    """Make a model that has no stored weights the same in every process and run."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            random.seed(0)
            np.random.seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
