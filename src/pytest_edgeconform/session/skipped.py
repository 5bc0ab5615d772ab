"""Tells whether a file that was skipped at import may hold tests of a recipe.

Such a file was never run to its end, so only its text can say. Where that leaves doubt, it counts.
"""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from pytest_edgeconform.recipes.recipe import Recipe

#: Calls that import the module that their first argument names.
_IMPORTERS = {"importorskip", "import_module", "__import__"}
#: Calls that run code which no import statement shows.
_LOADERS = {"exec", "run_path", "run_module", "spec_from_file_location"}
_INSTALLED = {"site-packages", "dist-packages"}
_LIBRARIES = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])


@dataclass
class _Source:
    """What one file's text shows."""

    words: set[str] = field(default_factory=set)
    imports: set[Path] = field(default_factory=set)
    #: Whether it may reach code that ``imports`` lacks.
    opaque: bool = False


def doubt(skipped: Path, recipe: Recipe, tests: Iterable[Path]) -> str | None:
    """Why the file or folder ``skipped`` may hold tests of ``recipe``; ``None`` if it cannot.

    ``tests`` are the files of the recipe's tests that were collected.
    """
    names, homes = _holders(recipe)
    homes |= {path.resolve() for path in tests}
    homes |= {path for path, source in _reached(homes).items() if "Recipe" in source.words}
    loaded = {_file(module) for module in list(sys.modules.values())}
    skipped = skipped.resolve()
    for file in sorted(skipped.rglob("*.py")) if skipped.is_dir() else [skipped]:
        reached = _reached([file]) if file.suffix == ".py" else {}
        # What a module that did load has to offer is among ``names``.
        unread = [source for path, source in reached.items() if path == file or path not in loaded]
        words = {word for source in unread for word in source.words}
        signs = {"recipe", "ConformanceSuite", "*", *names}
        if not (words & signs or any(word.startswith("edge_") for word in words)):
            continue
        imported = {file, *(path for source in reached.values() for path in source.imports)}
        if shared := sorted(imported & homes):
            return f"it may hold tests of {recipe.name}, as it uses {shared[0].name}"
        if any(source.opaque for source in unread):
            return "it may hold tests of a recipe, and its text does not show of which"
    return None


def _holders(recipe: Recipe) -> tuple[set[str], set[Path]]:
    """The names that stand for the recipe or for a class or mark that has it, and their files."""
    names, files = set(), set()
    for module in list(sys.modules.values()):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if _holds(value, recipe) and (file := _file(module)):
                names.add(name)
                files.add(file)
    return names, files


def _holds(value: object, recipe: Recipe) -> bool:
    # ``isinstance`` would wake the lazy objects of other packages.
    if issubclass(type(value), type) and isinstance(value, type):
        return any(vars(base).get("recipe") is recipe for base in value.__mro__)
    if type(value) is pytest.MarkDecorator:
        return value.kwargs.get("recipe") is recipe
    return value is recipe


def _file(module: object) -> Path | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str):
        return None
    return Path(file) if "-packages" in file else Path(file).resolve()


def _reached(files: Iterable[Path]) -> dict[Path, _Source]:
    """``files``, and the project's own files that they import, directly or not."""
    found: dict[Path, _Source] = {}
    pending = list(files)
    while pending:
        if (file := pending.pop()) not in found:
            found[file] = _read(file)
            pending += filter(_is_own, found[file].imports)
    return found


def _is_own(file: Path) -> bool:
    return not (_INSTALLED & set(file.parts) or any(map(file.is_relative_to, _LIBRARIES)))


def _read(file: Path) -> _Source:
    try:
        tree = ast.parse(file.read_bytes())
    except OSError, SyntaxError, ValueError:
        return _Source({"*"}, opaque=True)
    source = _Source()
    for node in ast.walk(tree):
        for attribute in ("id", "attr", "arg", "name"):
            if isinstance(word := getattr(node, attribute, None), str):
                source.words.add(word)
        if isinstance(node, ast.Import):
            for alias in node.names:
                source.imports.update(_files_of(alias.name, file))
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                name = ".".join(filter(None, (node.module, alias.name)))
                source.imports.update(_files_of(name, file, node.level))
        elif isinstance(node, ast.Call):
            called = getattr(node.func, "attr", getattr(node.func, "id", ""))
            first = node.args[0] if node.args else None
            if called in _IMPORTERS and isinstance(first, ast.Constant):
                name = str(first.value).lstrip(".")
                source.imports.update(_files_of(name, file, len(str(first.value)) - len(name)))
            elif called in _IMPORTERS | _LOADERS:
                source.opaque = True
    return source


def _files_of(name: str, importer: Path, level: int = 0) -> Iterator[Path]:
    """The files that importing ``name`` could run, found without importing anything."""
    parts = name.split(".")
    anywhere = (*importer.parents, *map(Path, sys.path))
    roots = importer.parents[level - 1 : level] if level else anywhere
    for length in range(len(parts) + 1):
        if not level and (file := _file(sys.modules.get(".".join(parts[:length])))):
            yield file
            continue
        for root in roots if length or level else ():
            stem = root.joinpath(*parts[:length])
            for path in (Path(f"{stem}.py"), stem / "__init__.py"):
                with suppress(OSError):
                    if path.is_file():
                        yield path.resolve()
