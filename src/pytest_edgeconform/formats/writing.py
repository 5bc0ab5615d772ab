"""Writes files so that a write that fails, as on a full disk, leaves what was there before."""

import errno
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

#: These stand for a file that a process holds open, which a new file would be cut off from.
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/)|/proc/")


def write_file(path: Path, content: str | bytes) -> None:
    """Make or replace a file, and make its folder. Text is written as UTF-8.

    A file that is replaced keeps its permissions, and a link to it stays a link.
    """
    write_files({path: content})


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """``write_file`` for files that belong together: none is replaced until all are written."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            if _is_stream(path):
                append_file(path, content)
                continue
            target = Path(os.path.realpath(path))
            drafts[path] = target.with_name(f".edgeconform-{os.urandom(8).hex()}.tmp")
            with _blaming(path):
                _write_draft(drafts[path], target, _encoded(content))
        for path, draft in drafts.items():
            with _blaming(path):
                draft.replace(os.path.realpath(path))
    finally:
        for draft in filter(os.path.exists, drafts.values()):
            draft.unlink()


def append_file(path: Path, content: str | bytes) -> None:
    """Add to the end of a file: all of ``content``, or none of it."""
    rest = memoryview(_encoded(content))
    path.parent.mkdir(parents=True, exist_ok=True)
    with _blaming(path), path.open("ab", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except BaseException:
            if not _is_stream(path):
                file.truncate(size)
            raise


def _write_draft(draft: Path, target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("xb") as file:
        if target.exists():
            # Renaming asks only the folder for permission, so it would replace a read-only file.
            if not os.access(target, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            shutil.copymode(target, draft)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _is_stream(path: Path) -> bool:
    return bool(_DESCRIPTOR.match(os.path.abspath(path))) or (path.exists() and not path.is_file())


def _encoded(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Make an error name the user's file, where it would name a draft or no file at all."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
