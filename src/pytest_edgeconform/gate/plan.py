"""The checks that an entry calls for. They follow from the entry, with no file read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_edgeconform.errors import UsageError, unknown
from pytest_edgeconform.gate.entry import Entry


@dataclass(frozen=True, eq=False)
class Check:
    entry: Entry
    name: str
    #: Set on the checks that need the runtime.
    precision: str = ""
    #: The golden or the sample that it compares.
    sample: str = ""

    @property
    def runs(self) -> bool:
        return bool(self.precision)

    @property
    def case(self) -> str:
        """What tells it from the other checks of its name on the same file and backend."""
        precision = self.precision if len(self.entry.backend.precisions) > 1 else ""
        profile = self.entry.settings.get("profile") if self.name == "rules" else ""
        version = self.entry.settings.get("version")
        build = self.entry.settings.get("build")
        parts = (version, build, self.entry.method, profile, precision, self.sample)
        return "-".join(str(part) for part in parts if part)

    @property
    def id(self) -> str:
        return f"{self.name}[{'-'.join(filter(None, (self.entry.backend.name, self.case)))}]"


def checks_of(entry: Entry) -> Iterator[Check]:
    """Cheapest first. A check that does not apply is left out, so nothing is ever skipped."""
    contract = (entry.inputs, entry.outputs, entry.methods, entry.method)
    wanted = {
        "hash": entry.hashes is not None,
        "contract": any(part is not None for part in contract),
        "coverage": True,
        "rules": entry.backend.profile is not None,
        "manifest": entry.manifest is not None,
    }
    yield from (Check(entry, name) for name in wanted if wanted[name])
    for precision in () if entry.static else entry.settings_by_precision():
        yield Check(entry, "load", precision)
        yield from (Check(entry, name, precision, one) for one, name in entry.samples.items())
        if entry.samples and entry.repeat:
            yield Check(entry, "repeat", precision)
        yield Check(entry, "generated", precision)
    if entry.audit and not entry.static:
        yield from (Check(entry, "audit", sample=sample) for sample in entry.samples)
    if entry.require is not None:
        yield Check(entry, "evidence")


def require_known_checks(entry: Entry) -> None:
    """Refuse a known failure that belongs to no check, as it could never go stale."""
    checks = [check for check in checks_of(entry) if check.name != "evidence"]
    for known in entry.known:
        own = [check for check in checks if check.name in known.checks]
        for what, values, valid in (
            ("check", known.checks, {check.name for check in checks}),
            ("precision", filter(None, [known.precision]), {check.precision for check in own}),
            ("golden", known.samples, {check.sample for check in own}),
        ):
            for value in set(values) - valid if known.backend == entry.backend.name else ():
                raise UsageError(f"{known}: {unknown(what, value, valid - {''})}")


def by_file(entries: Iterable[Entry]) -> dict[Path, list[Check]]:
    """The checks of each model file together, so that it is read once and then let go."""
    files: dict[Path, list[Check]] = {}
    for entry in entries:
        files.setdefault(entry.path, []).extend(checks_of(entry))
    return files
