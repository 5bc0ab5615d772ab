"""Tells a failing suite which list of rewrites would pass."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path

import pytest

from pytest_edgeconform import progress
from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.diagnosis.attempts import gist
from pytest_edgeconform.port.script import listing
from pytest_edgeconform.port.search import Search
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.session.settings import options_of
from pytest_edgeconform.session.standard import standard_checks

#: More rewrites cannot mend these checks, which are about the recipe's own or about its records.
_BEYOND_REWRITES = ("rewrite", "upstream", "manifest", "reproducible", "ablation", "release")


def advice(
    config: pytest.Config, suite: object, build: Build, failed: Sequence[Result]
) -> list[str]:
    """Lines for the summary, from a search for what the ``failed`` results of ``build`` lack.

    Nothing is built unless a rewrite is predicted, or is meant for one of the faults.
    """
    options, variant = options_of(config), build.variant
    failed = [result for result in failed if result.faulty and result.check not in _BEYOND_REWRITES]
    if not failed or options.no_search or variant.prebuilt:
        return []
    plain = replace(
        options,
        ablate=False,
        reproducible=False,
        record_goldens=False,
        reproducer=None,
        report=None,
    )
    with closing(Search(build, partial(standard_checks, suite, plain))) as search:
        try:
            findings = [finding for result in failed for finding in result.findings]
            if not search.has_ideas(findings) or not _first_to_ask(config, str(variant)):
                return []
            progress.say(f"looking for the rewrites that would make {variant} pass")
            return list(_outcome(search))
        except Exception as error:  # The tests have their verdicts, which this must not disturb.
            return [f"no rewrites could be tried on {variant}: {gist(error)}"]


def _outcome(search: Search) -> Iterator[str]:
    best, variant = search.run(), search.first.variant
    if best.build is search.first and best.passed:
        return  # What failed was no standard test.
    if not best.passed:
        left = ", ".join(dict.fromkeys(fault.rule for fault in best.faults))
        tried = dict.fromkeys(one.name for attempt in search.attempts for one in attempt.rewrites)
        if added := [name for name in tried if name in search.reasons]:
            yield f"no list of rewrites was found that makes {variant} pass"
            yield f"  tried {', '.join(added)}; the nearest list leaves {left}"
        return
    yield f"{variant} passes the standard checks with this list, which was built and checked:"
    yield from (f"    {line}" for line in listing(best.rewrites))
    yield "  it needs: from pytest_edgeconform import rewrites"
    if variant.recorded:
        yield "  then record the new manifest with --snapshot-update"


def _first_to_ask(config: pytest.Config, title: str) -> bool:
    """Under xdist several workers see one variant fail. Those of a machine share this folder."""
    if not hasattr(config, "workerinput") or not config.option.basetemp:
        return True
    name = f"edge-advice-{config.workerinput['testrunuid']}-{sha256(title.encode()).hexdigest()}"
    try:
        os.mkdir(Path(config.option.basetemp).parent / name)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True
