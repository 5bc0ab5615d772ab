"""The table of costs that the page and the Markdown share."""

from collections.abc import Iterable
from dataclasses import dataclass

from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.formats.cost import FIGURES, Cost
from pytest_edgeconform.report.run import Record

HEADINGS = tuple(name.capitalize() for name in FIGURES.values())


@dataclass(frozen=True)
class CostRow:
    """One method of one file on one backend, with a text under each of ``HEADINGS``."""

    subject: str
    backend: str
    figures: tuple[str, ...]


def cost_rows(records: Iterable[Record]) -> list[CostRow]:
    """A row for each method whose cost a check counted. A figure is shown with its budget."""
    return list(dict.fromkeys(row for record in records for row in _rows(record.result)))


def _rows(result: Result) -> Iterable[CostRow]:
    costs, budgets = result.details.get("cost", {}), result.details.get("budgets", {})
    for method, fields in costs.items():
        cost = Cost(**fields)
        figures = (
            cost.shown(figure) + (f" of {budgets[figure]:,}" if figure in budgets else "")
            for figure in FIGURES
        )
        subject = f"{result.subject}, {method}" if len(costs) > 1 else result.subject
        yield CostRow(subject, result.target, tuple(figures))
