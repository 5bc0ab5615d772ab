"""Loads a ``SOURCE``: ``FILE.py:FUNCTION``, a ``.pt2``, or a hub name or folder."""

import runpy
import sys
from functools import partial
from pathlib import Path

import torch

from pytest_edgeconform.errors import EdgeError, UsageError, unknown
from pytest_edgeconform.formats.files import first_bytes
from pytest_edgeconform.sources import pretrained
from pytest_edgeconform.sources.calls import Call, calls_of
from pytest_edgeconform.sources.original import Original


def load(source: str) -> Original:
    """The model that ``source`` names, with samples. Its own errors become one message."""
    file, _, function = source.rpartition(":")
    try:
        if file.lower().endswith(".py"):
            return _from_function(Path(file).expanduser(), function)
        if source.lower().endswith(".py"):
            raise UsageError(f"name the function that returns (model, inputs): {source}:FUNCTION")
        if source.lower().endswith(".pt2"):
            return _from_program(Path(source).expanduser())
        return pretrained.load(source)
    except EdgeError:
        raise
    except Exception as error:
        raise UsageError(f"cannot load {source} ({type(error).__name__}: {error})") from error


def of(model: torch.nn.Module, calls: list[Call]) -> Original:
    return Original(model, lambda _: calls, len(calls))


def _from_function(path: Path, function: str) -> Original:
    first_bytes(path, "a Python file")
    # As when the file is run: it may import its neighbours, now or inside the model.
    sys.path.insert(0, str(path.resolve().parent))
    torch.manual_seed(0)
    names = runpy.run_path(str(path), run_name=path.stem)
    if not callable(names.get(function)):
        raise unknown(f"function in {path}:", function, (n for n in names if callable(names[n])))
    made = names[function]()
    if not isinstance(made, tuple | list) or len(made) != 2:
        raise UsageError(f"{function} returns a {type(made).__name__}, expected (model, inputs)")
    return of(made[0], calls_of(made[1]))


def _from_program(path: Path) -> Original:
    first_bytes(path, "an exported program")
    program = torch.export.load(path)
    if program.example_inputs is None:
        raise UsageError(f"{path} holds no example inputs; give FILE.py:FUNCTION in its place")
    args, kwargs = program.example_inputs
    layered = partial(torch.export.unflatten, program)
    return Original(program.module(), lambda _: [Call(tuple(args), kwargs)], 1, layered=layered)
