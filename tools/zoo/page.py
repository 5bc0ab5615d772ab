"""Turns the results of a sweep into the tables of docs/zoo.md."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from jinja2 import Template

from tools.zoo.models import SETS, models
from tools.zoo.records import BACKENDS, WAYS, Record

#: The most multiply-adds that a ported file should have, over those of the untouched model.
_DEAR = 1.25


def scores(records: Sequence[Record]) -> str:
    """A table of how many models conform. Each count is out of those that were tried."""

    def score(backend: str, set: str, way: str) -> str:
        tried = [r for r in records if (r.backend, r.set, r.way) == (backend, set, way)]
        return f"{sum(r.conforms for r in tried)} of {len(tried)}" if tried else "not run"

    columns = [(set, way) for set in SETS for way in WAYS]
    return _table(
        ["Backend", *(f"`{set}`, {way}" for set, way in columns)],
        ([f"`{backend}`", *(score(backend, *one) for one in columns)] for backend in BACKENDS),
    )


def render(records: Sequence[Record]) -> str:
    """The whole page."""
    ported = [record for record in records if record.way == "port"]
    template = Path(__file__).with_name("page.md.jinja").read_text()
    return Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        sizes=Counter(model.set for model in models().values()),
        held_out=[model.name for model in models().values() if model.set == "held_out"],
        scores=scores(records),
        ported=ported,
        false_passes=[record for record in ported if record.false_pass],
        costs=_costs([record for record in ported if record.conforms]),
        dear=_DEAR,
        each=_each(records),
    )


def _costs(ported: Sequence[Record]) -> str:
    def row(backend: str) -> list[object]:
        own = [record for record in ported if record.backend == backend]
        ratios = {r.model: r.multiply_adds for r in own if r.multiply_adds is not None}
        dear = [f"{name} ({ratio:.2f})" for name, ratio in ratios.items() if ratio > _DEAR]
        dear += [f"{record.model} (not counted)" for record in own if record.model not in ratios]
        return [
            f"`{backend}`",
            f"{median(record.seconds for record in own):.0f}",
            f"{median(len(record.rewrites) for record in own):g}",
            f"{median(ratios.values()):.2f}" if ratios else "not counted",
            ", ".join(dear) or "None",
        ]

    tried = {record.backend for record in ported}
    head = ["Backend", "Seconds", "Rewrites", "Multiply-adds", f"Past {_DEAR} times"]
    return _table(head, (row(backend) for backend in BACKENDS if backend in tried))


def _each(records: Sequence[Record]) -> str:
    found = {(record.model, record.backend, record.way): record for record in records}

    def cell(name: str, backend: str) -> str:
        stock, port = (found.get((name, backend, way)) for way in WAYS)
        words = [(stock, "yes" if stock and stock.conforms else "no")]
        words += [(port, f"yes ({len(port.rewrites)})" if port and port.conforms else "**no**")]
        return " / ".join(word if record else "not run" for record, word in words)

    shown = [model for model in models().values() if model.set != "held_out"]
    return _table(
        ["Model", "Set", *(f"`{backend}`" for backend in BACKENDS)],
        ([m.name, m.set, *(cell(m.name, backend) for backend in BACKENDS)] for m in shown),
    )


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    first, *rest = (f"| {' | '.join(map(str, cells))} |" for cells in (head, *rows))
    return "\n".join([first, "|---" * len(head) + "|", *rest])
