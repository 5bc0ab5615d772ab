"""Every probe by family and name, and the record of what each runtime did with it."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tools.litert_probes import (
    chains,
    changes,
    elementwise,
    fusions,
    layers,
    layout,
    limits,
    masks,
    ranks,
)
from tools.litert_probes.program import Op, Outputs

RECORDS = Path(__file__).parents[2] / "tests/litert/verdicts"
FAMILIES: dict[str, Callable[[], Iterator[Op | Outputs]]] = {
    f.__name__: f
    for module in (elementwise, layout, layers, fusions, chains, changes, ranks, limits, masks)
    for f in module.FAMILIES
}
OK, WRONG, REFUSED = "ok", "wrong", "refused"
#: The verdict of a probe that LiteRT's CPU kernels refuse, which leaves nothing to compare with.
INVALID = "invalid"


class Probe(NamedTuple):
    family: str
    name: str

    @property
    def program(self) -> Op | Outputs:
        return _programs(self.family)[self.name]

    @property
    def precision(self) -> str:
        return "fp16" if self.family.startswith("half") else "fp32"


class Outcome(NamedTuple):
    verdict: str
    reason: str = ""


type Record = dict[Probe, Outcome]


@cache
def _programs(family: str) -> dict[str, Op | Outputs]:
    return {repr(op): op for op in FAMILIES[family]()}


def probes(*families: str) -> list[Probe]:
    return [Probe(family, name) for family in families or FAMILIES for name in _programs(family)]


def record_file(runtime: str, series: str) -> Path:
    return RECORDS / f"{runtime}-{series}.tsv"


def read(path: Path) -> Record:
    rows = (line.split("\t") for line in path.read_text().splitlines()) if path.exists() else ()
    return {Probe(family, name): Outcome(verdict, *why) for verdict, family, name, *why in rows}


def write(path: Path, record: Record) -> None:
    rows = ([record[p].verdict, *p, record[p].reason] for p in probes() if p in record)
    path.write_text("".join("\t".join(filter(None, row)) + "\n" for row in rows))
