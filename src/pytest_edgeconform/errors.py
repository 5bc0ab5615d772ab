"""The errors that front ends show as one message, without a traceback."""

from collections.abc import Iterable

from pytest_edgeconform.names import harmless_lines


class EdgeError(Exception):
    """Something could not be checked. The message gives the cause and what to do."""

    def __str__(self) -> str:
        return harmless_lines(super().__str__())


class UsageError(EdgeError):
    """An option, a recipe or a gate file asks for something that makes no sense."""


class FormatError(EdgeError):
    """A model file or a golden cannot be read, or is past a stated limit."""


class Unavailable(EdgeError):
    """A runtime, driver, device or download that the check needs is not there."""


def install_hint(extra: str) -> str:
    """The command that installs one of this package's extras."""
    return f"pip install 'pytest-edgeconform[{extra}]'"


def unknown(what: str, name: str, valid: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the nearest valid spelling."""
    import difflib

    names = {candidate.lower(): candidate for candidate in sorted(valid)}
    message = f"unknown {what} {name!r}"
    if near := difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.4):
        message += f"; did you mean {names[near[0]]!r}?"
    if len(names) <= 12:
        message += f" (valid: {', '.join(names.values()) or 'none'})"
    return UsageError(message)
