"""The closing summary."""

import textwrap
from collections.abc import Iterator
from itertools import zip_longest

from pytest_edgeconform.names import harmless, harmless_lines
from pytest_edgeconform.report.run import Outcome, Run
from pytest_edgeconform.report.summary import Block, Cell, Remark, Summary

_WIDTH, _CHECKS_WIDTH = 80, 32


def lines(run: Run) -> list[str]:
    """Program by backend by check; then adapters, notes, caveats and releases."""
    summary = Summary(run)
    found = _table(list(summary.blocks()))
    for title, remarks in (
        ("checked by", summary.adapters),
        ("notes", summary.notes),
        ("caveats", summary.caveats),
    ):
        if remarks:
            found += ["", f"{title}:", *(line for remark in remarks for line in _remark(remark))]
    if run.releases:
        found += ["", *map(harmless, run.releases)]
    return found


def _table(blocks: list[Block]) -> list[str]:
    rows = [[row for cell in block.cells for row in _rows(cell)] for block in blocks]
    columns = zip(*(row for own in rows for row in own), strict=True)
    widths = [max(map(len, column)) for column in columns]
    found = []
    for block, own in zip(blocks, rows, strict=True):
        found.append(harmless(f"{block.subject} on {block.backend}"))
        found += [
            ("  " + "  ".join(map(str.ljust, row, widths, strict=False))).rstrip() for row in own
        ]
    return found


def _rows(cell: Cell) -> Iterator[tuple[str, ...]]:
    """Outcome, level, checks and detail; more than one row where the checks need the room."""
    outcome = cell.outcome.upper() if cell.outcome is Outcome.FAILED else str(cell.outcome)
    checks = textwrap.wrap(harmless(cell.checks), _CHECKS_WIDTH)
    return zip_longest(
        [outcome], [str(cell.level or "-")], checks, [harmless(cell.detail)], fillvalue=""
    )


def _remark(remark: Remark) -> Iterator[str]:
    paragraphs = f"{harmless(remark.about)}: {harmless_lines(remark.text)}".split("\n")
    for position, paragraph in enumerate(paragraphs):
        yield from textwrap.wrap(
            paragraph,
            _WIDTH,
            initial_indent="    " if position else "  ",
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )
