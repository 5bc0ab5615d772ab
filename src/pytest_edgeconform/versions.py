"""Version numbers of runtimes, as users write them and as packages carry them."""

import re
from collections.abc import Iterable, Mapping

from pytest_edgeconform.errors import UsageError

#: Numbers, then a suffix of PyPI's or npm's. A range such as 2.5.x would match nothing installed.
_VERSION = r"v?\d+(\.\d+)+(([+-]\w|\.?(a|b|rc|dev|post)\d)[0-9A-Za-z.+-]*)?"
_LONGEST = 64


def parse(text: str) -> str:
    """A version such as ``2.5``, ``2.5.1`` or ``1.8.0.dev20270101``. It is safe in a file name."""
    if len(text) > _LONGEST or not re.fullmatch(_VERSION, text, re.ASCII):
        raise ValueError("write a version with at least two numbers, such as 2.5 or 2.5.1")
    return text.removeprefix("v")


def order(version: str) -> tuple[int, ...]:
    """The leading numbers, for sorting: 2.10 comes after 2.9."""
    return tuple(map(int, re.findall(r"\d+", re.split(r"[^\d.]", version)[0])))


def series(version: str) -> str:
    """The first two numbers. The releases of one series share a profile."""
    return ".".join(map(str, order(version)[:2]))


def matches(version: str, asked: str) -> bool:
    """Whether it is the version that was asked for: 2.5.1 is a 2.5, and 2.50.0 is not."""
    return version == asked or version.startswith((f"{asked}.", f"{asked}+"))


def choose(installed: Iterable[str], asked: str | None) -> str | None:
    """The first installed version that will do, or else the one that was asked for."""
    return next((one for one in installed if not asked or matches(one, asked)), asked)


def each(settings: Mapping[str, object]) -> list[dict[str, object]]:
    """The settings once for each version that they list, as a list or with commas between."""
    given = settings.get("version")
    if isinstance(given, str):
        given = [part.strip() for part in given.split(",")]
    if not isinstance(given, list | tuple):
        return [dict(settings)]
    if not given:
        raise UsageError("version is an empty list, so nothing would be checked")
    distinct = (one for index, one in enumerate(given) if one not in given[:index])
    return [{**settings, "version": one} for one in distinct]
