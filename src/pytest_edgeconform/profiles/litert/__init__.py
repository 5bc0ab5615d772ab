"""What LiteRT refuses, leaves to the CPU or computes wrongly, judged from the file alone.

The GPU rules describe its WebGPU accelerator. ``tools/probe_litert.py`` tries programs on each
version, and writes which of the rules hold for it to ``profiles/editions``.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.litert import accelerator, conservative, kernels
from pytest_edgeconform.profiles.rule import VersionedProfile


def profile(settings: Mapping[str, Any]) -> VersionedProfile:
    strict = settings["profile"] == "conservative"

    def search(model: Model, edition: Edition) -> Iterator[Finding]:
        yield from accelerator.findings(model, edition, settings["precision"])
        if strict:
            yield from conservative.findings(model)

    return VersionedProfile(f"{settings['profile']} profile", "litert", settings["version"], search)


def web_profile(settings: Mapping[str, Any]) -> VersionedProfile:
    """LiteRT.js has a build of the same accelerator, which is older than its number suggests."""

    def search(model: Model, edition: Edition) -> Iterator[Finding]:
        found = accelerator.findings(model, edition, settings["precision"])
        # The sizes in the rules are a default device's. Only a run can tell another's.
        own = settings["limits"] == "adapter"
        return (f for f in found if not (own and f.rule == "litert.tensor-size"))

    return VersionedProfile("LiteRT.js profile", "litert-web", settings["version"], search)


def cpu_profile(settings: Mapping[str, Any]) -> VersionedProfile:
    return VersionedProfile("LiteRT kernels", "litert", settings["version"], kernels.findings)
