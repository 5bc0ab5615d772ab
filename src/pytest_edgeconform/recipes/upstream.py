"""The untouched model of a variant, with the inputs and the outputs of each sample."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from pytest_edgeconform.checks.compare import Outputs, dead_references, peaks
from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.errors import Unavailable, UsageError
from pytest_edgeconform.recipes import tensors
from pytest_edgeconform.recipes.once import once
from pytest_edgeconform.recipes.recipe import Program
from pytest_edgeconform.recipes.variant import Variant, specs

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

T = TypeVar("T")


class Upstream:
    """``folders`` maps repos to local copies; ``scratch`` is a folder that outlives this object."""

    def __init__(
        self, variant: Variant, folders: Mapping[str, Path], scratch: Path, cache: Path
    ) -> None:
        self.variant, self._folders, self._scratch, self._cache = variant, folders, scratch, cache

    @once
    def sources(self) -> dict[str, Path | None]:
        """The verified ``snapshot`` and ``code`` folders."""
        variant, pin, code = self.variant, self.variant.pin, self.variant.code
        try:
            if pin:
                local = self._folders.get(pin.repo)
                pin.resolve(local, variant.recipe.licences, self._scratch / "snapshot")
            return {
                "snapshot": self._scratch / "snapshot" if pin else None,
                "code": code.resolve(self._folders.get(code.repo), self._cache) if code else None,
            }
        except Unavailable as error:
            if variant.recipe.standin is None or variant.standin:
                raise
            raise Unavailable(
                f"{error}\n  or pass --edge-standin to check a stand-in, which is never released"
            ) from error

    def call(self, function: Callable[..., T], *args: Any, **extra: Any) -> T:
        return self.variant.call(function, *args, **self.sources(), **extra)

    @once
    def model(self) -> torch.nn.Module:
        snapshot = self.sources()["snapshot"]
        load = (self.variant.standin or self.variant.recipe).load
        # Seeded, so that a model with no weights is the same in every process and run.
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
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
        self, program: Program, sample: Any, earlier: Outputs | None = None, label: str = "a sample"
    ) -> dict[str, Array]:
        """The inputs for a sample; ``earlier`` holds the outputs of the program before."""
        chained = {name: array for name, array in (earlier or {}).items() if name in program.inputs}
        own = [name for name in program.inputs if name not in chained]
        what = f"the inputs of {program.name} for {label}"
        if own and program.feed:
            with torch.no_grad():
                sample = self.call(program.feed, sample, model=self.model(), tables=self.tables())
        fed = dict(zip(own, tensors.by_name(sample, own, what), strict=True)) if own else {}
        return tensors.checked_inputs(program, {**fed, **chained}, what)

    @once
    def inputs(self, name: str, sample: str) -> dict[str, Array]:
        program, earlier = self.variant.program(name), None
        if program.after:
            before, lead = self.variant.earlier_sample(program, sample)
            earlier = self.expected(before.name, lead)
        return self.feed(program, self.variant.samples(program)[sample], earlier, sample)

    def reference(
        self,
        program: Program,
        inputs: Mapping[str, Array],
        sample: Any,
        model: torch.nn.Module | None = None,
    ) -> dict[str, Array]:
        """What upstream's own entry point gives, on the untouched model or on a rewritten one."""
        model = self.model() if model is None else model
        given = tensors.to_tensors(program, inputs)
        with torch.no_grad():
            if program.reference:
                result = self.call(program.reference, model, inputs=given, sample=sample)
            else:
                result = self.flat(program, model)(*given.values())
        return tensors.to_outputs(program, result)

    @once
    def expected(self, name: str, sample: str) -> dict[str, Array]:
        program = self.variant.program(name)
        value = self.variant.samples(program)[sample]
        return self.reference(program, self.inputs(name, sample), value)

    @once
    def survey(self, name: str) -> tuple[dict[str, float], list[Finding]]:
        """Each output's scale over all samples, and the outputs that prove nothing."""
        samples = self.variant.samples(self.variant.program(name))
        references = [self.expected(name, sample) for sample in samples]
        return peaks(references), dead_references(references)

    @once
    def example(self, name: str) -> str:
        """The sample to export with: the first, or the largest where sizes vary."""
        program = self.variant.program(name)
        samples = list(self.variant.samples(program))
        if not program.dynamic:
            return samples[0]
        every = [self.inputs(name, sample) for sample in samples]
        for key, spec in specs(program.inputs).items():
            for axis, dim in enumerate(spec.shape):
                if isinstance(dim, str) and len({one[key].shape[axis] for one in every}) < 2:
                    raise UsageError(
                        f"every sample of {name} has the same {dim}, which cannot show that it is "
                        "dynamic; add a sample of another size"
                    )
        return max(samples, key=lambda s: sum(a.size for a in self.inputs(name, s).values()))

    def calibration(self, program: Program) -> list[Sequence[Array]]:
        """Inputs for post-training quantization, none of which is one that is scored."""
        samples = self.variant.value(self.variant.recipe.calibration)
        if not samples:
            raise UsageError(
                f"{program.name} is quantized, so its recipe needs calibration samples"
            )
        sets = [list(self._calibration_inputs(program, sample).values()) for sample in samples]
        for name in self.variant.samples(program):
            scored = list(self.inputs(program.name, name).values())
            if any(all(map(_same, scored, one)) for one in sets):
                raise UsageError(
                    f"the sample {name} is also a calibration sample, which would flatter its score"
                )
        return list(sets)

    def _calibration_inputs(self, program: Program, sample: Any) -> dict[str, Array]:
        earlier = None
        if program.after:
            before = self.variant.program(program.after)
            earlier = self.reference(before, self._calibration_inputs(before, sample), sample)
        return self.feed(program, sample, earlier, "calibration")

    @once
    def tables(self) -> dict[str, Array]:
        if self.variant.recipe.tables is None:
            return {}
        with torch.no_grad():
            tables = self.call(self.variant.recipe.tables, self.model())
        return {name: tensors.to_array(table) for name, table in tables.items()}


def _same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and bool((one == other).all())
