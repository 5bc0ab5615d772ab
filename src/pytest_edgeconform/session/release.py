"""Stages a build's release in the process that checked it, and sends it to the collector."""

from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.releases import staging
from pytest_edgeconform.session.message import Offer
from pytest_edgeconform.session.results import sent
from pytest_edgeconform.session.settings import options_of
from pytest_edgeconform.session.suites import suites_of


def stage_release(
    item: pytest.Item, build: Build, folder: Path, suite: Any, standard: type
) -> None:
    """Stage ``build`` in ``folder``. ``suite`` is an instance of a subclass of ``standard``."""
    staging.write_tables(build, folder)
    if not options_of(item.config).export_only:
        _require_standard_tests(type(suite), standard)
        suite.write_references(build, folder)
    # An xdist worker may be on another machine.
    release = staging.stage(build, folder, by_content=hasattr(item.config, "workerinput"))
    suites = suites_of(item.config)
    offer = Offer(
        release, suites.required_for_release(build.variant), suites.skipped_files(build.variant)
    )
    sent(item)["release"] = msgspec.to_builtins(offer, builtin_types=(bytes,))


def _require_standard_tests(suite: type, standard: type) -> None:
    for name, test in vars(standard).items():
        if name.startswith("test_") and getattr(suite, name) is not test:
            raise UsageError(f"{suite.__name__} replaces {name}, so it cannot be released")
