"""The faults that any input file can have, whatever its format, and its hash."""

import stat
from pathlib import Path

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.names import remember

_LFS_POINTER = b"version https://git-lfs"


def first_bytes(path: Path, what: str) -> bytes:
    """The start of a file that is there, regular, not empty and not a Git LFS pointer.

    ``what`` says what the file should be: ``a model file``.
    """
    for part in path.parts:
        remember(part)
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise FormatError(f"{path} is a folder, not {what}")
        # Opening a pipe would wait for a writer, and a device may never end.
        if not stat.S_ISREG(mode):
            raise FormatError(f"{path} is a pipe, socket or device; {what} must be a regular file")
        with path.open("rb") as file:
            head = file.read(64)
    except FileNotFoundError:
        raise FormatError(_missing(path)) from None
    except OSError as error:
        raise FormatError(f"{path} cannot be read: {error.strerror}") from None
    if not head:
        raise FormatError(f"{path} is empty (0 bytes), not {what}")
    if head.startswith(_LFS_POINTER):
        raise FormatError(f"{path} is a Git LFS pointer, not {what}; fetch it with: git lfs pull")
    return head


def sha256_of(path: Path) -> str:
    import hashlib

    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _missing(path: Path) -> str:
    import difflib

    if path.is_symlink():
        return f"{path} is a link to {path.readlink()}, which does not exist"
    siblings = {other.name.lower(): other.name for other in path.parent.glob("*")}
    near = difflib.get_close_matches(path.name.lower(), siblings, n=1)
    return f"{path} does not exist" + (f"; did you mean {siblings[near[0]]!r}?" if near else "")
