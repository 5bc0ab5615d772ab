"""Holds the cost of a file against a policy's budgets."""

from collections.abc import Iterator, Mapping

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.formats.cost import FIGURES, Cost

UNKNOWN_COST = "coverage.unknown-cost"


def budget_findings(costs: Mapping[str, Cost], policy: Policy) -> Iterator[Finding]:
    """Each method is held to each budget. A figure that cannot be counted is not a pass."""
    for method, cost in costs.items():
        for figure, limit in policy.budgets.items():
            value, name = getattr(cost, figure), FIGURES[figure]
            if value is None:
                message = f"the {name} of {method} cannot be counted: {cost.unknown[figure]}"
                remedy = f"drop max_{figure} for this file, or accept this as a known failure"
                yield Finding(Kind.UNVERIFIED, UNKNOWN_COST, message, remedy)
            elif value > limit:
                message = f"{method} takes {value:,} {name}, expected at most {limit:,}"
                if figure == "multiply_adds":
                    message += f"; the dearest op is {cost.dearest}"
                yield Finding(Kind.POLICY, f"coverage.{figure.replace('_', '-')}", message)
