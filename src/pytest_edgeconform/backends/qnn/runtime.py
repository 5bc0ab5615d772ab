"""Qualcomm's AI Runtime, QAIRT, whose version is the setting ``version`` of ``qnn``."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pytest_edgeconform.errors import Unavailable


class Qairt:
    """A ``Runtime`` that is never fetched: it has its own licence, and only the user accepts it."""

    title = "QAIRT"
    family = ""

    def installed(self, settings: Mapping[str, Any]) -> list[str]:
        from pytest_edgeconform.backends.qnn import sdk

        with suppress(Unavailable):
            if not settings.get("simulate") and (version := sdk.find().version()):
                return [version]
        return []

    def install(self, version: str | None) -> str:
        from pytest_edgeconform.backends.qnn import sdk

        found = sdk.find()
        found.require(version)
        return found.version() or "of an unknown version"
