"""What the reference's own process computes, from a model that no rewrite can reach."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from pytest_edgeconform.recipes import tensors
from pytest_edgeconform.recipes.edits import Watch
from pytest_edgeconform.recipes.functions import Functions, takes
from pytest_edgeconform.recipes.once import once
from pytest_edgeconform.recipes.patches import require_unpatched
from pytest_edgeconform.recipes.recipe import Program
from pytest_edgeconform.recipes.rewriting import rewritten
from pytest_edgeconform.rewrites.wide import in_float64

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


@dataclass(frozen=True)
class Named:
    """Stands for the sample of this name, which both processes have."""

    name: str


class Reference:
    """Loads upstream, and refuses any of the recipe's functions that edits it."""

    def __init__(self, functions: Functions) -> None:
        self._functions, self._variant = functions, functions.variant
        self._model = functions.load()

    @once
    def _watch(self) -> Watch:
        return Watch(self._model)

    def outputs(
        self,
        name: str,
        boundary: Mapping[str, Any],
        inputs: Mapping[str, Array],
        sample: Any,
        wide: bool,
    ) -> dict[str, Array]:
        """The outputs of the program ``name``; in float64 if ``wide``.

        ``boundary`` has the fields of the program that the build may have worked out.
        """
        program = replace(self._variant.program(name), **boundary)
        require_unpatched(self._model)
        if isinstance(sample, Named):
            self._prepare(name, sample.name)
        sample = self._sample(program, sample)
        if wide:
            model = rewritten(self._model, (), wide=True)
            with in_float64():
                return self._functions.outputs(program, model, tensors.widened(inputs), sample)
        if program.reference:
            # An edited copy could hide the same edit by ``module``.
            with self._watch().unedited(f"the reference of {name}", copies=bool(program.module)):
                return self._functions.outputs(program, self._model, inputs, sample)
        if program.module:
            return self._through_module(program, inputs)
        return self._functions.outputs(program, self._model, inputs, sample)

    @once
    def _prepare(self, name: str, sample: str) -> None:
        """Repeat a ``feed`` that ran in the tests' process, which may store things on a sample."""
        program = self._variant.program(name)
        if program.feed and not takes(program.feed, "model"):
            tables = self.tables() if takes(program.feed, "tables") else {}
            value = self._variant.samples(program)[sample]
            with self._watch().unedited(f"the feed of {name}"):
                self._functions.feed(program, value, None, tables)

    def _through_module(self, program: Program, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Both sides of every comparison go through ``module``, so no numbers show its edits."""
        watch, what = self._watch(), f"the module of {program.name}"
        with watch.unedited(what, copies=True, setters=False):
            flat = self._functions.flat(program, self._model)
        watch.require_true_copies(what, flat)
        with watch.unedited(f"{what}, while it runs,", copies=True, setters=False):
            return tensors.run(program, flat, inputs)

    def feed(self, name: str, sample: Any, own: Sequence[str]) -> Any:
        """The inputs ``own`` of the program ``name``, from a ``feed`` that takes the model.

        With no names in ``own``, it is whatever ``feed`` returns.
        """
        program, tables = self._variant.program(name), self.tables()
        with self._watch().unedited(f"the feed of {name}"):
            fed = self._functions.feed(program, self._sample(program, sample), self._model, tables)
        if not own:
            return fed
        values = tensors.by_name(fed, own, f"the inputs of {name}")
        return dict(zip(own, map(tensors.to_array, values), strict=True))

    @once
    def tables(self) -> dict[str, Array]:
        recipe = self._variant.recipe
        if recipe.tables is None:
            return {}
        with self._watch().unedited(f"the tables function of {recipe.name}"), torch.no_grad():
            tables = self._functions.call(recipe.tables, self._model)
        return {name: tensors.to_array(table) for name, table in tables.items()}

    def _sample(self, program: Program, sample: Any) -> Any:
        return self._variant.samples(program)[sample.name] if isinstance(sample, Named) else sample
