"""What a test's report carries to the controlling process, besides its results."""

from typing import Any

import msgspec

from pytest_edgeconform.releases.records import Release


class Offer(msgspec.Struct, frozen=True):
    """A staged release, and what must hold for it to be published."""

    release: Release
    #: The ids of the tests that must all have passed.
    required: list[str]
    #: Each file that was skipped at import and may hold more such tests, with the reason.
    skipped: list[str]


class Message(msgspec.Struct, frozen=True):
    #: The test's place in the collection.
    order: int
    #: With a variant's first report: the part of its manifest that the recipe declares.
    variant: dict[str, Any] | None = None
    release: Offer | None = None
    #: With a failing variant's last report: the lines that say which rewrites would pass.
    advice: list[str] = []
