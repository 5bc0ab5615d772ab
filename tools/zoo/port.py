"""Makes a model's file with `port`."""

import importlib
import json
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch

import pytest_edgeconform
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.runtimes.base import runtimes_folder
from tools.zoo.models import Model


def warm(backend: Backend) -> None:
    """Do the imports that every model shares, so that each fork starts with them done."""
    importlib.import_module("pytest_edgeconform.porting")
    backend.load_lowerer().preload(backend.settings())
    torch.export.export(torch.nn.Linear(4, 4), (torch.ones(1, 4),)).run_decompositions()


def make(model: Model, backend: Backend, folder: Path) -> Path:
    """Port it into ``folder``, with no lowered file in the cache, and return the released file."""
    with tempfile.TemporaryDirectory() as cache:
        Path(cache, "runtimes").symlink_to(runtimes_folder().absolute())
        with patch.dict(os.environ, EDGECONFORM_CACHE=cache):
            pytest_edgeconform.port(
                model.source, backend=backend.name, precision="fp32", out=folder / "out"
            )
    releases = [report.parent for report in folder.rglob("validation.json")]
    files = [file for release in releases for file in release.glob(f"*.{backend.format}")]
    if len(files) != 1:
        raise EdgeError(f"{len(files)} files were released")
    return files[0]


def rewrites(file: Path) -> list[str]:
    """The names of the rewrites that a released file was made with."""
    recipe = json.loads(file.with_name("recipe.json").read_text())
    return [rewrite["name"] for rewrite in recipe["rewrites"]]
