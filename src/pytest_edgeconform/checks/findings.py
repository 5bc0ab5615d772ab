"""What a check returns, and the one grammar in which it is printed."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from pytest_edgeconform import versions
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats.graph import Node
from pytest_edgeconform.names import harmless, harmless_lines


class Level(StrEnum):
    """How strong the evidence is, weakest first."""

    STATIC = "static"
    REFERENCE = "reference"
    RUNTIME = "runtime"
    DEVICE = "device"

    @property
    def strength(self) -> int:
        return list(Level).index(self)


class Kind(StrEnum):
    """What a finding means for the file."""

    REFUSED = "refused"
    FALLBACK = "fallback"
    WRONG = "wrong"
    POLICY = "policy"
    CONTRACT = "contract"
    MISMATCH = "mismatch"
    #: Neither a pass nor a fault: we cannot judge it.
    UNVERIFIED = "unverified"
    #: Explains another finding of the same result.
    CAUSE = "cause"


_HEADLINES = {
    Kind.REFUSED: "would be refused",
    Kind.FALLBACK: "would not stay on the accelerator",
    Kind.WRONG: "would compute wrong numbers",
    Kind.POLICY: "breaks its policy",
    Kind.CONTRACT: "breaks its contract",
    Kind.MISMATCH: "does not match its reference",
    Kind.UNVERIFIED: "could not be verified",
    Kind.CAUSE: "failed",
}


@dataclass(frozen=True)
class Finding:
    """One fault: what was found and expected, where, and the remedy."""

    kind: Kind
    #: A stable name for known-failure lists and the docs: ``webgpu.layer-norm-bias``.
    rule: str
    message: str
    remedy: str = ""
    #: The name of a rewrite in ``pytest_edgeconform.rewrites`` that cures it.
    rewrite: str = ""
    op: str = ""
    #: The ids of the nodes at fault, and a readable place for each.
    nodes: tuple[str, ...] = ()
    where: tuple[str, ...] = ()

    def at(self, node: Node) -> Finding:
        place = str(node.origin) or f"node {node.id}"
        return replace(self, op=node.op, nodes=(node.id,), where=(place,))

    def lines(self) -> list[str]:
        lines = harmless_lines(self.message).splitlines()
        if self.where:
            more = f", and {len(self.where) - 1} more" if len(self.where) > 1 else ""
            lines.append(f"at {harmless(self.where[0])}{more}")
        cure = f"rewrites.{self.rewrite} is exact" if self.rewrite else ""
        if self.remedy or cure:
            both = f"{self.remedy} ({cure})" if self.remedy and cure else self.remedy or cure
            lines.append(f"remedy: {harmless_lines(both)}")
        return lines


def grouped(findings: Iterable[Finding]) -> list[Finding]:
    """Findings that differ only in their place, merged into one."""
    groups: dict[Finding, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(replace(finding, nodes=(), where=()), []).append(finding)
    return [
        replace(
            key,
            nodes=tuple(node for finding in group for node in finding.nodes),
            where=tuple(place for finding in group for place in finding.where),
        )
        for key, group in groups.items()
    ]


@dataclass(frozen=True)
class Measurement:
    """One metric of one output. ``value`` is ``None`` where it is not a finite number."""

    output: str
    metric: str
    value: float | None
    #: ``None`` for a figure that is reported and not gated.
    limit: float | None = None
    higher_is_better: bool = False
    passed: bool = True
    #: What the output was compared with: ``upstream``, ``eager``, ``golden``.
    against: str = ""


@dataclass(frozen=True)
class Picture:
    """An image for the HTML report."""

    caption: str
    png: bytes


@dataclass
class Result:
    """The outcome of one check of one file or program on one backend."""

    check: str
    subject: str
    backend: str
    #: ``None`` for a check that looks at the PyTorch model and not at a file.
    level: Level | None = None
    findings: list[Finding] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    #: What gave the verdict: a profile and its version, or a runtime and its adapter.
    adapter: str = ""
    #: What tells this result from the check's others: the sample, precision or rewrite.
    case: str = ""
    notes: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    #: The sha256 of the file that was checked, where the check had need of it.
    sha256: str = ""
    #: Facts for reports, in types that JSON can hold.
    details: dict[str, Any] = field(default_factory=dict)
    #: The version of the backend's runtime that the verdict is for.
    version: str = ""

    @property
    def target(self) -> str:
        """The backend with its version: ``litert-gpu 2.5.1``."""
        return f"{self.backend} {self.version}".rstrip()

    @property
    def passed(self) -> bool:
        return not self.findings

    @property
    def faulty(self) -> bool:
        """Whether a fault is proven. A result that is neither this nor passed is unverified."""
        return any(f.kind not in (Kind.UNVERIFIED, Kind.CAUSE) for f in self.findings)

    def describe(self) -> str:
        if self.passed:
            headline = f"passes {self.check}"
        else:
            kinds = {finding.kind for finding in self.findings}
            headline = next(text for kind, text in _HEADLINES.items() if kind in kinds)
        said = not self.version or versions.series(self.version) in self.case + self.adapter
        version = "" if said else f"version {self.version}"
        context = ", ".join(part for part in (self.case, self.adapter, version) if part)
        title = f"{self.subject} {headline} on {self.backend}" + (context and f" ({context})")
        lines = [harmless(title)]
        for finding in grouped(self.findings):
            lines += [f"  {line}" for line in finding.lines()]
        return "\n".join(lines + [f"  note: {harmless_lines(note)}" for note in self.notes])


class Refused(EdgeError):
    """A runtime or a converter would not take the model. This is a verdict, not a mishap."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__("\n".join(line for f in grouped(self.findings) for line in f.lines()))
