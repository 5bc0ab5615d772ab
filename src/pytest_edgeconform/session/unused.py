"""An option that reaches no recipe is a typo, which must not pass for a checked choice."""

from collections.abc import Sequence
from contextlib import suppress

import pytest

from pytest_edgeconform.errors import EdgeError, unknown
from pytest_edgeconform.gate import is_gate_file
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.session import CASE
from pytest_edgeconform.session.settings import Options


def unused_options(
    options: Options, variants: Sequence[Variant], items: Sequence[pytest.Item]
) -> str | None:
    if options.out and not any(CASE in getattr(item, "fixturenames", ()) for item in items):
        return "--edge-out releases the files of a recipe, and no test with a recipe was selected"
    known = [
        ("--edge-param", options.params, {p.name for v in variants for p in v.recipe.params}),
        ("--edge-snapshot repo", options.folders, _repos(variants)),
    ]
    # Gate files take settings too, and check them themselves.
    if not any(is_gate_file(item.path.name) for item in items):
        valid = {param.name for variant in variants for param in variant.backend.params}
        known.append(("--edge-setting", options.settings, valid))
    for what, given, valid in known:
        for name in given:
            if variants and name not in valid:
                return str(unknown(what, name, valid))
    return None


def _repos(variants: Sequence[Variant]) -> set[str]:
    """Those of the real weights too, so that one ini file serves with and without stand-ins."""
    repos = set()
    for variant in variants:
        with suppress(EdgeError):
            real = (variant.value(variant.recipe.pin), variant.value(variant.recipe.code))
            repos |= {pin.repo for pin in (variant.pin, variant.code, *real) if pin}
    return repos
