"""Makes a model's file the stock way, with no rewrite."""

import importlib
import tempfile
from pathlib import Path

import torch

from pytest_edgeconform.backends.base import Backend, Job
from tools.zoo import stock_script
from tools.zoo.models import Model


def warm(backend: Backend) -> None:
    """Do the work that every model shares, so that each fork starts with it done."""
    if backend.format == "tflite":
        # A conversion starts threads, which a fork would lose.
        importlib.import_module("litert_torch")
        return
    backend.load_lowerer().preload(backend.settings())
    with tempfile.TemporaryDirectory() as folder:
        _lower(torch.nn.Linear(4, 4), {"input": torch.ones(1, 4)}, backend, Path(folder, "warm"))


def make(model: Model, backend: Backend, folder: Path) -> Path:
    """Export and lower it into ``folder``, and return the file."""
    path = folder / f"{model.name}.{backend.format}"
    _lower(*model.make(), backend, path)
    return path


def rewrites(file: Path) -> list[str]:
    """Stock export uses none."""
    return []


def _lower(model, inputs, backend: Backend, path: Path) -> None:
    module, args = stock_script.Flat(model, inputs).eval(), tuple(inputs.values())
    if backend.format != "pte":
        stock_script.lower(module, args, backend.name, path)
        return
    # Our lowerer writes the bytes of stock lowering in a fraction of the time.
    program = torch.export.export(module, args)
    outputs = tuple(map(str, program.graph_signature.user_outputs))
    static = ({},) * len(args)
    job = Job(program, module, tuple(inputs), outputs, static, {}, backend.settings(), (), path)
    backend.load_lowerer().lower(job)
