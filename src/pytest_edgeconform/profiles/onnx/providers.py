"""The profiles of ONNX Runtime on a GPU: its WebGPU provider, and the two builds for browsers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_edgeconform.checks.findings import Finding
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.onnx import gpu, rules, shape_size
from pytest_edgeconform.profiles.rule import VersionedProfile

PROVIDERS, WEB = "onnx-webgpu", "onnx-web"


@dataclass(frozen=True)
class ProviderProfile(VersionedProfile):
    """ONNX Runtime with its WebGPU provider, which has versions of its own."""

    provider: str

    @property
    def known(self) -> bool:
        return super().known and self._provider.describes(self.provider)

    @property
    def unknown(self) -> str:
        if self._provider.describes(self.provider):
            return super().unknown
        return f"the WebGPU provider {self.provider} (only {', '.join(editions.known(PROVIDERS))})"

    @property
    def title(self) -> str:
        return f"{super().title}, WebGPU provider {self._provider.series}"

    @property
    def _provider(self) -> Edition:
        return editions.nearest(PROVIDERS, self.provider)


def native(version: str, provider: str) -> ProviderProfile:
    own = editions.nearest(PROVIDERS, provider)

    def search(model: Model, edition: Edition) -> Iterator[Finding]:
        yield from shape_size.findings(model, edition)
        yield from gpu.findings(model, edition.facts, {"absent": own.absent, **own.facts})

    return ProviderProfile(rules.TITLE, rules.FAMILY, version, search, provider, absent=own.absent)


def web(settings: Mapping[str, Any]) -> VersionedProfile:
    """The profile of the setting ``build``: ``jsep`` or ``webgpu``."""

    def search(model: Model, edition: Edition) -> Iterator[Finding]:
        yield from shape_size.findings(model, edition)
        yield from gpu.findings(model, web_core(edition), edition.facts[settings["build"]])

    name = f"ONNX Runtime Web ({settings['build']}) profile"
    absent = editions.nearest(WEB, settings["version"]).facts[settings["build"]]["absent"]
    return VersionedProfile(name, WEB, settings["version"], search, absent=absent)


def web_core(edition: Edition) -> rules.Core:
    """A browser's CPU kernels are taken to be those of the nearest ONNX Runtime for Python."""
    limits = {key: edition.facts[key] for key in ("opset", "ir_version")}
    return {**editions.nearest(rules.FAMILY, edition.series).facts, **limits}
