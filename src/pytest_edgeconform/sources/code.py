"""Upstream source, pinned by commit and verified by content like weights."""

import hashlib
import http.client
import importlib.metadata
import re
import shutil
import tarfile
import tempfile
import urllib.request
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import filelock

from pytest_edgeconform import progress
from pytest_edgeconform.errors import Unavailable, UsageError
from pytest_edgeconform.home import cache_folder
from pytest_edgeconform.sources.hashing import HashMismatch

_TIMEOUT = 30


@dataclass(frozen=True)
class CodePin:
    """The files and folders ``paths``, below the folder ``root`` of a GitHub repository."""

    repo: str
    commit: str
    #: Of ``sha256sum``'s lines for those files, sorted by path. A mismatch shows the value.
    sha256: str
    paths: Sequence[str]
    root: str = ""
    licence: str = ""
    #: An installed distribution with the same files, read in place of a download.
    distribution: str = ""
    host: str = "https://github.com"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{40}", self.commit):
            raise UsageError(f"pin {self.repo} by a full commit hash, not {self.commit!r}")
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):
            raise UsageError(f"the sha256 of {self.repo} must be 64 hexadecimal digits")

    def describe(self) -> dict[str, object]:
        paths = [str(PurePosixPath(self.root, path)) for path in self.paths]
        pinned = {"repo": self.repo, "commit": self.commit, "sha256": self.sha256}
        return {**pinned, "paths": paths, "licence": self.licence or "not stated"}

    def resolve(self, local: Path | None = None, cache: Path | None = None) -> Path:
        """A folder with the verified files and no other, from the checkout ``local`` if given."""
        home = (cache or cache_folder()) / "code"
        folder = home / self.sha256
        files = self._on_this_machine(local)
        home.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if content_hash(read_sources(folder, ["."])) != self.sha256:
                _store(files or self._verified(self._download(), self._url), folder)
        return folder

    @property
    def _url(self) -> str:
        return f"{self.host}/{self.repo}/archive/{self.commit}.tar.gz"

    def _on_this_machine(self, local: Path | None) -> dict[str, bytes]:
        if local:
            return self._verified(read_sources(local / self.root, self.paths), str(local))
        if not self.distribution:
            return {}
        try:
            installed = Path(
                str(importlib.metadata.distribution(self.distribution).locate_file(""))
            )
        except importlib.metadata.PackageNotFoundError:
            raise Unavailable(
                f"the code of {self.repo} is not here: pass --edge-snapshot {self.repo}=DIR for a "
                f"checkout, or run: pip install --no-deps --ignore-requires-python "
                f"{self.distribution}"
            ) from None
        return self._verified(
            read_sources(installed, self.paths), f"the installed {self.distribution}"
        )

    def _download(self) -> dict[str, bytes]:
        wanted = [PurePosixPath(self.root, path) for path in self.paths]
        files = {}
        try:
            with (
                progress.step(f"downloading {self.repo}"),
                urllib.request.urlopen(self._url, timeout=_TIMEOUT) as response,
                tarfile.open(fileobj=response, mode="r|gz") as archive,
            ):
                for member in archive:
                    path = PurePosixPath(member.name.partition("/")[2])
                    pinned = member.isfile() and any(map(path.is_relative_to, wanted))
                    if pinned and _counts(path) and (content := archive.extractfile(member)):
                        files[str(path.relative_to(self.root))] = content.read()
        except (
            OSError,
            EOFError,
            http.client.HTTPException,
            tarfile.TarError,
            zlib.error,
        ) as error:
            raise Unavailable(
                f"cannot download {self._url} ({error}); pass --edge-snapshot {self.repo}=DIR for "
                "a checkout of that commit, or --edge-standin if the recipe has a stand-in"
            ) from error
        return files

    def _verified(self, files: dict[str, bytes], source: str) -> dict[str, bytes]:
        found = content_hash(files)
        if found != self.sha256:
            raise HashMismatch(
                f"{source} is not {self.repo} at {self.commit}: the {len(files)} files in "
                f"{', '.join(self.paths)} hash to {found}, expected {self.sha256}; check out that "
                "commit with no local change, or update the pin"
            )
        return files


def content_hash(files: Mapping[str, bytes]) -> str:
    lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _counts(path: PurePosixPath) -> bool:
    """Whether a file is source, and not left there by Python, git or a file browser."""
    return not any(part == "__pycache__" or part.startswith(".") for part in path.parts)


def read_sources(folder: Path, paths: Sequence[str]) -> dict[str, bytes]:
    found = (file for path in paths for file in (folder / path, *(folder / path).rglob("*")))
    names = {file.relative_to(folder).as_posix(): file for file in found if file.is_file()}
    return {name: f.read_bytes() for name, f in names.items() if _counts(PurePosixPath(name))}


def _store(files: Mapping[str, bytes], folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
