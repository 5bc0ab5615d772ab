"""Exit statuses, and printing text that may hold names from a model file."""

from __future__ import annotations

import sys

CONFORMS, FAULTY, UNCHECKED = 0, 1, 2

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if code != 10}


def say(text: str = "") -> None:
    """Print with control characters escaped, so that a file cannot drive the terminal."""
    print(text.translate(_CONTROLS))


def aside(text: str) -> None:
    sys.stdout.flush()
    print(text.translate(_CONTROLS), file=sys.stderr)


def complain(text: str) -> None:
    aside(f"edgeconform: {text}")


def say_json(document: object) -> None:
    import json

    print(json.dumps(document, indent=2, default=str))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
