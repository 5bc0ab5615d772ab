"""What a converter that runs the model itself can see, beyond its exported graph."""

import inspect
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from pytest_edgeconform.formats.files import sha256_of

_PLAIN = bool | int | float | str | None
_INSTALLED = {"site-packages", "dist-packages"}


def beyond_the_graph(model: torch.nn.Module) -> Iterator[str]:
    """The modules' plain attributes, and the hashes of the files that their code comes from."""
    for module in model.modules():
        yield repr([(name, value) for name, value in vars(module).items() if _is_plain(value)])
    yield from sorted(map(sha256_of, _files(model)))


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    # transformers keeps the folder that it loaded from, which is new in each run.
    return isinstance(value, _PLAIN) and not (isinstance(value, str) and os.path.isabs(value))


def _files(model: torch.nn.Module) -> set[Path]:
    """Imports are followed through the user's own files, and not through installed packages."""
    pending: list[object] = [
        value for part in model.modules() for value in (*type(part).__mro__, *vars(part).values())
    ]
    libraries, names = (Path(inspect.__file__).parent, Path(__file__).parents[1]), set()
    files = set()
    while pending:
        value = pending.pop()
        value = value.func if isinstance(value, partial) else value
        source = inspect.getmodule(value) if callable(value) or inspect.ismodule(value) else None
        if source is None or source.__name__ in names:
            continue
        names.add(source.__name__)
        file = Path(vars(source).get("__file__") or "")
        if not file.is_file():
            continue
        if _INSTALLED & set(file.parts):
            files.add(file)
        elif not any(map(file.is_relative_to, libraries)):
            files.add(file)
            # pytest adds its own, under names that start with @.
            pending += [one for name, one in vars(source).items() if name.isidentifier()]
    return files
