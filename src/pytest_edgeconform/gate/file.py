"""Turns a gate file into entries, one for each model file and backend."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from pytest_edgeconform import backends, versions
from pytest_edgeconform.checks.contract import Spec
from pytest_edgeconform.checks.findings import Level
from pytest_edgeconform.conformance.evidence import level_named, strongest
from pytest_edgeconform.conformance.known import KnownFailure
from pytest_edgeconform.errors import EdgeError, UsageError
from pytest_edgeconform.gate import schema
from pytest_edgeconform.gate.entry import Entry, golden_names, policy_of
from pytest_edgeconform.gate.paths import expand, portable, relative
from pytest_edgeconform.gate.plan import require_known_checks

if TYPE_CHECKING:
    from pytest_edgeconform.checks.tolerance import Tolerance


@dataclass(frozen=True)
class Overrides:
    """What the options of one run change in every entry."""

    #: Only these backends' entries are kept, if any are named.
    backends: Collection[str] = ()
    #: Each goes to the backends that have a setting of that name.
    settings: Mapping[str, object] = field(default_factory=dict)
    require: Level | None = None
    static: bool = False
    audit: bool = False


def load(path: Path, overrides: Overrides) -> list[Entry]:
    """Raises an ``EdgeError`` that names the table and the cause."""
    entries: list[Entry] = []
    for index, table in enumerate(schema.decode(path)):
        try:
            every = versions.each(table.settings)
            # A version of the run's own replaces the table's whole list.
            for settings in every[:1] if "version" in overrides.settings else every:
                entries += _entries(table, settings, path.parent)
        except EdgeError as error:
            raise UsageError(f"{schema.place_of(path, index)}: {error}") from None
    owners: dict[Path, Entry] = {}
    for entry in entries:
        other = owners.setdefault(entry.manifest, entry) if entry.manifest else entry
        if other.path != entry.path:
            raise UsageError(
                f"{path}: {other.name} and {entry.name} share the manifest {entry.manifest}; "
                "give each its own, with {stem} in the name"
            )
    wanted = {backends.get(name).name for name in overrides.backends}
    kept = [
        _overridden(entry, settings, overrides)
        for entry in entries
        if not wanted or entry.backend.name in wanted
        for settings in versions.each(overrides.settings)
    ]
    compared: dict[tuple[Path, str, str], list[str]] = {}
    for entry in kept:
        methods = compared.setdefault((entry.path, entry.backend.name, entry.version), [])
        methods += [entry.method or "forward"] if entry.goldens else []
    # A table with no golden tries every method itself, as it may ask for another precision.
    return [
        replace(e, elsewhere=compared[e.path, e.backend.name, e.version]) if e.goldens else e
        for e in kept
    ]


def _overridden(entry: Entry, given: Mapping[str, object], overrides: Overrides) -> Entry:
    own = {param.name for param in entry.backend.params}
    settings = {key: value for key, value in given.items() if key in own}
    # A run that was asked to be static, as before a commit, leaves the file's level to a full one.
    own_level = None if overrides.static else entry.require
    return replace(
        entry,
        settings={**entry.settings, **settings},
        precisions=() if "precision" in settings else entry.precisions,
        require=strongest(own_level, overrides.require),
        static=entry.static or overrides.static,
        audit=entry.audit or overrides.audit,
    )


def _from_gate(settings: Mapping[str, object], folder: Path) -> Mapping[str, object]:
    """The app's packages are named from the gate file's folder, as its other paths are."""
    named = settings.get("node_modules")
    return (
        {**settings, "node_modules": folder / Path(str(named)).expanduser()} if named else settings
    )


def _entries(
    table: schema.ArtifactTable, settings: Mapping[str, object], folder: Path
) -> Iterator[Entry]:
    if table.static and table.golden:
        raise UsageError("static = true runs nothing, so its golden would never be compared")
    if not table.golden and (
        table.tolerances or table.nonfinite or table.uncompared or table.audit
    ):
        raise UsageError("tolerances, nonfinite, uncompared and audit need a golden")
    paths = expand(folder, _many(table.path), "path")
    if isinstance(table.sha256, str) and len(paths) > 1:
        raise UsageError(f"one sha256 cannot hold for {len(paths)} files; give a table by path")
    inputs, outputs = _specs(table.inputs), _specs(table.outputs)
    tolerances = [_tolerance(tolerance) for tolerance in table.tolerances]
    listed = _hashes(table.sha256, folder, paths[0])
    for backend in dict.fromkeys(map(backends.get, _many(table.backend))):
        policy = policy_of(backend, structs.asdict(table))
        for path in paths:
            manifest = table.manifest and portable(table.manifest).replace("{stem}", path.stem)
            entry = Entry(
                path=path,
                name=relative(path, folder),
                backend=backend,
                policy=policy,
                settings=_from_gate(settings, folder),
                home=folder,
                precisions=_many(table.precision),
                data=tuple(expand(folder, _many(table.data), "data", path.stem)),
                method=table.method,
                methods=table.methods,
                inputs=inputs,
                outputs=outputs,
                hashes=listed,
                manifest=folder / manifest if manifest else None,
                goldens=golden_names(expand(folder, _many(table.golden), "golden", path.stem)),
                tolerances=tolerances,
                nonfinite=[str(name) for name in table.nonfinite],
                uncompared=[str(name) for name in table.uncompared],
                quantized=table.quantized,
                repeat=table.repeat,
                audit=table.audit,
                static=table.static,
                require=level_named(table.require) if table.require else None,
                known=[_known(known, backend.name) for known in table.known_failures],
            )
            require_known_checks(entry)
            yield entry


def _many(value: str | Sequence[str] | None) -> Sequence[str]:
    return [value] if isinstance(value, str) else value or []


def _specs(specs: schema.Specs | None) -> list[Spec] | None:
    if isinstance(specs, dict):
        return [Spec.parse(text, name) for name, text in specs.items()]
    return None if specs is None else [Spec.parse(text) for text in specs]


def _tolerance(table: schema.ToleranceTable) -> Tolerance:
    from pytest_edgeconform.checks.tolerance import Tolerance

    outputs = [str(name) for name in table.outputs]
    precision = table.precision and table.precision.lower()
    return Tolerance(table.metric, table.limit, table.reason, outputs, precision, table.scale)


def _hashes(
    given: str | Mapping[str, str] | None, folder: Path, only: Path
) -> dict[Path, str] | None:
    if given is None:
        return None
    hashes = (
        {only: given}
        if isinstance(given, str)
        else {folder / portable(name): digest for name, digest in given.items()}
    )
    for path, digest in hashes.items():
        if not os.path.lexists(path):
            raise UsageError(f"sha256 lists {relative(path, folder)}, which does not exist")
        if not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
            raise UsageError(f"sha256 {digest!r} is not 64 hexadecimal digits")
    return {path.resolve(): digest.lower() for path, digest in hashes.items()}


def _known(table: schema.KnownFailureTable, backend: str) -> KnownFailure:
    return KnownFailure(
        backend,
        [table.check.lower()],
        re.escape(table.match),
        table.reason,
        precision=table.precision.lower() or None,
        samples=[table.golden] if table.golden else (),
        max_error=table.max_error,
        rule=table.rule.lower(),
        op=table.op,
        count=table.count,
        versions=_many(table.version),
    )
