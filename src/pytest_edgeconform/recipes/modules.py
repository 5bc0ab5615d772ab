"""A build in PyTorch: the rewritten copies of upstream, and their exported programs."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from pytest_edgeconform.recipes import tensors
from pytest_edgeconform.recipes.lowering import export
from pytest_edgeconform.recipes.once import once
from pytest_edgeconform.recipes.rewriting import rewritten
from pytest_edgeconform.recipes.steps import blocking
from pytest_edgeconform.recipes.upstream import Upstream
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.rewrites.base import Rewrite
from pytest_edgeconform.rewrites.wide import in_float64, widen

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


class Modules:
    """Each step is done once for each program, when it is first needed."""

    def __init__(self, variant: Variant, upstream: Upstream) -> None:
        self.variant, self.upstream = variant, upstream
        self._alone: tuple[Rewrite, torch.nn.Module] | None = None

    @once
    def rewritten(self, name: str) -> tuple[torch.nn.Module, tensors.Flat]:
        """A copy of upstream with all of a program's rewrites, and the part that it exports."""
        return self.rewrite_anew(name)

    def with_only(self, rewrite: Rewrite) -> torch.nn.Module:
        """A copy of upstream with one rewrite. Only the latest is kept."""
        if self._alone is None or self._alone[0] is not rewrite:
            self._alone = rewrite, rewritten(self.upstream.model(), [rewrite])
        return self._alone[1]

    def rewrite_anew(self, name: str) -> tuple[torch.nn.Module, tensors.Flat]:
        program = self.variant.program(name)
        model = rewritten(self.upstream.model(), self.variant.rewrites_of(program))
        return model, self.upstream.functions().flat(program, model)

    def run(self, name: str, module: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return tensors.run(self.variant.program(name), module, inputs)

    @once
    def eager(self, name: str, sample: str) -> dict[str, Array]:
        """What the module that is exported gives in PyTorch."""
        return self.run(name, self.rewritten(name)[1], self.upstream.inputs(name, sample))

    @once
    def eager_in_float64(self, name: str, sample: str) -> dict[str, Array]:
        """The same from a copy that is rewritten and run in float64."""
        program, inputs = self.variant.program(name), self.upstream.inputs(name, sample)
        model = rewritten(self.upstream.model(), self.variant.rewrites_of(program), wide=True)
        with in_float64():
            module = self.upstream.functions().flat(program, model)
            return self.run(name, module, tensors.widened(inputs))

    @once
    def exported(self, name: str) -> torch.export.ExportedProgram:
        # A rewrite may store a constant on its first call, which must not be the traced one.
        sample = self.upstream.example(name)
        self.eager(name, sample)
        module, inputs = self.rewritten(name)[1], self.upstream.inputs(name, sample)
        with blocking(self.variant, "export", name):
            return export(self.variant.program(name), module, inputs)

    @once
    def exported_module(self, name: str) -> torch.nn.Module:
        return self.exported(name).module()

    def exported_in_float64(self, name: str, sample: str) -> dict[str, Array]:
        """What the exported graph gives in float64."""
        inputs = tensors.widened(self.upstream.inputs(name, sample))
        module = widen(copy.deepcopy(self.exported(name).module(check_guards=False)))
        with in_float64():
            return self.run(name, module, inputs)

    def paths(self, name: str) -> dict[str, str]:
        return module_paths(*self.rewritten(name))


def module_paths(model: torch.nn.Module, exported: torch.nn.Module) -> dict[str, str]:
    """For each module path in an exported wrapper, the path of that module in the whole model."""
    own = {module: path for path, module in model.named_modules()}
    return {
        path: own.get(module, path.removeprefix("inner").lstrip("."))
        for path, module in exported.named_modules(remove_duplicate=False)
    }
