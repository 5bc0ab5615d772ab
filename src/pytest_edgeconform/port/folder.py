"""Puts a port in its folder, and keeps it from replacing anything that a person made there."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pytest_edgeconform.errors import FormatError, UsageError
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.formats.writing import write_files
from pytest_edgeconform.port.script import PIN, SAMPLES
from pytest_edgeconform.releases.records import read_contents


class _Record(msgspec.Struct):
    """What a port has written, by which a later one tells its files from edited ones."""

    source: str
    backend: str
    sha256: dict[str, str]


@dataclass(frozen=True)
class Folder:
    """The places under ``root`` of the port ``name``, of ``source`` to ``backend``."""

    root: Path
    name: str
    source: str
    backend: str

    @property
    def script(self) -> Path:
        return self.root / f"test_{self.name}.py"

    @property
    def snapshots(self) -> Path:
        return self.root / "snapshots" / self.name

    @property
    def release(self) -> Path:
        return self.root / self.name / self.backend

    @property
    def holds_another_backend(self) -> bool:
        record = self._record()
        return record is not None and record.backend != self.backend

    def require_free(self) -> None:
        """Raise unless all that would be replaced is an earlier, unedited port of this source."""
        record, remedy = self._record(), "give another --out or --name, or replace it with --force"
        if record and (record.source, record.backend) != (self.source, self.backend):
            raise UsageError(
                f"{self.script} is the port of {record.source} to {record.backend}; {remedy}"
            )
        hashes = {self.root / name: sha for name, sha in record.sha256.items()} if record else {}
        manifests = (self.snapshots / self.backend).glob("default.json")
        paths = [self.script, self.snapshots / PIN, self.snapshots / SAMPLES, *manifests]
        with suppress(FormatError):
            if record and (contents := read_contents(self.release)):
                hashes |= {self.release / name: one.sha256 for name, one in contents.files.items()}
        if not record:
            paths += self.release.glob("*")
        for path in (*paths, *hashes):
            if path.exists() and not (path.is_file() and sha256_of(path) == hashes.get(path)):
                how = "has been edited" if path in hashes else "is there already"
                raise UsageError(f"{path} {how}, and the port would replace it; {remedy}")

    def write(self, files: Mapping[Path, bytes]) -> None:
        """Write the recipe and its snapshots, all or none."""
        hashes = {
            path.relative_to(self.root).as_posix(): hashlib.sha256(content).hexdigest()
            for path, content in files.items()
        }
        record = msgspec.json.encode(_Record(self.source, self.backend, hashes))
        write_files({**files, self.snapshots / "port.json": msgspec.json.format(record) + b"\n"})

    def _record(self) -> _Record | None:
        try:
            return msgspec.json.decode((self.snapshots / "port.json").read_bytes(), type=_Record)
        except OSError, msgspec.MsgspecError:
            return None
