"""The manifest of a build: what a reviewer needs, and nothing that varies between machines."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_edgeconform.checks.compare import describe
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats.summary import placement
from pytest_edgeconform.params import Param
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.recipe import Program
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.rewrites import GraphRewrite, Rewrite

FORMAT_VERSION = 1


def manifest(build: Build) -> dict[str, Any]:
    variant = build.variant
    return {
        "format_version": FORMAT_VERSION,
        **declared(variant),
        "programs": {name: _program(build, program) for name, program in variant.programs.items()},
        "tables": {name: describe(table) for name, table in build.upstream.tables().items()},
    }


def declared(variant: Variant) -> dict[str, Any]:
    """The part that the recipe states, which needs no build."""
    return {
        "suite": variant.recipe.name,
        "backend": variant.backend.name,
        "variant": variant.name,
        "caveats": variant.caveats,
        "weights": variant.pin.describe() if variant.pin else None,
        "code": variant.code.describe() if variant.code else None,
        "licences_allowed": list(variant.recipe.licences),
        "parameters": _portable(variant.recipe.params, variant.params),
        "rewrites": [
            {
                "name": rewrite.name,
                "reason": rewrite.reason,
                "claim": "exact" if rewrite.exact else "lossy",
                "budget": [_tolerance(tolerance) for tolerance in rewrite.budget],
                "programs": list(rewrite.programs or variant.programs),
                **_stage(rewrite),
            }
            for rewrite in variant.rewrites
        ],
        "notes": _notes(variant),
    }


def _stage(rewrite: Rewrite) -> dict[str, Any]:
    if not isinstance(rewrite, GraphRewrite):
        return {}
    return {"stage": "graph"} | ({"modules": list(rewrite.modules)} if rewrite.modules else {})


def _notes(variant: Variant) -> Any:
    """In plain types, which xdist can send and a release can hold."""
    notes = dict(variant.value(variant.recipe.notes))
    try:
        return json.loads(json.dumps(notes, allow_nan=False, default=lambda value: value.tolist()))
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"the notes of {variant.recipe.name} cannot be written as JSON ({error}); "
            "use text, numbers, arrays, lists and dicts"
        ) from None


def _program(build: Build, program: Program) -> dict[str, Any]:
    variant, artifact = build.variant, build.runs.artifact(program.name)
    graph = artifact.graph()
    return {
        "file": variant.file(program),
        "inputs": [f"{n}: {t}" for n, t in zip(program.inputs, graph.inputs, strict=False)],
        "outputs": [f"{n}: {t}" for n, t in zip(program.outputs, graph.outputs, strict=False)],
        "dynamic": {name: list(sizes) for name, sizes in program.dynamic.items()},
        "settings": _portable(variant.backend.lower_settings, variant.settings(program)),
        "tolerances": [_tolerance(tolerance) for tolerance in program.tolerances],
        **placement(artifact.model),
    }


def _portable(params: Sequence[Param], values: Mapping[str, Any]) -> dict[str, Any]:
    plain = str | int | float | None
    shared = {param.name: values[param.name] for param in params if not param.local}
    return {
        name: value if isinstance(value, plain) else str(value) for name, value in shared.items()
    }


def _tolerance(tolerance: Tolerance) -> dict[str, Any]:
    stated = vars(tolerance) | {
        "metric": tolerance.measure.name,
        "outputs": list(tolerance.outputs),
    }
    return {key: value for key, value in stated.items() if value not in (None, "", [])}
