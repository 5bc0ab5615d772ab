"""The pin and the samples that ``edgeconform port`` stores beside a recipe."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.sources.licences import Card
from pytest_edgeconform.sources.pins import CARD, LOADED, PICKLED, Pin


@dataclass(frozen=True)
class FolderPin(Pin):
    """The files of a model in a folder, where a ``Pin`` has those of a commit on the hub."""

    folder: str = "."

    @classmethod
    def of(cls, folder: Path) -> FolderPin:
        """Pin what ``pin_for`` would. The revision is a hash of the files' hashes."""
        files = [path for path in folder.iterdir() if path.suffix in LOADED and path.is_file()]
        if not any(path.suffix == ".safetensors" for path in files):
            files += [path for name in PICKLED for path in folder.glob(name)]
        hashes = {path.name: sha256_of(path) for path in sorted(files)}
        revision = hashlib.sha256(msgspec.json.encode(hashes)).hexdigest()[:40]
        card = Card.read(folder / CARD) if (folder / CARD).exists() else Card()
        return cls(folder.name, revision, hashes, card.named, str(folder))

    def resolve(self, local: Path | None, licences: Sequence[str], into: Path) -> None:
        super().resolve(local or Path(self.folder), licences, into)


def pin_bytes(pin: Pin) -> bytes:
    return msgspec.json.format(msgspec.json.encode(pin)) + b"\n"


def read_pin(path: str | Path) -> Pin:
    """The pin in a JSON file that has its fields. A ``folder`` there is relative to the file."""
    try:
        fields = msgspec.json.decode(Path(path).read_bytes(), type=dict[str, Any])
        if "folder" in fields:
            fields["folder"] = str(Path(path).parent / fields["folder"])
        return msgspec.convert(fields, FolderPin if "folder" in fields else Pin)
    except (OSError, TypeError, msgspec.MsgspecError) as error:
        raise UsageError(f"cannot read the pin {path}: {error}") from error


def samples_bytes(samples: Mapping[str, Any]) -> bytes:
    """What ``read_samples`` reads back. Raises for samples that are more than plain data."""
    stream = io.BytesIO()
    try:
        torch.save(dict(samples), stream)
        torch.load(io.BytesIO(stream.getvalue()), weights_only=True)
    except Exception as error:
        raise UsageError(
            "the inputs hold something other than tensors, numbers, text, and lists, tuples and "
            "dicts of those; wrap the model in a module that makes the rest itself"
        ) from error
    return stream.getvalue()


def read_samples(path: str | Path) -> dict[str, Any]:
    """The samples, by name, in a file that ``torch.save`` wrote. No code in the file is run."""
    try:
        return dict(torch.load(path, weights_only=True))
    except Exception as error:
        gist = str(error).strip().partition("\n")[0]
        raise UsageError(f"cannot read the samples {path}: {gist}") from error
