"""A remedy with no test that follows it fails here. See "Adding a remedy" in docs/diagnosis.md."""

import importlib
import pkgutil

import pytest

from pytest_edgeconform import rewrites
from pytest_edgeconform.profiles.rule import RULES
from tests import remedies
from tests.remedies.following import CLAIMS, Claim
from tests.remedies.inventory import GAP, PACKAGE, in_source, inventory

#: Tests that follow a remedy beside the costly files that they share with others.
ELSEWHERE = ("tests.qnn.test_remedies", "tests.rewrites.graph.fp16.test_choice")


@pytest.fixture(scope="module")
def claims():
    for module in pkgutil.iter_modules(remedies.__path__, f"{remedies.__name__}."):
        importlib.import_module(module.name)
    for name in ELSEWHERE:
        importlib.import_module(name)
    return list(CLAIMS)


def test_every_remedy_is_followed(claims):
    followed = {remedy for claim in claims for remedy in claim.remedies}
    assert sorted(inventory() - followed) == []


def test_no_test_claims_more_than_one_remedy(claims):
    assert [claim for claim in claims if len({one.text for one in claim.remedies}) > 1] == []


def test_every_rule_has_a_remedy():
    assert {name.partition("/")[0] for name in RULES} <= {one.source for one in inventory()}


def test_every_rewrite_that_a_finding_names_is_applied(claims):
    names = {name for path in PACKAGE.rglob("*.py") for name in in_source(path, "rewrite")}
    names |= {remedy.rewrite for remedy in inventory() if remedy.rewrite}
    assert names <= set(rewrites.__all__)
    assert names - {name for claim in claims for name in claim.rewrites} == set()


def test_the_scan_reads_each_way_to_write_a_remedy(tmp_path):
    (path := tmp_path / "checks.py").write_text(
        "SHARED = 'a'\n"
        "def helper(what, remedy): return Finding(kind, rule, what, remedy)\n"
        "def pair(): return 'not this', 'b'\n"
        "def check(size):\n"
        "    what, remedy = pair()\n"
        "    yield Finding(kind, rule, what, remedy if size else SHARED)\n"
        "    yield replace(helper('nor this', 'c'), remedy=f'd {size}')\n"
        "    raise Error(f'{size}\\n  remedy: e')\n"
    )
    assert in_source(path) == {"a", "b", "c", f"d {GAP}", "e"}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (("", ""), "passes before"),
        (("webgpu.io-shape: something else", ""), "is not in"),
        (
            (f"webgpu.io-shape: {RULES['webgpu.io-shape'].remedy}", "still wrong"),
            "still wrong",
        ),
    ],
)
def test_a_claim_that_is_not_kept_fails(texts, message):
    claim = Claim("webgpu.io-shape")
    CLAIMS.pop()
    with pytest.raises(AssertionError, match=message):
        claim.hold(*texts)
