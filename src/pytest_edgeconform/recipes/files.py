"""A build's files: each program lowered in the background, and then read back."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.formats import reader
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.recipes.cache import Cache
from pytest_edgeconform.recipes.lowering import Lowering, dynamic_axes
from pytest_edgeconform.recipes.modules import Modules
from pytest_edgeconform.recipes.once import once
from pytest_edgeconform.recipes.steps import Workplace, blocking

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


class Files:
    """``scratch`` is a folder that outlives this object. ``close`` ends every lowering."""

    def __init__(self, modules: Modules, workplace: Workplace, scratch: Path) -> None:
        self.variant, self.upstream, self.modules = modules.variant, modules.upstream, modules
        self.workplace, self.scratch = workplace, scratch
        self._lowerings: list[Lowering] = []

    def close(self) -> None:
        for lowering in self._lowerings:
            lowering.close()

    @property
    def busy(self) -> int:
        """How many lowerings are running now."""
        return sum(bool(one.process and one.process.running) for one in self._lowerings)

    def start(self, programs: Iterable[str], *, twice: bool = False) -> None:
        """Set lowerings going in the background. A failure is raised where its file is needed."""
        for step in (self.lowering, self.second_lowering)[: 1 + twice]:
            for name in programs:
                if name not in self.variant.prebuilt:
                    with suppress(Exception):
                        step(name)

    @once
    def calibration(self, name: str) -> Sequence[Sequence[Array]]:
        program = self.variant.program(name)
        return self.upstream.calibration(program) if self.variant.quantized(program) else ()

    @once
    def lowering(self, name: str) -> Lowering:
        self._lowerer()
        return self._lower(
            name, self.modules.rewritten(name)[1], self.modules.exported(name), self.workplace.cache
        )

    @once
    def second_lowering(self, name: str) -> Lowering:
        """The same again from a new copy of upstream, without the cache."""
        self.lowering(name)
        return self._lower(name, *self.modules.export_anew(name), None)

    @once
    def _lowerer(self) -> None:
        self.variant.backend.load_lowerer()

    def _lower(
        self,
        name: str,
        module: torch.nn.Module,
        exported: torch.export.ExportedProgram,
        cache: Cache | None,
    ) -> Lowering:
        variant, program = self.variant, self.variant.program(name)
        settings = variant.settings(program)
        retraced = any(map(settings.get, variant.backend.retraces_with))
        if retraced and variant.graph_rewrites(program):
            # A tracer calls ``train``, which the module of an exported program refuses.
            module = exported.module(check_guards=False)
            del module.train, module.eval
        job = Job(
            program=exported,
            module=module,
            input_names=tuple(program.inputs),
            output_names=tuple(program.outputs),
            dynamic_axes=dynamic_axes(program),
            dynamic_ranges=program.dynamic,
            settings=settings,
            calibration=self.calibration(name),
            path=Path(variant.file(program)),
        )
        started = Lowering(job, variant.backend, cache, self.scratch, self.workplace.timeout)
        self._lowerings.append(started)
        return started

    @once
    def model(self, name: str) -> Model:
        """The lowered file, as read back."""
        if prebuilt := self.variant.program(name).prebuilt:
            return reader.read(Path(prebuilt).expanduser())
        with blocking(self.variant, "lower", name):
            return self.lowering(name).read(self.modules.paths(name))

    @once
    def sha256(self, name: str) -> str:
        if name in self.variant.prebuilt:
            return sha256_of(self.model(name).path)
        file = self.model(name).path.name
        return self.lowering(name).entry()[1].sha256[file]
