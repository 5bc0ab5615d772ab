"""A build in PyTorch: the rewritten copies of upstream, and their exported programs."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from pytest_edgeconform import progress
from pytest_edgeconform.recipes import tensors
from pytest_edgeconform.recipes.lowering import export
from pytest_edgeconform.recipes.once import once, share
from pytest_edgeconform.recipes.rewriting import rewritten
from pytest_edgeconform.recipes.staged import Staged
from pytest_edgeconform.recipes.steps import blocking
from pytest_edgeconform.recipes.upstream import Upstream
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.rewrites.base import Rewrite
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.wide import in_float64, wide, widen

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


class Modules:
    """Each step is done once for each program, when it is first needed."""

    def __init__(self, variant: Variant, upstream: Upstream) -> None:
        self.variant, self.upstream = variant, upstream
        self._alone: tuple[Sequence[Rewrite], torch.nn.Module] | None = None

    def share_export(self, other: Modules) -> None:
        """Do nothing again that ``other`` does, which differs in its graph rewrites alone."""
        steps = self.rewritten, self.eager, self.eager_in_float64, self.traced, self.traced_module
        share(other, self, *steps, self.graph, self.through)

    @once
    def rewritten(self, name: str) -> tuple[torch.nn.Module, tensors.Flat]:
        """A copy of upstream with all of a program's rewrites, and the part that it exports."""
        return self.rewrite_anew(name)

    def with_only(self, rewrites: Sequence[Rewrite]) -> torch.nn.Module:
        """A copy of upstream with just these module rewrites. Only the latest is kept."""
        if self._alone is None or self._alone[0] != rewrites:
            self._alone = rewrites, rewritten(self.upstream.model(), rewrites)
        return self._alone[1]

    def rewrite_anew(self, name: str) -> tuple[torch.nn.Module, tensors.Flat]:
        program = self.variant.program(name)
        model = rewritten(self.upstream.model(), self.variant.module_rewrites(program))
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
        model = rewritten(self.upstream.model(), self.variant.module_rewrites(program), wide=True)
        with in_float64():
            module = self.upstream.functions().flat(program, model)
            return self.run(name, module, tensors.widened(inputs))

    @once
    def traced(self, name: str) -> torch.export.ExportedProgram:
        """What ``torch.export`` makes of the rewritten module, before any graph rewrite."""
        # A rewrite may store a constant on its first call, which must not be the traced one.
        sample = self.upstream.example(name)
        self.eager(name, sample)
        module, inputs = self.rewritten(name)[1], self.upstream.inputs(name, sample)
        with blocking(self.variant, "export", name):
            return export(self.variant.program(name), module, inputs)

    @once
    def graph(self, name: str) -> Graph:
        """The traced program in the form that graph rewrites take. Edit only a copy of it."""
        return Graph(self.traced(name), self.paths(name))

    @once
    def staged(self, name: str) -> Staged:
        with progress.step(f"rewriting the graph of {name}"):
            return Staged(self.graph(name), self.variant.graph_rewrites(self.variant.program(name)))

    def has_graph_rewrites(self, name: str) -> bool:
        return bool(self.variant.graph_rewrites(self.variant.program(name)))

    @once
    def exported(self, name: str) -> torch.export.ExportedProgram:
        """The program that is lowered."""
        if not self.has_graph_rewrites(name):
            return self.traced(name)
        return self.staged(name).final.program()

    def export_anew(self, name: str) -> tuple[torch.nn.Module, torch.export.ExportedProgram]:
        """The module and the program that is lowered, made again from a new copy of upstream."""
        program, module = self.variant.program(name), self.rewrite_anew(name)[1]
        inputs = self.upstream.inputs(name, self.upstream.example(name))
        self.run(name, module, inputs)
        exported = export(program, module, inputs)
        if rewrites := self.variant.graph_rewrites(program):
            exported = Staged(Graph(exported, self.paths(name)), rewrites).final.program()
        return module, exported

    @once
    def through(self, name: str, sample: str, graph: Graph) -> dict[str, Array]:
        """What one of the program's graphs gives in PyTorch."""
        return self.run(name, graph.run, self.upstream.inputs(name, sample))

    def through_in_float64(self, name: str, sample: str, graph: Graph) -> dict[str, Array]:
        inputs = tensors.widened(self.upstream.inputs(name, sample))
        with in_float64():
            return self.run(name, partial(graph.run, each=wide), inputs)

    def final(self, name: str, sample: str) -> dict[str, Array]:
        """What the model gives in PyTorch with all its rewrites, of both kinds."""
        if not self.has_graph_rewrites(name):
            return self.eager(name, sample)
        return self.through(name, sample, self.staged(name).final)

    @once
    def traced_module(self, name: str) -> torch.nn.Module:
        return self.traced(name).module()

    def traced_in_float64(self, name: str, sample: str) -> dict[str, Array]:
        """What the traced graph gives in float64."""
        inputs = tensors.widened(self.upstream.inputs(name, sample))
        module = widen(copy.deepcopy(self.traced(name).module(check_guards=False)))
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
