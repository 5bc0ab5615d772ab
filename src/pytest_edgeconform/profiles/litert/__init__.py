"""What LiteRT refuses, leaves to the CPU or computes wrongly, judged from the file alone.

The GPU rules describe the WebGPU accelerator of ai-edge-litert 2.3.0. ``tools/probe_litert.py``
tries programs on it and compares its verdicts with these.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.profiles.litert import accelerator, conservative, kernels


@dataclass(frozen=True)
class LiteRtProfile:
    title: str
    parts: tuple[Callable[[Model], Iterator[Finding]], ...]

    def findings(self, model: Model) -> list[Finding]:
        return [finding for part in self.parts for finding in part(model)]


def profile(settings: Mapping[str, Any]) -> LiteRtProfile:
    rules = partial(accelerator.findings, precision=settings["precision"])
    if settings["profile"] == "conservative":
        return LiteRtProfile("conservative profile", (rules, conservative.findings))
    return LiteRtProfile("accelerator profile 2.3", (rules,))


def cpu_profile(settings: Mapping[str, Any]) -> LiteRtProfile:
    return LiteRtProfile("LiteRT kernels 2.3", (kernels.findings,))
