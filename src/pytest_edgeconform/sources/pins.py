"""Pinned snapshots of the Hugging Face hub."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_edgeconform import progress
from pytest_edgeconform.errors import EdgeError, Unavailable, UsageError
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.sources import hub
from pytest_edgeconform.sources.hashing import verify
from pytest_edgeconform.sources.licences import Card, allows, contradicts

CARD = "README.md"
#: What ``pin_for`` pins: configuration, tokenizers, chat templates and safetensors weights.
LOADED = (".json", ".safetensors", ".txt", ".model", ".spm", ".tiktoken", ".codes", ".jinja")
#: The weights, whole or in shards, that it pins in a folder with no safetensors.
PICKLED = ("pytorch_model*.bin", "diffusion_pytorch_model*.bin")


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
    #: it states a licence, must agree. Several are written ``"mit and apache-2.0"``.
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
        self._check_licence(local, licences)
        for name, expected in self.sha256.items():
            path = self._file(name, local)
            verify(path, expected, f"{name} of {self.repo}")
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            (into / name).symlink_to(path.resolve())

    def describe(self) -> dict[str, Any]:
        files = {name: sha or "pinned by the commit alone" for name, sha in self.sha256.items()}
        licence = self.licence or "as on the model card"
        return {"repo": self.repo, "revision": self.revision, "files": files, "licence": licence}

    def _check_licence(self, local: Path | None, licences: Sequence[str]) -> None:
        if self.licence is not None:
            self._allow(self.licence, licences)
        card = self._card(local)
        # A recipe may allow a licence by its own name, or as "other".
        stated = card.listed if allows(licences, card.listed) else card.named
        if stated != "none" or self.licence is None:
            self._allow(stated, licences)
        if (
            self.licence
            and contradicts(self.licence, stated)
            and contradicts(self.licence, card.named)
        ):
            raise LicenceRefused(
                f"the pin of {self.repo} gives the licence {self.licence}, but its model card "
                f"says {card.named}; correct the pin, or leave its licence out"
            )

    def _allow(self, licence: str, licences: Sequence[str]) -> None:
        if allows(licences, licence):
            return
        fault, remedy = f"the licence of {self.repo} is {licence}", "add it to Recipe.licences"
        if licence == "none":
            fault += " (no model card states one)"
            remedy = (
                'give the Pin the licence that its authors state, or add "none" to Recipe.licences'
            )
        raise LicenceRefused(
            f"{fault}, and the recipe allows only {', '.join(licences)}; "
            f"choose other weights, or {remedy}"
        )

    def _card(self, local: Path | None) -> Card:
        try:
            return Card.read(self._file(CARD, local))
        except Unavailable as error:
            if local is not None or hub.lacks(self.repo, self.revision, CARD, error.__cause__):
                return Card()
            # Offline, a declared licence stands for files that were downloaded without their card.
            if self.licence is not None and self._cached():
                return Card()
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
        download = hub.client().hf_hub_download
        try:
            with progress.step(f"downloading {name} of {self.repo}"):
                return Path(
                    download(self.repo, name, revision=self.revision, local_files_only=cached_only)
                )
        except Exception as error:
            raise Unavailable(
                f"cannot get {name} of {self.repo} from the hub or its local cache "
                f"{hub.explain(error, self.repo)}\n"
                f"  remedy: name a folder that holds it with --edge-snapshot {self.repo}=DIR"
            ) from error


def pin_for(repo: str, revision: str = "main") -> Pin:
    """Download a repo's current configuration, tokenizers and weights, and return their full pin.

    Subfolders and every shard are included. ``revision`` is a branch, a tag or a commit.
    """
    wanted = [f"*{suffix}" for suffix in LOADED]
    root = _snapshot(repo, revision, wanted)
    files = [path for path in root.rglob("*") if path.suffix in LOADED and path.is_file()]
    safe = {path.parent for path in files if path.suffix == ".safetensors"}
    pickled: list[Path] = []
    if rest := {root, *(path.parent for path in files)} - safe:
        places = [Path(glob.escape(str(folder.relative_to(root)))) for folder in rest]
        more = [(place / name).as_posix() for place in places for name in PICKLED]
        _snapshot(repo, root.name, wanted + more)
        pickled = [path for folder in rest for name in PICKLED for path in folder.glob(name)]
    if not safe and not pickled:
        raise UsageError(
            f"{repo} has no safetensors weights and no pytorch_model.bin; write its pin by hand"
        )
    hashes = {p.relative_to(root).as_posix(): sha256_of(p) for p in sorted(files + pickled)}
    card = Card.read(root / CARD) if (root / CARD).exists() else Card()
    return Pin(repo, root.name, hashes, card.named)


def _snapshot(repo: str, revision: str, patterns: list[str]) -> Path:
    """The folder of the commit in the hub's cache, with the card and the files that match."""
    download = hub.client().snapshot_download
    try:
        with progress.step(f"downloading {repo}"):
            return Path(download(repo, revision=revision, allow_patterns=[CARD, *patterns]))
    except Exception as error:
        raise Unavailable(f"cannot get {repo} from the hub {hub.explain(error, repo)}") from error
