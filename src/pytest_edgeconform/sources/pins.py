"""Pinned snapshots of the Hugging Face hub."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_edgeconform import progress
from pytest_edgeconform.errors import EdgeError, Unavailable, UsageError, install_hint
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.sources.hashing import verify

_CARD = "README.md"
#: What ``pin_for`` pins: configuration, tokenizers and safetensors weights.
_LOADED = (".json", ".safetensors", ".txt", ".model")


class LicenceRefused(EdgeError):
    """The weights' licence is not on the recipe's allow-list, or not the one that is pinned."""


@dataclass(frozen=True)
class Pin:
    """One commit of a hub repo, with the files that the recipe loads from it."""

    repo: str
    revision: str
    #: Each file with its hash; ``None`` pins a file by the commit alone.
    sha256: Mapping[str, str | None]
    #: ``"none"`` if the repo states none. Default: what its model card says. The card, where
    #: it states a licence, must agree.
    licence: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{40}", self.revision):
            raise UsageError(
                f"the revision {self.revision!r} of {self.repo} can move; "
                f"give a full commit hash (`edgeconform pin {self.repo}` prints a pin)"
            )
        for name in self.sha256:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise UsageError(f"the pinned file {name} is outside {self.repo}")

    def resolve(self, local: Path | None, licences: Sequence[str], into: Path) -> None:
        """Check the licence and every hash, and link the files into the folder ``into``.

        A loader is given that folder, so it cannot read a file that is not pinned.
        """
        if self.licence is not None:
            self._allow(self.licence, licences)
        stated = self._card_licence(local)
        if stated is not None or self.licence is None:
            self._allow(stated or "none", licences)
        if stated and self.licence and _contradicts(self.licence, stated):
            raise LicenceRefused(
                f"the pin of {self.repo} gives the licence {self.licence}, but its model card "
                f"says {stated}; correct the pin, or leave its licence out"
            )
        for name, expected in self.sha256.items():
            path = self._file(name, local)
            verify(path, expected, f"{name} of {self.repo}")
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            (into / name).symlink_to(path.resolve())

    def describe(self) -> dict[str, Any]:
        files = {name: sha or "pinned by the commit alone" for name, sha in self.sha256.items()}
        licence = self.licence or "as on the model card"
        return {"repo": self.repo, "revision": self.revision, "files": files, "licence": licence}

    def _allow(self, licence: str, licences: Sequence[str]) -> None:
        if licence.lower() not in map(str.lower, licences):
            raise LicenceRefused(
                f"the licence of {self.repo} is {licence}, and the recipe allows only "
                f"{', '.join(licences)}; choose other weights, or add it to Recipe.licences"
            )

    def _card_licence(self, local: Path | None) -> str | None:
        """What the model card states, or ``None`` if it states nothing or there is none."""
        try:
            return _licence_in(self._file(_CARD, local))
        except Unavailable as error:
            if local is not None:
                return None
            # Offline, a declared licence stands for files that were downloaded without their card.
            if _lacked_by_repo(error.__cause__) or (self.licence is not None and self._cached()):
                return None
            raise

    def _cached(self) -> bool:
        try:
            return all(self._file(name, None, cached_only=True) for name in self.sha256)
        except Unavailable:
            return False

    def _file(self, name: str, local: Path | None, *, cached_only: bool = False) -> Path:
        if local is not None:
            if not (local / name).is_file():
                raise Unavailable(f"the folder {local}, given for {self.repo}, has no {name}")
            return local / name
        hub = _hub()
        try:
            with progress.step(f"downloading {name} of {self.repo}"):
                return Path(
                    hub.hf_hub_download(
                        self.repo, name, revision=self.revision, local_files_only=cached_only
                    )
                )
        except Exception as error:
            raise Unavailable(
                f"cannot get {name} of {self.repo} from the hub or its local cache "
                f"({_gist(error)})\n"
                f"  remedy: name a folder that holds it with --edge-snapshot {self.repo}=DIR"
            ) from error


def pin_for(repo: str, revision: str = "main") -> Pin:
    """Download a repo's current configuration and weights, and return their full pin."""
    hub = _hub()
    try:
        with progress.step(f"downloading {repo}"):
            wanted = [_CARD, *(f"*{suffix}" for suffix in _LOADED)]
            folder = Path(
                hub.snapshot_download(
                    repo, revision=revision, allow_patterns=wanted, ignore_patterns=["*/*"]
                )
            )
    except Exception as error:
        raise Unavailable(f"cannot get {repo} from the hub ({_gist(error)})") from error
    files = {p.name: sha256_of(p) for p in sorted(folder.iterdir()) if p.suffix in _LOADED}
    if not any(name.endswith(".safetensors") for name in files):
        raise UsageError(f"{repo} has no safetensors weights; write its pin by hand")
    licence = _licence_in(folder / _CARD) if (folder / _CARD).exists() else None
    return Pin(repo, folder.name, files, licence or "none")


def _contradicts(declared: str, stated: str) -> bool:
    """A card may name several licences or only a family, such as ``bsd``. ``none`` claims none."""
    declared, stated = declared.lower(), stated.lower()
    if declared in ("none", stated) or stated in ("other", "unknown"):
        return False
    return not any(f"{declared}-".startswith(f"{one}-") for one in stated.split(" and "))


def _lacked_by_repo(error: BaseException | None) -> bool:
    """Whether the hub answered that the repo has no such file, as opposed to not answering."""
    errors = _hub().errors
    return isinstance(error, errors.EntryNotFoundError) and not isinstance(
        error, errors.LocalEntryNotFoundError
    )


def _licence_in(card: Path) -> str | None:
    hub = _hub()
    try:
        licence = (hub.metadata_load(card) or {}).get("license")
    except Exception as error:
        raise EdgeError(f"cannot read the model card {card} ({_gist(error)})") from error
    return " and ".join(licence) if isinstance(licence, list) else licence


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _hub() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import huggingface_hub
    except ImportError as error:
        raise Unavailable(f"pins need huggingface_hub: {install_hint('recipes')}") from error
    return huggingface_hub
