"""How a test says which remedy it follows, and is held to that."""

import functools
import os
from dataclasses import dataclass

from pytest_edgeconform.errors import EdgeError
from tests.remedies.inventory import inventory

#: ``make remedies`` sets it. Without it, a GPU's profile stands in for the GPU.
ON_GPU = bool(os.environ.get("EDGECONFORM_REMEDIES_ON_GPU"))
#: Filled as the tests of this folder are imported.
CLAIMS = []


@dataclass(frozen=True)
class Claim:
    """A test's word that it follows the remedy of ``rule``, or the one that ``opens`` so."""

    rule: str = ""
    opens: str = ""
    #: The rewrites with which the test follows it.
    rewrites: tuple[str, ...] = ()

    def __post_init__(self):
        CLAIMS.append(self)

    @property
    def remedies(self):
        """One that names a rewrite is followed only by a test that applies this rewrite."""
        found = [one for one in inventory() if one.text.startswith(self.opens)]
        own = [one for one in found if one.source == self.rule]
        found = own or [one for one in found if self.opens and not one.has_rule]
        if exact := [one for one in found if one.text == self.opens]:
            found = exact
        by_rewrite = [one for one in found if one.rewrite in self.rewrites]
        return by_rewrite or [one for one in found if not one.rewrite]

    def hold(self, failure, *passes):
        """Each is the text that a check prints for its findings, which is empty for a pass."""
        __tracebackhide__ = True
        assert failure, "it passes before the remedy is followed"
        assert self.rule in failure, failure
        for remedy in self.remedies:
            assert remedy.pattern.search(failure), f"{remedy.text!r} is not in:\n{failure}"
        assert passes
        assert not any(passes), "\n".join(passes)


def follows(*openings, rule="", rewrites=()):
    """For a test that yields a failure, and then a pass for each way to follow its remedy."""
    claims = [Claim(rule, opens, rewrites) for opens in openings or [""]]

    def decorate(steps):
        @functools.wraps(steps)
        def test(*args, **kwargs):
            texts = list(steps(*args, **kwargs))
            for claim in claims:
                claim.hold(*texts)

        return test

    return decorate


def printed(findings):
    return "\n".join(f"{one.rule}: {line}" for one in findings for line in one.lines())


def message(function, *args):
    """What a call that raises for a failure says."""
    try:
        function(*args)
    except (AssertionError, EdgeError) as error:
        return str(error)
    return ""


def static_findings(artifact):
    return artifact.check_coverage().findings + artifact.check_rules(static=True).findings
