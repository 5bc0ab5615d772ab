"""One variant on its way from upstream to loaded files. Each step is done once, when needed."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from pytest_edgeconform.backends.artifact import Artifact, named
from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.checks.compare import Outputs
from pytest_edgeconform.checks.findings import Level, Refused, Result
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats import reader
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.recipes import tensors
from pytest_edgeconform.recipes.cache import Cache
from pytest_edgeconform.recipes.lowering import Lowering, dynamic_axes, export
from pytest_edgeconform.recipes.once import once
from pytest_edgeconform.recipes.recipe import Program
from pytest_edgeconform.recipes.rewriting import rewritten
from pytest_edgeconform.recipes.upstream import Upstream
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.rewrites.base import Rewrite

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


class Blocked(EdgeError):
    """A step failed, so the checks that need it cannot be made. ``result`` is that step's."""

    def __init__(self, result: Result) -> None:
        self.result = result
        super().__init__(result.describe())


@dataclass(frozen=True)
class Workplace:
    """What a build takes from the run, as opposed to from its recipe."""

    cache: Cache = field(default_factory=Cache)
    #: Local copies of pinned repos.
    folders: Mapping[str, Path] = field(default_factory=dict)
    #: The seconds that one lowering may take.
    timeout: float = 3600


class ProgramRunner:
    """A loaded file: call it with its inputs by name, and get its outputs by name."""

    def __init__(self, program: Program, artifact: Artifact) -> None:
        self.program, self.artifact = program, artifact
        self.level: Level = artifact.runner.level
        self.adapter: str = artifact.runner.adapter
        self.last_inputs: list[Array] = []

    def __call__(self, **inputs: Any) -> Outputs:
        arrays = tensors.checked_inputs(self.program, inputs, f"the inputs of {self.program.name}")
        self.last_inputs = list(arrays.values())
        return named(self.artifact.run(self.last_inputs), self.program.outputs)


