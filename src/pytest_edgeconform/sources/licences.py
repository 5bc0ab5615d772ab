"""The licence that a model card states, held against a pin and a recipe's allow-list."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.sources import hub

#: Joins several licences into one text. A card does not say that any one of them is enough.
_AND = " and "


@dataclass(frozen=True)
class Card:
    """What a model card states. Either text may name several licences, or be ``none``."""

    #: Its ``license``, which is ``other`` for one that the hub has no identifier for.
    listed: str = "none"
    #: The same, with its ``license_name`` in the place of ``other``.
    named: str = "none"

    @classmethod
    def read(cls, path: Path) -> Card:
        load = hub.client().metadata_load
        try:
            metadata = load(path) or {}
        except Exception as error:
            raise EdgeError(f"cannot read the model card {path} ({hub.gist(error)})") from error
        listed, names = _texts(metadata.get("license")), _texts(metadata.get("license_name"))
        named = [name for one in listed for name in (names if one == "other" and names else [one])]
        return cls(_AND.join(listed) or "none", _AND.join(named or names) or "none")


def allows(allowed: Sequence[str], licence: str) -> bool:
    """Whether ``allowed`` has the licence, or each of several."""
    known = set(map(str.lower, allowed))
    return licence.lower() in known or known.issuperset(licence.lower().split(_AND))


def contradicts(declared: str, stated: str) -> bool:
    """A card may name several licences or only a family, such as ``bsd``. ``none`` claims none."""
    declared, stated = declared.lower(), stated.lower()
    if declared == "none" or stated in ("none", "other", "unknown"):
        return False
    families = tuple(f"{one}-" for one in stated.split(_AND))
    return not all(f"{one}-".startswith(families) for one in declared.split(_AND))


def _texts(value: object) -> list[str]:
    return [str(one) for one in (value if isinstance(value, list) else [value]) if one]
