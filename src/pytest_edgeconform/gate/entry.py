"""What is asked of one model file on one backend, by a gate file, the command or an assertion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.checks.contract import Spec
from pytest_edgeconform.checks.findings import Level
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.conformance.known import KnownFailure
from pytest_edgeconform.conformance.policy import FIELDS, policy_for
from pytest_edgeconform.errors import UsageError, unknown

if TYPE_CHECKING:
    from pytest_edgeconform.checks.tolerance import Tolerance
    from pytest_edgeconform.sources.original import Original


@dataclass(frozen=True, eq=False)
class Entry:
    path: Path
    #: How ids and messages name the file.
    name: str
    backend: Backend
    policy: Policy
    #: The backend's settings as given, with one version at most, and the precisions to run in
    #: if not its default.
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
    #: The PyTorch model that the file must match, with its samples.
    original: Original | None = None
    #: The methods that other entries of the same file and backend have goldens for.
    elsewhere: Sequence[str] = ()
    uncompared: Sequence[str] = ()
    tolerances: Sequence[Tolerance] = ()
    nonfinite: Sequence[str] = ()
    quantized: bool = False
    repeat: bool = True
    audit: bool = False
    static: bool = False
    require: Level | None = None
    known: Sequence[KnownFailure] = ()
    #: The folder of the gate file that lists it.
    home: Path | None = None

    def __post_init__(self) -> None:
        if self.data and self.backend.format != "pte":
            raise UsageError(f"data files go with a .pte; a .{self.backend.format} names its own")
        try:
            self.settings_by_precision()
        except UsageError as error:
            raise UsageError(f"{self.name} on {self.backend.name}: {error}") from None

    @property
    def version(self) -> str:
        """That of the runtime which it is checked for."""
        first, *_ = self.settings_by_precision().values()
        return first["version"] or ""

    @property
    def samples(self) -> dict[str, str]:
        """The name of everything that the file is compared with, and of the check that does it."""
        own = dict.fromkeys(self.original.names, "shipped") if self.original else {}
        return dict.fromkeys(self.goldens, "golden") | own

    def settings_by_precision(self) -> dict[str, dict[str, Any]]:
        overrides = [{"precision": precision} for precision in self.precisions] or [{}]
        near = [self.path.parent, *filter(None, [self.home])]
        resolved = (self.backend.settings({**self.settings, **one}, near) for one in overrides)
        return {settings["precision"]: settings for settings in resolved}


def policy_of(backend: Backend, options: Mapping[str, Any]) -> Policy:
    """The backend's policy, with the fields that a gate file's table or the command sets."""
    return policy_for(backend, {k: options[k] for k in FIELDS if options.get(k) is not None})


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


def golden_names(paths: Sequence[Path]) -> dict[str, Path]:
    """Each golden under the fewest trailing parts of its path that tell them all apart."""
    paths = list(dict.fromkeys(paths))
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return {Path(*path.parts[-depth:]).as_posix(): path for path in paths}