class Build:
    """Programs and samples are named as in the recipe. ``close`` ends every process."""

    def __init__(self, variant: Variant, workplace: Workplace | None = None) -> None:
        self.variant, self.workplace = variant, workplace or Workplace()
        self._exits = ExitStack()
        self.scratch = Path(self._exits.enter_context(tempfile.TemporaryDirectory(prefix="edge")))
        self.upstream = Upstream(
            variant, self.workplace.folders, self.scratch, self.workplace.cache.root
        )
        self._lowerings: list[Lowering] = []
        self._alone: tuple[Rewrite, torch.nn.Module] | None = None

    def close(self) -> None:
        self._exits.close()

    def __enter__(self) -> Build:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
    def rewritten(self, name: str) -> tuple[torch.nn.Module, tensors.Flat]:
        """A copy of upstream with all of a program's rewrites, and the part that it exports."""
        return self._rewrite(name)

    def with_only(self, rewrite: Rewrite) -> torch.nn.Module:
        """A copy of upstream with one rewrite. Only the latest is kept."""
        if self._alone is None or self._alone[0] is not rewrite:
            self._alone = rewrite, rewritten(self.upstream.model(), [rewrite])
        return self._alone[1]

    def _rewrite(self, name: str) -> tuple[torch.nn.Module, tensors.Flat]:
        program = self.variant.program(name)
        model = rewritten(self.upstream.model(), self.variant.rewrites_of(program))
        return model, self.upstream.flat(program, model)

    def run_module(self, name: str, module: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
        program = self.variant.program(name)
        with torch.no_grad():
            result = module(*tensors.to_tensors(program, inputs).values())
        return tensors.to_outputs(program, result)

    @once
    def eager(self, name: str, sample: str) -> dict[str, Array]:
        """What the module that is exported gives in PyTorch."""
        return self.run_module(name, self.rewritten(name)[1], self.upstream.inputs(name, sample))

    @once
    def exported(self, name: str) -> torch.export.ExportedProgram:
        # A rewrite may store a constant on its first call, which must not be the traced one.
        sample = self.upstream.example(name)
        self.eager(name, sample)
        module, inputs = self.rewritten(name)[1], self.upstream.inputs(name, sample)
        with self._blocking("export", name):
            return export(self.variant.program(name), module, inputs)

    @once
    def exported_module(self, name: str) -> torch.nn.Module:
        return self.exported(name).module()

    @once
    def calibration(self, name: str) -> Sequence[Sequence[Array]]:
        program = self.variant.program(name)
        return self.upstream.calibration(program) if self.variant.quantized(program) else ()

    @once
    def lowering(self, name: str) -> Lowering:
        self._lowerer()
        return self._lower(name, self.rewritten(name)[1], self.exported(name), self.workplace.cache)

    @once
    def second_lowering(self, name: str) -> Lowering:
        """The same again from a new copy of upstream, without the cache."""
        self.lowering(name)
        program, module = self.variant.program(name), self._rewrite(name)[1]
        inputs = self.upstream.inputs(name, self.upstream.example(name))
        self.run_module(name, module, inputs)
        return self._lower(name, module, export(program, module, inputs), None)

    @once
    def _lowerer(self) -> None:
        self.variant.backend.load_lowerer()

    def _lower(
        self,
        name: str,
        module: tensors.Flat,
        exported: torch.export.ExportedProgram,
        cache: Cache | None,
    ) -> Lowering:
        variant, program = self.variant, self.variant.program(name)
        job = Job(
            program=exported,
            module=module,
            input_names=tuple(program.inputs),
            output_names=tuple(program.outputs),
            dynamic_axes=dynamic_axes(program),
            dynamic_ranges=program.dynamic,
            settings=variant.settings(program),
            calibration=self.calibration(name),
            path=Path(variant.file(program)),
        )
        started = Lowering(job, variant.backend, cache, self.scratch, self.workplace.timeout)
        self._exits.callback(started.close)
        self._lowerings.append(started)
        return started

    @once
    def model(self, name: str) -> Model:
        """The lowered file, as read back."""
        if prebuilt := self.variant.program(name).prebuilt:
            return reader.read(Path(prebuilt).expanduser())
        with self._blocking("lower", name):
            return self.lowering(name).read(module_paths(*self.rewritten(name)))

    def sha256(self, name: str) -> str:
        if name in self.variant.prebuilt:
            return self.artifact(name).sha256
        file = self.model(name).path.name
        return self.lowering(name).entry()[1].sha256[file]

    def artifact(self, name: str, precision: str = "") -> Artifact:
        return self._artifact(name, precision or self.variant.precisions[0])

    @once
    def _artifact(self, name: str, precision: str) -> Artifact:
        return self.open(name, self.model(name), precision)

    def open(self, name: str, model: Model, precision: str, **settings: object) -> Artifact:
        """A file as this variant would check it, whoever lowered it."""
        variant, program = self.variant, self.variant.program(name)
        chosen = variant.backend.settings(variant.settings(program, precision) | settings)
        artifact = Artifact(
            model,
            variant.backend,
            chosen,
            variant.policy(program),
            subject=variant.subject(program),
        )
        self._exits.callback(artifact.close)
        return artifact

    def runner(self, name: str, precision: str = "") -> ProgramRunner:
        return self._runner(name, precision or self.variant.precisions[0])

    @once
    def _runner(self, name: str, precision: str) -> ProgramRunner:
        artifact = self.artifact(name, precision)
        with self._blocking("load", name, precision):
            return ProgramRunner(self.variant.program(name), artifact)

    @once
    def shipped(self, name: str, sample: str, precision: str) -> Outputs:
        """What the file gives on upstream's inputs."""
        return self.runner(name, precision)(**self.upstream.inputs(name, sample))

    def chained(self, name: str, sample: str, precision: str) -> Outputs:
        """What the file gives on the outputs of the files before it."""
        program = self.variant.program(name)
        if program.after is None:
            return self.shipped(name, sample, precision)
        return self._chained(name, sample, precision)

    @once
    def _chained(self, name: str, sample: str, precision: str) -> Outputs:
        program = self.variant.program(name)
        before, lead = self.variant.earlier_sample(program, sample)
        earlier = self.chained(before.name, lead, precision)
        return self.runner(name, precision)(**{**self.upstream.inputs(name, sample), **earlier})

    def result(self, check: str, name: str | None = None, case: str = "") -> Result:
        """An empty result, for a check to fill."""
        subject = self.variant.subject(self.variant.program(name) if name else None)
        return Result(check, subject, self.variant.backend.name, case=case)

    @contextmanager
    def _blocking(self, check: str, name: str, case: str = "") -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            result = self.result(check, name, case)
            result.findings += refusal.findings
            raise Blocked(result) from refusal


def module_paths(model: torch.nn.Module, exported: torch.nn.Module) -> dict[str, str]:
    """For each module path in an exported wrapper, the path of that module in the whole model."""
    own = {module: path for path, module in model.named_modules()}
    return {
        path: own.get(module, path.removeprefix("inner").lstrip("."))
        for path, module in exported.named_modules(remove_duplicate=False)
    }
