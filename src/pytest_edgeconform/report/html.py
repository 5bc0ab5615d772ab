"""The report as one page that needs no network and runs no script."""

import base64
import json
import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jinja2

from pytest_edgeconform.checks.findings import Measurement, Result
from pytest_edgeconform.names import harmless_lines
from pytest_edgeconform.report import costs, text
from pytest_edgeconform.report.run import Outcome, Record, Run
from pytest_edgeconform.report.summary import (
    Cell,
    Pair,
    Summary,
    budget_used,
    failure_text,
    group,
    severity,
)

#: The ends of a budget's bar, as powers of ten of the share that is used.
_LEAST, _MOST = -4, 1
#: As many columns of outcomes as fit the page.
_COLUMNS = 5


@dataclass(frozen=True)
class Table:
    """A part of the matrix."""

    checks: list[str]
    pairs: list[Pair]
    checks_down: bool


@dataclass(frozen=True)
class Budget:
    """One metric of one output in one check, at the case in which it was worst."""

    result: Result
    measured: Measurement
    cases: int

    @property
    def used(self) -> str:
        used = budget_used(self.measured)
        if used is None:
            return ""
        if used > 1e4:
            return "far over"
        return "<0.01%" if 0 < used < 1e-4 else f"{float(f'{100 * used:.3g}'):,.7g}%"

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
        finalize=lambda value: harmless_lines(value) if type(value) is str else value,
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
        contents=_placements(run.records),
        costs=costs.cost_rows(run.records),
        cost_headings=costs.HEADINGS,
        pictured=_pictured(run.records),
    )


def _tables(summary: Summary) -> Iterator[Table]:
    """Pairs that have no check in common, such as a suite and its files, get separate tables."""
    families: list[tuple[list[str], list[Pair]]] = []
    for pair, cells in summary.matrix.items():
        family = next((family for family in families if cells.keys() & family[0]), None)
        if family is None:
            families.append(family := ([], []))
        family[0].extend(check for check in cells if check not in family[0])
        family[1].append(pair)
    for checks, pairs in families:
        programs = group(pairs, lambda pair: os.path.splitext(pair[0])[0])
        if len(pairs) <= _COLUMNS:
            yield Table(checks, pairs, checks_down=True)
        elif len(programs) <= _COLUMNS:
            yield from (Table(checks, own, checks_down=True) for own in programs.values())
        else:
            yield Table(checks, pairs, checks_down=False)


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


def _placements(records: list[Record]) -> list[Contents]:
    """One for each file. Where the runtime places the nodes, its word replaces the file's."""
    results = (record.result for record in records if "ops" in record.result.details)
    return list({(r.subject, r.target): _contents(r) for r in results}.values())


def _contents(result: Result) -> Contents:
    on_cpu = result.details.get("cpu_ops", {})
    ops = [(op, count, on_cpu.get(op, 0)) for op, count in result.details["ops"].items()]
    ops.sort(key=lambda op: (-op[2], -op[1], op[0]))
    return Contents(result, Counter(result.details.get("delegates", ())), ops)


def _pictured(records: list[Record]) -> dict[Pair, list[Record]]:
    """A failure shows its own pictures."""
    shown = (r for r in records if r.result.pictures and r.outcome is not Outcome.FAILED)
    return group(shown, lambda record: (record.result.subject, record.result.target))


def _plain(value: Any) -> str:
    if value and isinstance(value, list | tuple) and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
