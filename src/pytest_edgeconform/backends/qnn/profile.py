"""What can be said of a QNN program without running it."""

from dataclasses import dataclass

from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.backends.qnn import DELEGATE, target
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.profiles.executorch import every_edition, kernels
from pytest_edgeconform.profiles.rule import VersionedProfile

_OPAQUE = Finding(
    Kind.UNVERIFIED,
    "qnn.placement",
    "only Qualcomm's runtime can tell whether the accelerator takes this opaque payload",
    "run the file, with the qnn extra or on a device",
)


@dataclass(frozen=True)
class Qnn:
    program: VersionedProfile

    @property
    def title(self) -> str:
        return self.program.title

    def findings(self, model: Model) -> list[Finding]:
        findings = self.program.findings(model)
        try:
            target.targets(model)
        except Refused as refusal:
            return findings + refusal.findings
        # Ops are known where we lowered the file, and then the SDK has validated each of them.
        return findings + [_OPAQUE.at(n) for n in target.calls(model) if not n.origin.hidden]


def profile(settings: Settings) -> Qnn:
    delegates = (DELEGATE, "XnnpackBackend") if settings["simulate"] else (DELEGATE,)
    return Qnn(kernels(RUNTIME.own() or every_edition()[-1].series, delegates))
