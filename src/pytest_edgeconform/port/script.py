"""Writes a recipe, or its list of rewrites, as Python that a person would keep."""

import json
import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from pytest_edgeconform import rewrites as public
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.recipes.recipe import PERMISSIVE, Recipe, Target
from pytest_edgeconform.rewrites import Rewrite
from pytest_edgeconform.sources.models import Source

#: The files that a recipe reads, in its folder of snapshots.
PIN, SAMPLES = "pin.json", "samples.pt"
_LINES, _WIDTH = 25, 100
#: A longer name is written once, so that the lines which have it stay within the width.
_LONG_NAME = 36


def spelled(rewrite: Rewrite, module: str = "rewrites") -> str:
    """The expression that gives a rewrite. One of the user's own is just its name."""
    stock = getattr(public, rewrite.name, None)
    if not isinstance(stock, Rewrite) or stock.change is not rewrite.change:
        return rewrite.name
    text = f"{module}.{rewrite.name}"
    for method, field in (("within", "modules"), ("only", "programs")):
        if (values := tuple(getattr(rewrite, field, ()))) != tuple(getattr(stock, field, ())):
            text += f".{method}({', '.join(map(_literal, values))})"
    return text if rewrite.budget == stock.budget else f"{text}.with_budget(*budget)"


def listing(rewrites: Sequence[Rewrite]) -> list[str]:
    """The lines of a recipe's field ``rewrites``."""
    return ["rewrites=[", *(f"    {spelled(rewrite)}," for rewrite in rewrites), "],"]


def script(recipe: Recipe, source: Source, folder: Path) -> str:
    """The test file, in ``folder``, of a recipe with one target, and one program of its name."""
    assert isinstance(recipe.rewrites, Sequence)
    for module in ("rewrites", "rw"):
        imported = "rewrites" if module == "rewrites" else f"rewrites as {module}"
        head = list(_head(recipe, source, folder, imported if recipe.rewrites else ""))
        entries = [f"{spelled(rewrite, module)}," for rewrite in recipe.rewrites]
        room = _LINES - len(head) - 3
        if len(rows := _filled(entries, _WIDTH)) <= room:
            rows = entries if len(entries) <= room else rows
            break
    else:
        rows = next(rows for width in count(_WIDTH) if len(rows := _filled(entries, width)) <= room)
    field = ["rewrites=[", *(f"    {row}" for row in rows), "],"] if rows else []
    return "\n".join([*head, *(f"        {line}" for line in field), "    )", ""])


def _head(recipe: Recipe, source: Source, folder: Path, imported: str) -> Iterator[str]:
    assert isinstance(recipe.programs, Sequence)
    (program,), (target,), name = recipe.programs, recipe.backends, recipe.name
    assert isinstance(target, Target)
    yield f'"""{name} on {target.backend}, as `edgeconform port` found it."""'
    yield from ("", "from pathlib import Path", "", "import pytest_edgeconform as edge")
    if imported:
        yield f"from pytest_edgeconform import {imported}"
    yield from ("", "", f"class Test{name.title().replace('_', '')}(edge.ConformanceSuite):")
    yield '    snapshots = Path(__file__).parent / "snapshots"'
    quoted, stored = _literal(name), f'snapshots / "{name}/'
    if len(name) > _LONG_NAME:
        yield f"    name = {quoted}"
        quoted, stored = "name", 'snapshots / name / "'
    if program.tolerances:
        yield f"    budget = [{', '.join(map(_tolerance, program.tolerances))}]"
    yield "    recipe = edge.Recipe("
    fields = {"name": quoted}
    if recipe.pin:
        fields |= {"pin": f'edge.read_pin({stored}{PIN}")'}
        fields |= {"licences": _literal(recipe.licences)} if recipe.licences != PERMISSIVE else {}
        fields |= {"load": "edge.load_pretrained"}
    else:
        path = near(source.path, folder)
        place = f"{'Path(' if path.is_absolute() else 'snapshots.parent / '}{_literal(str(path))}"
        function = f", {_literal(source.function)}" if source.function else ""
        fields |= {"load": f"edge.loader({place}{')' * path.is_absolute()}{function})"}
    extras = ", tolerances=budget" * bool(program.tolerances) + _keywords(
        nonfinite=program.nonfinite
    )
    choices = _keywords(settings=target.settings, precisions=target.precisions)
    fields |= {
        "samples": f'edge.read_samples({stored}{SAMPLES}")',
        "programs": f"[edge.Program({quoted}{extras})]",
        "backends": f"[edge.Target({_literal(target.backend)}{choices})]",
    }
    yield from (f"        {key}={value}," for key, value in fields.items())


def near(path: Path, folder: Path) -> Path:
    """``path`` from ``folder`` if they lie in one project, so that it can move; else in full."""
    path, folder = path.resolve(), folder.resolve()
    relative = Path(os.path.relpath(path, folder))
    shared = Path(os.path.commonpath([path, folder]))
    return relative if shared != shared.parent and relative.parts.count("..") <= 4 else path


def _filled(entries: Sequence[str], width: int) -> list[str]:
    """As many entries on each line as fit."""
    words = " ".join(entry.replace(" ", "\0") for entry in entries)
    rows = textwrap.wrap(words, width - 12, break_long_words=False, break_on_hyphens=False)
    return [row.replace("\0", " ") for row in rows]


def _tolerance(tolerance: Tolerance) -> str:
    stated = _literal(tolerance.measure.name), repr(tolerance.limit)
    more = _keywords(
        reason=tolerance.reason,
        outputs=tolerance.outputs,
        precision=tolerance.precision,
        scale=tolerance.scale,
    )
    return f"edge.Tolerance({', '.join(stated)}{more})"


def _keywords(**values: Any) -> str:
    return "".join(f", {key}={_literal(value)}" for key, value in values.items() if value)


def _literal(value: Any) -> str:
    """Python for plain data. Whatever a text holds, it stays one string on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, bool | int | float | None):
        return repr(value)
    text = str(value)
    return json.dumps(text) if text.isascii() and text.isprintable() else repr(text)
