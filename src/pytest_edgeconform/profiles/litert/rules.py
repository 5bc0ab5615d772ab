"""How LiteRT's rules are named, and those that several checks share.

One id may cover behaviours that versions fix one at a time. Each of those is a *case*, such as
``litert.conv-groups/computed``. An edition lists the cases that are absent; users see the id alone.
"""

from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.profiles.rule import Rule

_CONSEQUENCES = {
    Kind.FALLBACK: "the accelerator leaves it to the CPU",
    Kind.REFUSED: "the accelerator fails or crashes as it compiles the file",
    Kind.WRONG: "the accelerator runs it without an error, and is wrong",
    Kind.UNVERIFIED: "the profile has no verdict on that",
    Kind.POLICY: "older phones' GPU delegates refuse that",
}
#: The rules that each op's own parser or shader decides, so that each op is a case of its own.
_BY_OP = frozenset(
    f"litert.{name}"
    for name in (
        "channels-of-four",
        "computed-bias",
        "computed-operand",
        "constant-operand",
        "constant-type",
        "crash",
        "dtype",
        "empty-tensor",
        "half-constant",
        "half-table",
        "ignored-option",
        "index-type",
        "op-version",
        "option",
        "rank",
        "same-operand",
        "unsupported-op",
        "wrong-axis",
    )
)


def rule(kind: Kind, name: str, remedy: str, rewrite: str = "") -> Rule:
    """A rule of the accelerator. ``name`` is its id without the prefix, and may name a case."""
    return Rule(f"litert.{name}", kind, _CONSEQUENCES[kind], remedy, rewrite)


def variant(of: Rule, name: str) -> Rule:
    """One case of a rule. Unless it goes by op, a rule that has cases has nothing but cases."""
    return replace(of, id=f"{of.id}/{name}")


def case(finding: Finding) -> str:
    """The name under which an edition lists this behaviour."""
    by_op = finding.rule.partition("/")[0] in _BY_OP
    return f"{finding.rule}/{finding.op}" if by_op else finding.rule


def published(finding: Finding) -> Finding:
    return replace(finding, rule=finding.rule.partition("/")[0])


#: The remedy and the rewrite for two ops that the accelerator merges wrongly.
APART = "put relu(x) - relu(-x) between the two ops that it merges", "keep_ops_apart"

UNJUDGED = rule(Kind.UNVERIFIED, "unjudged", "run the file on the accelerator, with a golden")
OPTION = rule(Kind.FALLBACK, "option", "write it in another form")
FOLD = rule(
    Kind.FALLBACK, "constant-operand", "compute it once, before the export", "fold_constants"
)
CRASH = rule(Kind.REFUSED, "crash", "write it in another form")
TWICE = rule(
    Kind.REFUSED, "same-operand", "make one of the two an op's result, such as a transpose"
)
HALF = rule(Kind.WRONG, "half-constant", "store that constant as float32")
