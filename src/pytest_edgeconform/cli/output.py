"""Exit statuses, and printing text that may hold names from a model file."""

import sys

from pytest_edgeconform.names import harmless_lines

CONFORMS, FAULTY, UNCHECKED = 0, 1, 2


def say(text: str = "") -> None:
    """Print so that a name from a file can drive neither the terminal nor a CI runner."""
    print(harmless_lines(text))


def aside(text: str) -> None:
    sys.stdout.flush()
    print(harmless_lines(text), file=sys.stderr)


def complain(text: str) -> None:
    aside(f"edgeconform: {text}")


def say_json(document: object) -> None:
    import json

    # GitHub Actions would obey ``##[`` in the middle of a line; JSON reads this as the same text.
    print(json.dumps(document, indent=2, default=str).replace("##[", r"##\u005b"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
