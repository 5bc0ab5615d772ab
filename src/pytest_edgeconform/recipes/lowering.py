"""Exports one program, and lowers it in the background unless the cache has it."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import torch
from torch.fx.experimental.proxy_tensor import _ModuleStackTracer

from pytest_edgeconform import progress
from pytest_edgeconform.backends.base import Backend, Job
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats import reader
from pytest_edgeconform.formats.graph import Model, Origin
from pytest_edgeconform.recipes import cache as caching
from pytest_edgeconform.recipes.cache_key import cache_key
from pytest_edgeconform.recipes.forked import Forked, LoweringFailed
from pytest_edgeconform.recipes.once import once
from pytest_edgeconform.recipes.recipe import Program
from pytest_edgeconform.recipes.tensors import Flat, to_tensors
from pytest_edgeconform.recipes.variant import specs

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


def dynamic_axes(program: Program) -> tuple[dict[int, str], ...]:
    return tuple(
        {axis: dim for axis, dim in enumerate(spec.shape) if isinstance(dim, str)}
        for spec in specs(program.inputs).values()
    )


def export(
    program: Program, module: Flat, inputs: Mapping[str, Array]
) -> torch.export.ExportedProgram:
    args = tuple(to_tensors(program, inputs).values())
    dims = {
        name: torch.export.Dim(name, min=low, max=high)
        for name, (low, high) in program.dynamic.items()
    }
    shapes = tuple(
        {axis: dims[dim] for axis, dim in axes.items()} for axes in dynamic_axes(program)
    )
    try:
        with progress.step(f"exporting {program.name}"), torch.no_grad(), _whole_paths():
            exported = torch.export.export(
                module, args, dynamic_shapes=(shapes,) if dims else None, strict=False
            )
    except EdgeError:
        raise
    except Exception as error:
        gist = "\n".join(str(error).strip().splitlines()[:12])
        message = f"torch.export failed with {type(error).__name__}: {gist}"
        raise Refused([Finding(Kind.REFUSED, "export.failed", message)]) from error
    # Rewrites leave upstream's own calls behind, unused.
    exported.graph.eliminate_dead_code()
    exported.graph_module.recompile()
    return exported


def _whole_paths() -> AbstractContextManager[object]:
    """Name modules by identity while exporting.

    In a model with a shared module, torch follows attribute access instead, and loses the start of
    the path at each method that a rewrite has wrapped: ``blocks.3.norm`` would be ``norm``.
    """
    by_access = _ModuleStackTracer.path_of_module

    def by_identity(tracer: Any, module: torch.nn.Module) -> str:
        return by_access(tracer, tracer.proxy_modules.get(module, module))

    return patch.object(_ModuleStackTracer, "path_of_module", by_identity)


class Lowering:
    """One lowering, under way from the start. With no ``cache`` it is always done anew."""

    def __init__(
        self,
        job: Job,
        backend: Backend,
        cache: caching.Cache | None,
        scratch: Path,
        timeout: float,
    ) -> None:
        self._file, self._cache = job.path.name, cache
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        lowerer = backend.load_lowerer()
        self._key = cache_key(job, backend, lowerer) if cache else ""
        self._found = cache.get(self._key) if cache else None
        self.process: Forked | None = None
        if self._found:
            return

        def build(folder: Path) -> Mapping[str, Origin]:
            return lowerer.lower(replace(job, path=folder / self._file))

        def work() -> None:
            if cache:
                cache.put(self._key, build)
            else:
                caching.write_entry(self._folder, build)

        with progress.step(f"loading the converter for {backend.name}"):
            lowerer.preload(job.settings)
        action = "calibrating and lowering" if job.calibration else "lowering"
        title = f"{action} {self._file} for {backend.name}"
        self.process = Forked(title, work, self._folder / "process", timeout)

    @once
    def entry(self) -> tuple[Path, caching.Entry]:
        """Wait for the folder of files and its index."""
        if self.process:
            self.process.wait()
            cache = self._cache
            self._found = cache.get(self._key) if cache else caching.read_entry(self._folder)
        if not self._found or self._file not in self._found[1].sha256:
            raise LoweringFailed(f"{self._file} was lowered, but is missing or has changed since")
        return self._found

    def read(self, paths: Mapping[str, str]) -> Model:
        """The file, with each node's origin; ``paths`` renames the modules."""
        folder, entry = self.entry()
        data: Sequence[Path] = [folder / name for name in entry.sha256 if name.endswith(".ptd")]
        model = reader.read(folder / self._file, data)
        for node in model.nodes():
            node.origin = _renamed(entry.origins.get(node.id, node.origin), paths)
        return model

    def close(self) -> None:
        if self.process:
            self.process.close()


def _renamed(origin: Origin, paths: Mapping[str, str]) -> Origin:
    hidden = tuple(replace(op, origin=_renamed(op.origin, paths)) for op in origin.hidden)
    return replace(origin, module=paths.get(origin.module, origin.module), hidden=hidden)
