"""What a backend needs to know about the software that runs its files."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pytest_edgeconform import versions
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.home import cache_folder

_LOG_LINES = 8


class Runtime(Protocol):
    """A runtime that comes in versions, such as the package ``ai-edge-litert``."""

    @property
    def title(self) -> str:
        """Its name in messages: ``LiteRT``."""
        ...

    @property
    def family(self) -> str:
        """The folder of ``profiles/editions`` that describes its versions, or ``""`` for none."""
        ...

    def installed(self, settings: Mapping[str, Any]) -> list[str]:
        """The versions that can be run here, the default one first. It must be quick."""
        ...

    def install(self, version: str | None) -> str:
        """Put that version in the cache, unless it is here already, and return its full number.

        With no version, any that is here will do, and otherwise it is the newest.
        """
        ...


def runtimes_folder() -> Path:
    return cache_folder() / "runtimes"


def driver_folder() -> Path:
    """Where ``edgeconform install`` puts software Vulkan."""
    return runtimes_folder() / "vulkan"


@runtime_checkable
class Located(Protocol):
    """A runtime of which the app has its own copy, as in ``node_modules``."""

    def locate(self, settings: Mapping[str, Any], near: Iterable[Path]) -> dict[str, Any]:
        """The settings that name the copy which is nearest to the first of these paths with one."""
        ...

    def missing(self, settings: Mapping[str, Any]) -> str:
        """What to tell the user if the settings name a copy that is not there, and else ``""``."""
        ...


def newest_first(folder: Path, marker: str) -> list[str]:
    """The versions that are kept in a folder of the cache, each in a subfolder of its own.

    One counts only while it has the file ``marker``, in which ``{}`` stands for the version. From a
    folder that a cleaner has emptied, the environment's package would be run under that number.
    """
    named = (path.name for path in folder.glob("[0-9]*/"))
    kept = (one for one in named if (folder / one / marker.format(one)).is_file())
    return sorted(kept, key=versions.order, reverse=True)


def keep(partial: Path, version: str) -> None:
    """Make what ``staging`` gave that version's folder, in place of any remains of one."""
    import shutil

    shutil.rmtree(partial.with_name(version), ignore_errors=True)
    partial.rename(partial.with_name(version))


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty place beside the versions in ``folder``, to fill and then rename to one of them.

    One process at a time has it, and what is not renamed is removed.
    """
    import shutil

    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        partial = folder / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def run_installer(what: str, *command: str | Path) -> None:
    """Run pip, npm or the like. If it fails, the error ends with its last lines."""
    import subprocess

    try:
        subprocess.run(
            command, check=True, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except FileNotFoundError:
        raise Unavailable(f"installing {what} needs {command[0]}, which is not on PATH") from None
    except subprocess.CalledProcessError as error:
        tail = "\n".join((error.stderr or error.stdout).splitlines()[-_LOG_LINES:])
        raise Unavailable(f"{what} could not be installed:\n{tail}") from None
