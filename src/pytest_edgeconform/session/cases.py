"""The cases that a test is run for. Each function lists them for one variant, loading nothing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_edgeconform.errors import unknown
from pytest_edgeconform.recipes.recipe import LEFT_OUT
from pytest_edgeconform.recipes.variant import Variant, specs
from pytest_edgeconform.rewrites.base import Rewrite
from pytest_edgeconform.session.settings import Options


@dataclass(frozen=True)
class Case:
    """What one test is about. The parts that it is not about are empty."""

    variant: Variant
    program: str = ""
    sample: str = ""
    precision: str = ""
    profile: str = ""
    rewrite: Rewrite | None = None
    golden: Path | None = None

    @property
    def run(self) -> tuple[str, str, str]:
        return self.program, self.sample, self.precision

    @property
    def label(self) -> list[str]:
        """What tells it from the other cases of its program."""
        parts = (
            self.precision if len(self.variant.precisions) > 1 else "",
            self.profile,
            self.rewrite.name if self.rewrite else "",
            self.golden.name if self.golden else self.sample,
        )
        return [part for part in parts if part]

    def __str__(self) -> str:
        target = self.variant.backend.name, str(self.variant.listed_version or "")
        return "-".join(filter(None, (*target, self.program, *self.label)))


type Cases = Callable[[Variant, Options], Iterable[Case]]


def programs(variant: Variant, options: Options) -> Iterator[Case]:
    return (Case(variant, name) for name in variant.programs)


def by_sample(cases: Iterable[Case]) -> Iterator[Case]:
    for case in cases:
        samples = case.variant.samples(case.variant.program(case.program))
        yield from (replace(case, sample=sample) for sample in samples)


def by_precision(cases: Iterable[Case]) -> Iterator[Case]:
    return (replace(case, precision=p) for case in cases for p in case.variant.precisions)


def samples(variant: Variant, options: Options) -> Iterator[Case]:
    return by_sample(programs(variant, options))


def loads(variant: Variant, options: Options) -> Iterator[Case]:
    return by_precision(programs(variant, options))


def runs(variant: Variant, options: Options) -> Iterator[Case]:
    return by_sample(loads(variant, options))


def _by_rewrite(variant: Variant) -> Iterator[Case]:
    for name, program in variant.programs.items():
        yield from (Case(variant, name, rewrite=one) for one in variant.rewrites_of(program))


def rewrites(variant: Variant, options: Options) -> Iterator[Case]:
    return by_sample(_by_rewrite(variant))


def ablations(variant: Variant, options: Options) -> Iterable[Case]:
    return _by_rewrite(variant) if options.ablate and not variant.prebuilt else ()


def ports(variant: Variant, options: Options) -> Iterator[Case]:
    """Where the exported module could differ from upstream at all."""
    for case in samples(variant, options):
        program = variant.program(case.program)
        if program.reference or variant.module_rewrites(program):
            yield case


def coverages(variant: Variant, options: Options) -> Iterable[Case]:
    return [case for case in programs(variant, options) if not variant.simulates(case.program)]


def profiles(variant: Variant, options: Options) -> Iterator[Case]:
    if variant.backend.profile:
        yield from by_precision(coverages(variant, options))
        for case in coverages(variant, options):
            yield from (replace(case, profile=name) for name in variant.target.profiles)


def pipelines(variant: Variant, options: Options) -> Iterator[Case]:
    return (case for case in runs(variant, options) if variant.program(case.program).after)


def goldens(variant: Variant, options: Options) -> Iterator[Case]:
    for case in loads(variant, options):
        program = variant.program(case.program)
        names = variant.samples(program)
        for golden in names if program.goldens is True else program.goldens or ():
            if isinstance(golden, Path):
                yield replace(case, golden=golden)
            elif golden not in names:
                raise unknown(f"sample, in the goldens of {program.name}:", golden, names)
            elif variant.recorded:
                yield replace(case, sample=golden)


def generations(variant: Variant, options: Options) -> Iterator[Case]:
    """Where the samples may leave something untried. An export already needs two of each size."""
    for case in loads(variant, options):
        program = variant.program(case.program)
        flags = any(spec.dtype == "bool" for spec in specs(program.inputs).values())
        # Inputs that are left out may turn out to hold one.
        flags |= program.inputs is LEFT_OUT or program.calling.arguments is not None
        if program.prebuilt or flags or variant.backend.unprofiled(variant.settings()):
            yield case


def audits(variant: Variant, options: Options) -> Iterable[Case]:
    return samples(variant, options) if options.audit else ()


def repeated_exports(variant: Variant, options: Options) -> Iterable[Case]:
    wanted = options.reproducible and variant.backend.reproducible and not variant.prebuilt
    return programs(variant, options) if wanted else ()


def manifests(variant: Variant, options: Options) -> Iterable[Case]:
    return [Case(variant)] if variant.recorded else []


def releases(variant: Variant, options: Options) -> Iterable[Case]:
    return [Case(variant)] if options.out else []
