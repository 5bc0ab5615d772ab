"""Works out the specs of a program's inputs and outputs where its recipe does not give them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pytest_edgeconform.checks.contract import Spec
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.recipes.recipe import Program
from pytest_edgeconform.recipes.variant import specs

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

type Samples = Sequence[Mapping[str, Array]]
#: The sizes that one dimension has, sample by sample.
type Sizes = tuple[int, ...]


def with_inputs(program: Program, samples: Samples) -> Program:
    """The program with the inputs that ``samples`` have. A size that differs in them is dynamic.

    Dimensions that have the same size in every sample are one. They take the names and ranges in
    ``dynamic`` in order; without those, each ranges over the sizes that the samples have.
    """
    every = (sizes for name in samples[0] for sizes in _sizes(program, name, samples))
    varying = list(dict.fromkeys(sizes for sizes in every if len(set(sizes)) > 1))
    dynamic = program.dynamic or {
        f"size{number}": (min(sizes), max(sizes)) for number, sizes in enumerate(varying, 1)
    }
    if len(dynamic) != len(varying):
        raise UsageError(
            f"{program.name} gives a range for {', '.join(dynamic)}, but {len(varying)} sizes "
            "differ between its samples; add a sample of another size, or declare its inputs"
        )
    names = dict(zip(varying, dynamic, strict=True))
    return replace(program, inputs=_specs(program, samples, names), dynamic=dynamic)


def with_outputs(program: Program, inputs: Samples, outputs: Samples) -> Program:
    """The program with the ``outputs`` that upstream gives for ``inputs``."""
    if len({tuple(one) for one in outputs}) > 1:
        raise UsageError(f"the samples of {program.name} do not all give the same outputs")
    names = {
        sizes: dim
        for name, spec in specs(program.inputs).items()
        for dim, sizes in zip(spec.shape, _sizes(program, name, inputs), strict=True)
        if isinstance(dim, str)
    }
    return replace(program, outputs=_specs(program, outputs, names))


def narrowed(program: Program) -> Program:
    """The program with int32 for each int64 input and output. Upstream still gets int64."""

    def side(declared: Mapping[str, str]) -> Mapping[str, str]:
        wide = {name: s for name, s in specs(declared).items() if s.dtype == "int64"}
        changed = {name: str(replace(spec, dtype="int32")) for name, spec in wide.items()}
        return {**declared, **changed} if changed else declared

    widened = tuple(name for name, s in specs(program.inputs).items() if s.dtype == "int64")
    calling = replace(program.calling, widened=widened, narrows=True)
    return replace(
        program, inputs=side(program.inputs), outputs=side(program.outputs), calling=calling
    )


def _sizes(program: Program, name: str, samples: Samples) -> list[Sizes]:
    forms = sorted({f"{one[name].dtype} of rank {one[name].ndim}" for one in samples})
    if len(forms) > 1:
        raise UsageError(f"the samples of {program.name} have {name} as {' and as '.join(forms)}")
    return list(zip(*(one[name].shape for one in samples), strict=True))


def _specs(program: Program, samples: Samples, names: Mapping[Sizes, str]) -> dict[str, str]:
    def spec(name: str) -> Spec:
        shape = (
            names.get(sizes, "?") if len(set(sizes)) > 1 else sizes[0]
            for sizes in _sizes(program, name, samples)
        )
        return Spec(samples[0][name].dtype.name, tuple(shape))

    return {name: str(spec(name)) for name in samples[0]}
