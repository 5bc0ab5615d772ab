"""What the steps of a build share: their surroundings, and how a failed one stops the rest."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pytest_edgeconform.checks.findings import Refused, Result
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.recipes.cache import Cache
from pytest_edgeconform.recipes.pristine import Pristine
from pytest_edgeconform.recipes.variant import Variant


class Blocked(EdgeError):
    """A step failed, so the checks that need it cannot be made. ``result`` is that step's."""

    def __init__(self, result: Result) -> None:
        self.result = result
        super().__init__(result.describe())


@dataclass(frozen=True)
class Workplace:
    """What a build takes from the run, as opposed to from its recipe."""

    cache: Cache = field(default_factory=Cache)
    #: Local copies of pinned repos.
    folders: Mapping[str, Path] = field(default_factory=dict)
    #: The seconds that one lowering, or one run of upstream, may take.
    timeout: float = 3600
    #: The state from which references are computed. Default: that in which the build loads.
    pristine: Pristine | None = None


def result_for(variant: Variant, check: str, name: str | None = None, case: str = "") -> Result:
    """An empty result about the program ``name``, or about the whole variant."""
    subject = variant.subject(variant.program(name) if name else None)
    return Result(check, subject, variant.backend.name, case=case, version=variant.version)


@contextmanager
def blocking(variant: Variant, check: str, name: str, case: str = "") -> Iterator[None]:
    """Turn a refusal inside the block into the result of the step ``check``."""
    try:
        yield
    except Refused as refusal:
        result = result_for(variant, check, name, case)
        result.findings += refusal.findings
        raise Blocked(result) from refusal
