"""Lowers a module of one input and one output, for a program that tests a backend itself."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch

from pytest_edgeconform.backends.base import Backend, Job, Settings

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


def lower(
    backend: Backend, settings: Settings, module: torch.nn.Module, x: Array, path: Path
) -> None:
    """Write ``path``, calibrated on ``x``. Lowering changes its process, so call it in a worker."""
    lowerer = backend.load_lowerer()
    lowerer.preload(settings)
    job = Job(
        program=torch.export.export(module.eval(), (torch.tensor(x),)),
        module=module,
        input_names=("x",),
        output_names=("y",),
        dynamic_axes=({},),
        dynamic_ranges={},
        settings=settings,
        calibration=[[x]],
        path=path,
    )
    lowerer.lower(job)
