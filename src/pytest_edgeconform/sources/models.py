"""Loads a ``SOURCE``: ``FILE.py:FUNCTION``, a ``.pt2``, or a hub name or folder."""

import re
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch

from pytest_edgeconform.errors import EdgeError, UsageError, unknown
from pytest_edgeconform.formats.files import first_bytes
from pytest_edgeconform.sources import pretrained
from pytest_edgeconform.sources.calls import Call, calls_of
from pytest_edgeconform.sources.original import Original


@dataclass(frozen=True)
class Source:
    """What a user's ``SOURCE`` names. For a hub model, ``path`` holds its name."""

    kind: Literal["function", "pt2", "folder", "hub"]
    path: Path
    function: str = ""

    @classmethod
    def parse(cls, text: str) -> Source:
        file, _, function = text.rpartition(":")
        if file.lower().endswith(".py"):
            return cls("function", Path(file).expanduser(), function)
        if text.lower().endswith(".py"):
            raise UsageError(f"name the function that returns (model, inputs): {text}:FUNCTION")
        path = Path(text).expanduser()
        if text.lower().endswith(".pt2"):
            return cls("pt2", path)
        if text and path.is_dir():
            return cls("folder", path.resolve())
        if path.exists() or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", text):
            raise UsageError(
                f"cannot load {text!r}: it is no folder, hub name, FILE.py:FUNCTION or .pt2"
            )
        return cls("hub", path)

    @property
    def pretrained(self) -> bool:
        """Whether it is a transformers or timm model."""
        return self.kind in ("folder", "hub")

    def __str__(self) -> str:
        return f"{self.path}:{self.function}" if self.function else self.path.as_posix()


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Turn an error of the user's code, or of a library's, into one message after ``what``."""
    try:
        yield
    except EdgeError:
        raise
    # A script that calls ``sys.exit(0)`` must not end the command with the status of a pass.
    except (Exception, SystemExit) as error:
        raise UsageError(f"{what} ({type(error).__name__}: {error})") from error


def load(text: str) -> Original:
    """The model that a ``SOURCE`` names, with samples."""
    source = Source.parse(text)
    if source.kind == "function":
        return of(*with_calls(source))
    with blamed(f"cannot load {text}"):
        if source.pretrained:
            return pretrained.load(text)
        program = _program(source.path)
        if not (calls := _example(program)):
            raise UsageError(f"{text} holds no example inputs; give FILE.py:FUNCTION in its place")
        layered = partial(torch.export.unflatten, program)
        return Original(program.module(), lambda _: calls, 1, layered=layered)


def of(model: torch.nn.Module, calls: list[Call]) -> Original:
    return Original(model, lambda _: calls, len(calls))


def loader(path: str | Path, function: str = "") -> Callable[[], torch.nn.Module]:
    """A recipe's ``load`` for a ``.pt2``, or for a function that returns ``(model, inputs)``.

    ``function`` names it in the Python file at ``path``, which is run only when a test needs it.
    """
    source = Source("function" if function else "pt2", Path(path).absolute(), function)
    return lambda: with_calls(source)[0]


def with_calls(source: Source) -> tuple[torch.nn.Module, list[Call]]:
    """The model of a function or a ``.pt2``, and the inputs that come with it."""
    with blamed(f"cannot load {source}"):
        if source.kind == "function":
            return _from_function(source.path, source.function)
        program = _program(source.path)
        module: Any = program.module(check_guards=False)
        # Its own refuse to run, though its graph has no modes for them to change.
        del module.train, module.eval
        # A stored sample that has any keywords has only keywords, which this check would refuse.
        module.validate_inputs = not all(program.example_inputs or ((),))
        return module, _example(program)


def _from_function(path: Path, function: str) -> tuple[torch.nn.Module, list[Call]]:
    first_bytes(path, "a Python file")
    # As when the file is run: it may import its neighbours, now or inside the model.
    if (folder := str(path.resolve().parent)) not in sys.path[:1]:
        sys.path.insert(0, folder)
    torch.manual_seed(0)
    names = runpy.run_path(str(path), run_name=path.stem)
    if not callable(names.get(function)):
        raise unknown(f"function in {path}:", function, (n for n in names if callable(names[n])))
    made = names[function]()
    if not isinstance(made, tuple | list) or len(made) != 2:
        raise UsageError(f"{function} returns a {type(made).__name__}, expected (model, inputs)")
    if not isinstance(made[0], torch.nn.Module):
        raise UsageError(f"the model is a {type(made[0]).__name__}, expected a torch.nn.Module")
    return made[0], calls_of(made[1])


def _program(path: Path) -> torch.export.ExportedProgram:
    first_bytes(path, "an exported program")
    return torch.export.load(path)


def _example(program: torch.export.ExportedProgram) -> list[Call]:
    args, kwargs = program.example_inputs or ((), {})
    return [Call(tuple(args), kwargs)] if args or kwargs else []
