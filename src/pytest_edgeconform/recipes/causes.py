"""Says at which stage a build's numbers went wrong, and where in the model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pytest_edgeconform.checks.findings import Finding, Kind

if TYPE_CHECKING:
    from torch.nn import Module

    from pytest_edgeconform.checks.compare import Outputs
    from pytest_edgeconform.recipes.build import Build
    from pytest_edgeconform.rewrites import Rewrite

EXPORT = Finding(
    Kind.CAUSE,
    "stage.export",
    "stage: export. The traced graph does not compute what the module does",
    "look for a branch on the data, or a size or value that tracing took as constant",
)
BEFORE_EXPORT = Finding(
    Kind.CAUSE,
    "stage.rewrite",
    "stage: before export. The file matches its module, and the module is not upstream",
    "see the rewrite and upstream checks of this program",
)


def of_rewrite(
    build: Build, name: str, sample: str, rewrite: Rewrite, model: Module
) -> list[Finding]:
    return []


def of_module(build: Build, name: str, sample: str) -> list[Finding]:
    return []


def of_file(
    build: Build, name: str, sample: str, precision: str, obtained: Outputs
) -> list[Finding]:
    return []
