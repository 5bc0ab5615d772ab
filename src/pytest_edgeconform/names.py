"""Keeps names as text. They come from model files and goldens, which may come from anyone.

Printed as it is, a name could drive a terminal, break an XML report, or give a command to GitHub
Actions, which obeys a line that starts with ``::`` after any spaces, and ``##[`` anywhere.

A name must stay exact for its runtime and its golden, so it is spelled out only when it is shown.
By then it may be part of a message or a runtime's log that has line breaks of its own. To tell
the two kinds apart, the readers of files pass their names to ``remember``.
"""

import re

_COMMAND = re.compile(r"(?<=##)\[|(?<![^ ]):(?=:)")

_with_line_breaks: set[str] = set()


def remember(name: str) -> str:
    """Returns ``name``, and has ``harmless_lines`` keep it on one line wherever it appears."""
    # A name that is only white space would match every line break of every message.
    if "\n" in name and name.strip():
        _with_line_breaks.add(name)
    return name


def remembered() -> list[str]:
    """What another process must ``remember`` to show this one's messages, the longest first."""
    return sorted(_with_line_breaks, key=lambda name: (-len(name), name))


def harmless(text: str) -> str:
    """One line, with control characters and the start of a CI command spelled out."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    # A ``::`` after any space counts, since wrapping could bring it to the start of a line.
    return _COMMAND.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def harmless_lines(text: str) -> str:
    """``harmless`` for a message of several lines. A line break inside a name starts no line."""
    for name in remembered():
        text = text.replace(name, name.replace("\n", "\\n"))
    return "\n".join(map(harmless, text.split("\n")))
