"""Refuses a recipe that would fail obscurely, or that would check less than it says."""

import re
from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import Any

from pytest_edgeconform import signatures
from pytest_edgeconform.checks.contract import Spec
from pytest_edgeconform.errors import UsageError, unknown
from pytest_edgeconform.recipes.recipe import LEFT_OUT, Program, Recipe

#: What a recipe's functions are passed besides its parameters.
_RESERVED = ("backend", "standin", "snapshot", "code")
_SIMPLE = bool | int | float | str | Path | None
#: The rows and the columns of a keyboard, and then letters that sound alike.
_NEIGHBOURS = (
    "qwertyuiop asdfghjkl zxcvbnm qaz wsx edc rfv tgb yhn ujm ik ol zsck iyeiaeoa dt bp fv gj"
)


def list_of[T](kind: type[T], value: Any, what: str) -> list[T]:
    found = list(value) if hasattr(value, "__iter__") else [None]
    if not all(isinstance(one, kind) for one in found):
        raise UsageError(f"{what} must be a list of {kind.__name__} values, got {value!r}")
    return [one for one in found if isinstance(one, kind)]


def check_defaults(
    function: Callable[..., Any],
    positional: int,
    params: Mapping[str, Any],
    offered: Mapping[str, Any],
) -> None:
    """Refuse a parameter that keeps its default only because its name is misspelt.

    ``function`` is passed ``positional`` arguments, and then those of ``offered`` that it names.
    ``params`` are the recipe's own among them. Any other default is the function's own business.
    """
    parameters = signatures.signature(function).parameters
    bound = function.keywords if isinstance(function, partial) else {}
    # ``code`` and ``model`` are one letter from ``mode``, which many functions have.
    unnamed = [n for n in offered if n not in parameters and (n in params or len(n) > 5)]
    for name, parameter in list(parameters.items())[positional:]:
        if name in offered or name in bound or parameter.default is parameter.empty:
            continue
        for meant in unnamed:
            # ``sizes=(1, 2)`` is no stand-in for a ``size`` that is one number.
            plural = name == f"{meant}s" and not isinstance(parameter.default, _SIMPLE)
            if plural and isinstance(params.get(meant), _SIMPLE):
                continue
            if _is_slip(name, meant):
                title = getattr(getattr(function, "func", function), "__name__", function)
                raise UsageError(
                    f"{title} has the parameter {name!r}, which the recipe does not pass, so it "
                    f"would stay {parameter.default!r}; did you mean {meant!r}? If the default is "
                    "meant, bind it with functools.partial"
                )


def _is_slip(written: str, meant: str) -> bool:
    """Whether the names differ by case, underscores, the order of letters or a letter or two."""
    one, other = (name.lower().replace("_", "") for name in (written, meant))
    steps = SequenceMatcher(None, one, other).get_opcodes()
    edits = sum(max(b - a, d - c) for step, a, b, c, d in steps if step != "equal")
    if len(other) > 2 and sorted(one) == sorted(other) and edits <= 2:
        return True
    swapped = [a + b for a, b in zip(one, other, strict=False) if a != b]
    if len(one) == len(other) < 6 and len(swapped) == 1:
        # ``side`` is another word than ``size``, and no finger or ear turns one into the other.
        return len(one) > 3 and (swapped[0] in _NEIGHBOURS or swapped[0][::-1] in _NEIGHBOURS)
    # Most short names are one letter from some other name.
    return edits <= (0 if max(len(one), len(other)) < 4 else 1 if len(other) < 8 else 2)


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
    """What depends on outputs that are left out is checked once a build has worked them out."""
    if not program.outputs and program.outputs is not LEFT_OUT:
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
        if program.outputs and name not in program.outputs:
            raise unknown(f"output of {program.name}:", name, program.outputs)
    if "precision" in program.settings:
        raise UsageError(
            f"{program.name} cannot have a precision of its own; set Target.precisions"
        )
    if program.after is None:
        return
    if program.after not in earlier:
        raise unknown(f"earlier program, for {program.name} to follow:", program.after, earlier)
    if program.inputs is LEFT_OUT:
        raise UsageError(f"{program.name} follows {program.after}, so it must declare its inputs")
    if (given := earlier[program.after].outputs) and not program.inputs.keys() & given.keys():
        raise UsageError(
            f"{program.name} follows {program.after}, but none of its inputs is named as one of "
            f"that program's outputs ({', '.join(given)})"
        )
