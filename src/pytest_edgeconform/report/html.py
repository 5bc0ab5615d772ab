"""The report as one page that needs no network and runs no script."""

from __future__ import annotations

import base64
import json
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import jinja2

from pytest_edgeconform.checks.findings import Measurement, Result
from pytest_edgeconform.report import text
from pytest_edgeconform.report.run import Outcome, Record, Run
from pytest_edgeconform.report.summary import (
    Cell,
    Summary,
    budget_used,
    failure_text,
    group,
    severity,
)

#: The ends of a budget's bar, as powers of ten of the share that is used.
_LEAST, _MOST = -4, 1


@dataclass(frozen=True)
class Budget:
    """One metric of one output in one check, at the case in which it was worst."""

    result: Result
    measured: Measurement
    cases: int

    @property
    def used(self) -> str:
        used = budget_used(self.measured)
        if used is None or math.isinf(used):
            return ""
        return f"{text.number(used, 2)}\N{MULTIPLICATION SIGN}" if used > 1 else _percent(used)

    @property
    def bar(self) -> float | None:
        used = budget_used(self.measured)
        return None if used is None else _position(used)


@dataclass(frozen=True)
class Contents:
    """What a file holds. ``ops`` has each op's count, and how many of those are CPU kernels."""

    result: Result
    delegates: dict[str, int]
    ops: list[tuple[str, int, int]]


def render(run: Run) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: text.harmless_lines(value) if type(value) is str else value,
    )
    environment.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        "counted": text.counted,
        "failure_text": failure_text,
        "limit_of": text.limit_of,
        "value_of": text.value_of,
        "plain": _plain,
    }
    summary = Summary(run)
    anchors = {id(record): f"result-{place}" for place, record in enumerate(run.records)}
    return environment.get_template("page.html").render(
        Outcome=Outcome,
        run=run,
        summary=summary,
        anchor=lambda record: anchors[id(record)],
        tables=_tables(summary),
        budgets={
            pair: budgets for pair, cells in summary.matrix.items() if (budgets := _budgets(cells))
        },
        limit_position=_position(1),
        contents=[_contents(r.result) for r in run.records if "ops" in r.result.details],
        pictured=_pictured(run.records),
    )


def _tables(summary: Summary) -> list[tuple[list[str], list[tuple[str, str]]]]:
    """The matrix as tables of checks by pairs of a subject and a backend.

    Pairs that have no check in common, such as a suite and its files, get separate tables.
    """
    tables: list[tuple[list[str], list[tuple[str, str]]]] = []
    for pair, cells in summary.matrix.items():
        table = next((table for table in tables if cells.keys() & table[0]), None)
        if table is None:
            tables.append(table := ([], []))
        table[0].extend(check for check in cells if check not in table[0])
        table[1].append(pair)
    return tables


def _budgets(cells: dict[str, Cell]) -> list[Budget]:
    measured = (
        (record.result, measurement)
        for cell in cells.values()
        for record in cell.records
        for measurement in record.result.measurements
    )
    alike = group(
        measured, lambda p: (p[0].check, p[1].output, p[1].metric, p[1].against, p[1].limit)
    )
    return [
        Budget(*max(pairs, key=lambda pair: severity(pair[1])), len(pairs))
        for pairs in alike.values()
    ]


def _position(used: float) -> float:
    """Where a share of the budget lies on the bar, in percent."""
    power = math.log10(min(max(used, 10**_LEAST), 10**_MOST))
    return round(100 * (power - _LEAST) / (_MOST - _LEAST), 1)


def _percent(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{float(f'{100 * share:.2g}'):g}%"


def _contents(result: Result) -> Contents:
    on_cpu = result.details.get("cpu_ops", {})
    ops = [(op, count, on_cpu.get(op, 0)) for op, count in result.details["ops"].items()]
    ops.sort(key=lambda op: (-op[2], -op[1], op[0]))
    return Contents(result, Counter(result.details.get("delegates", ())), ops)


def _pictured(records: list[Record]) -> dict[tuple[str, str], list[Record]]:
    """A failure shows its own pictures."""
    shown = (r for r in records if r.result.pictures and r.outcome is not Outcome.FAILED)
    return group(shown, lambda record: (record.result.subject, record.result.backend))


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
