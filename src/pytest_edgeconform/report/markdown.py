"""The summary in GitHub's Markdown.

Whatever may hold a name goes into a code span or a code block. Backslashes would not do: GitHub
makes links of addresses, mentions and issue numbers after it has removed them.
"""

import re
from collections.abc import Iterator

from pytest_edgeconform.names import harmless, harmless_lines
from pytest_edgeconform.report.costs import HEADINGS, CostRow, cost_rows
from pytest_edgeconform.report.run import Outcome, Record, Run
from pytest_edgeconform.report.summary import Remark, Summary, failure_text
from pytest_edgeconform.report.text import counted

#: GitHub drops a step summary of more than 1 MiB, so only this many failures are quoted.
_QUOTED = 50


def render(run: Run) -> str:
    summary = Summary(run)
    parts = [f"## edgeconform: {summary.headline}", *_remarks("Caveats", summary.caveats)]
    parts += _failures(summary.ended(Outcome.FAILED))
    if run.records:
        parts += ["### Checks", "\n".join(_table(summary))]
    if costs := cost_rows(run.records):
        parts += ["### Cost", "\n".join(_costs(costs))]
    parts += [*_remarks("Checked by", summary.adapters), *_remarks("Notes", summary.notes)]
    if run.releases:
        parts += ["### Releases", "\n".join(f"- {_code(line)}" for line in run.releases)]
    return "\n\n".join(parts) + "\n\n"


def _failures(records: list[Record]) -> Iterator[str]:
    if records:
        yield "### Failures"
    for record in records[:_QUOTED]:
        quoted = harmless_lines(
            "\n".join(filter(None, (harmless(record.test), failure_text(record))))
        )
        fence = _fence(quoted, 3)
        yield f"{fence}text\n{quoted}\n{fence}"
    if len(records) > _QUOTED:
        yield f"The log has {counted(len(records) - _QUOTED, 'more failure')}."


def _table(summary: Summary) -> Iterator[str]:
    yield "| Program | Backend | Outcome | Evidence | Checks | Worst error or rule |"
    yield "|---|---|---|---|---|---|"
    for block in summary.blocks():
        heads = [_code(block.subject), _code(block.backend)]
        for cell in block.cells:
            outcome = cell.outcome if cell.outcome is Outcome.PASSED else f"**{cell.outcome}**"
            row = [*heads, outcome, cell.level or "", _code(cell.checks), _code(cell.detail)]
            yield _row(*row)
            heads = ["", ""]


def _costs(rows: list[CostRow]) -> Iterator[str]:
    yield _row("Program", "Backend", *HEADINGS)
    yield "|---|---|" + "--:|" * len(HEADINGS)
    yield from (_row(_code(row.subject), _code(row.backend), *row.figures) for row in rows)


def _row(*entries: str) -> str:
    return "| " + " | ".join(entry.replace("|", r"\|") for entry in entries) + " |"


def _remarks(title: str, remarks: list[Remark]) -> Iterator[str]:
    if remarks:
        yield f"### {title}"
        yield "\n".join(
            f"- {_code(remark.about)}: "
            + "<br>".join(map(_code, harmless_lines(remark.text).split("\n")))
            for remark in remarks
        )


def _code(name: str) -> str:
    name = harmless(name)
    fence = _fence(name, 1)
    padding = " " if "`" in name else ""
    return name and f"{fence}{padding}{name}{padding}{fence}"


def _fence(content: str, least: int) -> str:
    """More backticks than the content has in a row."""
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", content))])
