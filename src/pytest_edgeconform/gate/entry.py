"""What is asked of one model file on one backend, whether by a gate file or by the command."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.checks.contract import Spec
from pytest_edgeconform.checks.coverage import require_known_ops
from pytest_edgeconform.checks.findings import Level
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import UsageError, unknown

if TYPE_CHECKING:
    from pytest_edgeconform.checks.tolerance import Tolerance
    from pytest_edgeconform.gate.known import KnownFailure

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_UNITS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}


@dataclass(frozen=True, eq=False)
class Entry:
    path: Path
    #: How ids and messages name the file.
    name: str
    backend: Backend
    policy: Policy
    #: The backend's settings as given, and the precisions to run in if not its default.
    settings: Mapping[str, object] = field(default_factory=dict)
    precisions: Sequence[str] = ()
    data: tuple[Path, ...] = ()
    method: str | None = None
    methods: Sequence[str] | None = None
    inputs: Sequence[Spec] | None = None
    outputs: Sequence[Spec] | None = None
    hashes: Mapping[Path, str] | None = None
    manifest: Path | None = None
    #: By the name that each has in test ids.
    goldens: Mapping[str, Path] = field(default_factory=dict)
    tolerances: Sequence[Tolerance] = ()
    nonfinite: Sequence[str] = ()
    quantized: bool = False
    repeat: bool = True
    audit: bool = False
    static: bool = False
    require: Level | None = None
    known: Sequence[KnownFailure] = ()

    def __post_init__(self) -> None:
        if self.data and self.backend.format != "pte":
            raise UsageError(f"data files go with a .pte; a .{self.backend.format} names its own")
        try:
            self.settings_by_precision()
        except UsageError as error:
            raise UsageError(f"{self.name} on {self.backend.name}: {error}") from None

    def settings_by_precision(self) -> dict[str, dict[str, Any]]:
        overrides = [{"precision": precision} for precision in self.precisions] or [{}]
        resolved = (self.backend.settings({**self.settings, **one}) for one in overrides)
        return {settings["precision"]: settings for settings in resolved}


def policy_for(backend: Backend, options: object) -> Policy:
    """The backend's policy, with the fields that a gate file's table or the command sets."""
    given = {f.name: getattr(options, f.name, None) for f in fields(Policy)}
    changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    for key, format in (("opset", "onnx"), ("max_delegates", "pte")):
        if key in changes and backend.format != format:
            raise UsageError(f"{key} is for .{format} files; {backend.name} runs .{backend.format}")
    for key in changes.keys() & {"banned_ops", "allowed_cpu_ops"}:
        require_known_ops(changes[key], backend.format)
        changes[key] = tuple(changes[key])
    if isinstance(changes.get("max_bytes"), str):
        changes["max_bytes"] = parse_bytes(changes["max_bytes"])
    return replace(backend.policy, **changes)


def settings_for(
    chosen: Sequence[Backend], given: Mapping[str, object]
) -> dict[str, dict[str, object]]:
    """Each backend's share of the settings, by its name. A setting that none has is refused."""
    own = {backend.name: {param.name for param in backend.params} for backend in chosen}
    valid = set().union(*own.values())
    for key in given:
        if key not in valid:
            raise unknown("setting", key, valid)
    return {name: {k: given[k] for k in given if k in keys} for name, keys in own.items()}


def level_named(name: str) -> Level:
    if name.lower() not in list(Level):
        raise unknown("level", name, map(str, Level))
    return Level(name.lower())


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in _UNITS:
        raise UsageError(f"{text!r} is not a size such as 2500000, 2.5 MB or 64 MiB")
    return int(float(match[1]) * _UNITS[match[2]])


def golden_names(paths: Sequence[Path]) -> dict[str, Path]:
    """Each golden under the fewest trailing parts of its path that tell them all apart."""
    paths = list(dict.fromkeys(paths))
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return {Path(*path.parts[-depth:]).as_posix(): path for path in paths}
