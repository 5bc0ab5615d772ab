"""Content hashes of files and arrays."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats.files import sha256_of

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


class HashMismatch(EdgeError):
    """A file is not the one that was pinned."""


def arrays_sha256(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()


def verify(path: Path, expected: str | None, what: str) -> None:
    if expected is not None and (found := sha256_of(path)) != expected.lower():
        raise HashMismatch(
            f"{what} is not the pinned file\n  found sha256 {found}\n  expected     {expected}\n"
            f"  at {path}\n  remedy: fetch it again, or update the pin if the change is meant"
        )
