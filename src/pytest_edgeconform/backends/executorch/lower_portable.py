"""Lowers with no delegate, so that every op runs on a CPU kernel."""

from __future__ import annotations

from pytest_edgeconform.backends.base import Job, Settings
from pytest_edgeconform.backends.executorch import lowering
from pytest_edgeconform.formats.graph import Origin

TOOLCHAIN = lowering.TOOLCHAIN


def preload(settings: Settings) -> None:
    """Importing this module is all the work that lowerings share."""


def lower(job: Job) -> dict[str, Origin]:
    return lowering.lower(job, [])
