"""What can be said of a QNN program without running it."""

from collections.abc import Iterator
from dataclasses import dataclass

from pytest_edgeconform import versions
from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.backends.executorch.runtime import RUNTIME
from pytest_edgeconform.backends.qnn import DELEGATE, target
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.qnn import SDK
from pytest_edgeconform.profiles.executorch import every_edition, kernels
from pytest_edgeconform.profiles.rule import Rule, VersionedProfile

_OPAQUE = Rule(
    "qnn.placement", Kind.UNVERIFIED, "", "run the file, with the qnn extra or on a device"
)
_OLDER_SDK = Rule(
    "qnn.older-sdk",
    Kind.REFUSED,
    "an SDK does not load the context binary of a later one",
    "lower it with QNN_SDK_ROOT naming the SDK that you ship, or ship a later SDK",
)


@dataclass(frozen=True)
class Qnn:
    #: The rules of the ExecuTorch around the delegate.
    program: VersionedProfile
    #: The version of QAIRT that the user ships, if it is known.
    sdk: str | None

    @property
    def title(self) -> str:
        return self.program.title

    def findings(self, model: Model) -> list[Finding]:
        findings = [*self.program.findings(model), *self._too_new(model)]
        try:
            target.targets(model)
        except Refused as refusal:
            return findings + refusal.findings
        opaque = _OPAQUE.finding(
            "only Qualcomm's runtime can tell whether the accelerator takes this opaque payload"
        )
        # Ops are known where we lowered the file, and then the SDK has validated each of them.
        return findings + [opaque.at(n) for n in target.calls(model) if not n.origin.hidden]

    def _too_new(self, model: Model) -> Iterator[Finding]:
        shipped = versions.order(self.sdk or "")
        for node in target.calls(model):
            assert node.delegate
            compiled = node.delegate.details.get(SDK) or ""
            # Only the numbers that were given count: 2.53 stands for any 2.53.
            if versions.order(compiled)[: len(shipped)] > shipped:
                found = f"it was compiled with QAIRT {compiled}, and is checked for {self.sdk}"
                yield _OLDER_SDK.finding(found).at(node)


def profile(settings: Settings) -> Qnn:
    delegates = (DELEGATE, "XnnpackBackend") if settings["simulate"] else (DELEGATE,)
    program = kernels(RUNTIME.own() or every_edition()[-1].series, delegates)
    return Qnn(program, settings["version"])
