"""Lowerings that only a diagnosis asks for: parts of a program, and its plain CPU twin."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from pytest_edgeconform import backends
from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.base import Backend, Job, Settings
from pytest_edgeconform.backends.origins import origin_of
from pytest_edgeconform.checks import distance
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.diagnosis.explain import FIRST_NODE, NO_NODE
from pytest_edgeconform.diagnosis.reproducer import PIECE_SIZES, Piece
from pytest_edgeconform.diagnosis.taps import Part, Taps
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.lowering import Lowering
from pytest_edgeconform.recipes.modules import module_paths
from pytest_edgeconform.recipes.once import once

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


def inputs_of(build: Build, name: str, sample: str) -> list[Array]:
    return list(build.upstream.inputs(name, sample).values())


def paths_of(build: Build, name: str) -> dict[str, str]:
    return module_paths(*build.modules.rewritten(name))


@once
def evaluable(build: Build, name: str) -> Model:
    """The file, or where its payloads hide their ops, the same program in portable kernels."""
    if plain.evaluable(build.files.model(name)):
        return build.files.model(name)
    portable, module = backends.get("portable"), build.modules.rewritten(name)[1]
    return _lower(build, name, portable, portable.settings(), build.modules.exported(name), module)


def first_node(build: Build, name: str, sample: str, precision: str) -> list[Finding]:
    if (found := _search(build, name, sample, precision)[1]) is None:
        return [NO_NODE]
    node, alone = found
    origin = origin_of(node)
    origin = replace(origin, module=paths_of(build, name).get(origin.module, origin.module))
    op = str(node.target) if isinstance(node.target, torch._ops.OpOverload) else node.name
    message = f"the first op that {build.variant.backend.name} gets wrong is {op}"
    if not alone:
        message += ", or one that is fused into it; it is right when they are kept apart"
    return [Finding(Kind.CAUSE, FIRST_NODE, message, op=op, where=(str(origin) or node.name,))]


def pieces(build: Build, name: str, sample: str, precision: str) -> Iterator[Piece]:
    """Growing files that end in the first wrong op."""
    taps, found = _search(build, name, sample, precision)
    for part in taps.endings(found[0], PIECE_SIZES) if found else ():
        file = _lower_part(build, name, part).path
        yield Piece(file.read_bytes(), part.ops, part.inputs, part.expected)


@once
def _search(
    build: Build, name: str, sample: str, precision: str
) -> tuple[Taps, tuple[torch.fx.Node, bool] | None]:
    def run(part: Part) -> Sequence[Array]:
        with closing(build.runs.open(name, _lower_part(build, name, part), precision)) as artifact:
            return artifact.run(part.inputs)

    obtained, eager = build.runs.shipped(name, sample, precision), build.modules.eager(name, sample)
    # A tolerance may be tighter than the default.
    limit = min(
        DEFAULT_ERROR[precision] or 0, distance.worst(obtained.values(), eager.values()) / 2
    )
    taps = Taps(build.modules.exported(name), inputs_of(build, name, sample))
    return taps, taps.first_wrong(run, limit)


def _lower_part(build: Build, name: str, part: Part) -> Model:
    variant = build.variant
    program = torch.export.export(part.module, tuple(map(torch.tensor, part.inputs)))
    settings = variant.settings(variant.program(name))
    return _lower(build, name, variant.backend, settings, program, part.module)


def _lower(
    build: Build,
    name: str,
    backend: Backend,
    settings: Settings,
    program: torch.export.ExportedProgram,
    module: torch.nn.Module,
) -> Model:
    signature, place = program.graph_signature, build.workplace
    job = Job(
        program=program,
        module=module,
        input_names=tuple(f"input_{n}" for n in range(len(signature.user_inputs))),
        output_names=tuple(f"output_{n}" for n in range(len(signature.user_outputs))),
        dynamic_axes=({},) * len(signature.user_inputs),
        dynamic_ranges={},
        settings=settings,
        calibration=(),
        path=Path(f"probe.{backend.format}"),
    )
    with closing(Lowering(job, backend, place.cache, build.scratch, place.timeout)) as lowering:
        return lowering.read(paths_of(build, name))
