"""Refuses a recipe that would fail obscurely, or that would check less than it says."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pytest_edgeconform.checks.contract import Spec
from pytest_edgeconform.errors import UsageError, unknown
from pytest_edgeconform.recipes.recipe import Program, Recipe

T = TypeVar("T")

#: What a recipe's functions are passed besides its parameters.
_RESERVED = ("backend", "standin", "snapshot", "code")


def list_of(kind: type[T], value: Any, what: str) -> list[T]:
    found = list(value) if hasattr(value, "__iter__") else [None]
    if not all(isinstance(one, kind) for one in found):
        raise UsageError(f"{what} must be a list of {kind.__name__} values, got {value!r}")
    return [one for one in found if isinstance(one, kind)]


def check_recipe(recipe: Recipe) -> None:
    if isinstance(recipe.backends, str) or not isinstance(recipe.backends, Sequence):
        raise UsageError(f"the backends of {recipe.name} must be a list, got {recipe.backends!r}")
    if hasattr(recipe.load, "state_dict") and not isinstance(recipe.load, type):
        raise UsageError(
            f"the load of {recipe.name} must be a function that returns the model, "
            "not the model itself"
        )
    for param in recipe.params:
        if param.name in _RESERVED:
            raise UsageError(
                f"a recipe's functions are already passed {param.name}; "
                "give the parameter another name"
            )
    for known in recipe.known_failures:
        try:
            re.compile(known.match)
        except re.error as error:
            raise UsageError(
                f"the known failure's match {known.match!r} is not a regular expression: {error}"
            ) from None


def check_program(program: Program, earlier: Mapping[str, Program]) -> None:
    if not program.outputs:
        raise UsageError(f"the program {program.name} declares no outputs")
    for text in program.outputs.values():
        Spec.parse(text)
    for spec in map(Spec.parse, program.inputs.values()):
        for dim in spec.shape:
            if isinstance(dim, str) and dim not in program.dynamic:
                raise UsageError(
                    f"the dimension {dim} of {program.name} is dynamic and has no range; "
                    f"give one, such as dynamic={{{dim!r}: (1, 512)}}"
                )
    named = [name for tolerance in program.tolerances for name in tolerance.outputs]
    for name in (*named, *program.nonfinite):
        if name not in program.outputs:
            raise unknown(f"output of {program.name}:", name, program.outputs)
    if "precision" in program.settings:
        raise UsageError(
            f"{program.name} cannot have a precision of its own; set Target.precisions"
        )
    if program.after is None:
        return
    if program.after not in earlier:
        raise unknown(f"earlier program, for {program.name} to follow:", program.after, earlier)
    if not program.inputs.keys() & earlier[program.after].outputs.keys():
        raise UsageError(
            f"{program.name} follows {program.after}, but none of its inputs is named as one of "
            f"that program's outputs ({', '.join(earlier[program.after].outputs)})"
        )
