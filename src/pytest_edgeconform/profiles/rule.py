"""A rule, and a profile: the rules of one runtime at one version."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Model, Node
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.editions import Edition

#: Every rule by id, filled as the profiles are imported.
RULES: dict[str, Rule] = {}


@dataclass(frozen=True)
class Rule:
    """One way in which a runtime fails."""

    #: A stable name for known-failure lists and the manual: ``webgpu.layer-norm-bias``.
    id: str
    kind: Kind
    #: What the runtime then does, as a clause: ``this runtime ignores the weight``.
    consequence: str
    remedy: str
    #: The name of a rewrite in ``pytest_edgeconform.rewrites`` that cures it.
    rewrite: str = ""

    def __post_init__(self) -> None:
        RULES.setdefault(self.id, self)

    def versions(self, family: str) -> list[str]:
        """The series of that family of runtimes for which the rule holds."""
        every = (editions.nearest(family, series) for series in editions.known(family))
        return [edition.series for edition in every if edition.holds(self.id)]

    def finding(self, found: str) -> Finding:
        """For a fault of the whole file."""
        message = f"{found}; {self.consequence}" if self.consequence else found
        return Finding(self.kind, self.id, message, self.remedy, self.rewrite)

    def at(self, node: Node, found: str) -> Finding:
        """``found`` follows the op's name: ``has a weight and no bias``."""
        return self.finding(f"{node.op} {found}").at(node)


@dataclass(frozen=True)
class VersionedProfile:
    """The rules of the edition that is nearest to the version that the user ships."""

    name: str
    family: str
    version: str
    #: Where one rule hides the next, this must itself leave out those that do not hold.
    search: Callable[[Model, Edition], Iterable[Finding]]
    #: The rules that do not hold for the build or the provider, whatever the edition says.
    absent: Collection[str] = field(default=(), kw_only=True)

    @property
    def edition(self) -> Edition:
        return editions.nearest(self.family, self.version)

    @property
    def known(self) -> bool:
        return self.edition.describes(self.version)

    @property
    def unknown(self) -> str:
        if self.known:
            return ""
        return f"version {self.version} (only {', '.join(editions.known(self.family))})"

    @property
    def title(self) -> str:
        basis = ", read and not run" if self.edition.basis == "read" else ""
        return f"{self.name} {self.edition.series}{basis}"

    def holds(self, rule: str) -> bool:
        """Whether this version of the runtime has that fault, or that case of it."""
        return self.edition.holds(rule) and rule not in self.absent

    def findings(self, model: Model) -> list[Finding]:
        return [f for f in self.search(model, self.edition) if self.edition.holds(f.rule)]
