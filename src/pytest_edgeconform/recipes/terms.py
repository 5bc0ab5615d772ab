"""The terms on which each stage of a build is compared with an earlier one."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_edgeconform.conformance.scenario import Terms
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.rewrites import Rewrite


def file_terms(variant: Variant, name: str) -> Terms:
    """For a file against the module that it was exported from."""
    program = variant.program(name)
    basis = "quantized" if variant.quantized(program) else ""
    return Terms(program.tolerances, program.nonfinite, basis=basis)


def eager_terms(variant: Variant, name: str, rewrites: Sequence[Rewrite]) -> Terms:
    """For PyTorch against PyTorch, with ``rewrites`` between the two.

    Only the rewrites' own claims count here. A tolerance that was declared for the shipped file
    must not let an inexact rewrite pass as exact.
    """
    program = variant.program(name)
    budgets = [tolerance for rewrite in rewrites for tolerance in rewrite.budget]
    basis = "lossy" if budgets else "exact"
    declared = [tolerance for tolerance in program.tolerances if tolerance.precision == basis]
    joint = declared and sum(not rewrite.exact for rewrite in rewrites) > 1
    return Terms(declared if joint or not budgets else budgets, program.nonfinite, basis=basis)


def upstream_terms(variant: Variant, name: str, *, chained: bool = False) -> Terms:
    """For a file against upstream: as against its module, unless a lossy rewrite lies between.

    With ``chained``, the rewrites of the programs that feed this one lie between as well.
    """
    programs = [variant.program(name)]
    while chained and programs[-1].after:
        programs.append(variant.program(programs[-1].after))
    rewrites = {r.name: r for program in programs for r in variant.rewrites_of(program)}
    lossy = [rewrite for rewrite in rewrites.values() if not rewrite.exact]
    if lossy and not variant.quantized(programs[0]):
        return eager_terms(variant, name, lossy)
    return file_terms(variant, name)


def golden_terms(variant: Variant, name: str) -> Terms:
    """For a golden file, which alone may leave outputs out."""
    return replace(upstream_terms(variant, name), uncompared=variant.program(name).uncompared)
