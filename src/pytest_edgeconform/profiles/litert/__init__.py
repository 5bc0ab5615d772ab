"""What LiteRT refuses, leaves to the CPU or computes wrongly, judged from the file alone.

The GPU rules describe the WebGPU accelerator of ai-edge-litert 2.3.0. ``tools/probe_litert.py``
tries programs on it and compares its verdicts with these.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.profiles.litert import accelerator, conservative, kernels


@dataclass(frozen=True)
class LiteRtProfile:
    title: str
    parts: tuple[Callable[[Model], Iterator[Finding]], ...]

    def findings(self, model: Model) -> list[Finding]:
        return [finding for part in self.parts for finding in part(model)]


CPU = LiteRtProfile("LiteRT kernels 2.3", (kernels.findings,))
ACCELERATOR = LiteRtProfile("accelerator profile 2.3", (accelerator.findings,))
CONSERVATIVE = LiteRtProfile("conservative profile", (accelerator.findings, conservative.findings))


def profile(settings: Mapping[str, object]) -> LiteRtProfile:
    return CONSERVATIVE if settings["profile"] == "conservative" else ACCELERATOR


def cpu_profile(settings: Mapping[str, object]) -> LiteRtProfile:
    return CPU
