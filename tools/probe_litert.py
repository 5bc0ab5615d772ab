"""Tries small programs on LiteRT's GPU accelerator, and holds the static profile against it.

    python -m tools.probe_litert [FAMILY ...]          # try the probes that have no verdict yet
    python -m tools.probe_litert --again [FAMILY ...]  # try them all, after upgrading LiteRT
    python -m tools.probe_litert --compare             # no GPU: the profile against the record

With --again it also lists the CPU kernels anew. Verdicts are kept in tests/litert/verdicts,
one file a family, and the tests read them.
"""

import argparse
import re
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pytest_edgeconform.backends.litert import engines, reasons
from pytest_edgeconform.checks.findings import Kind
from pytest_edgeconform.formats import tflite
from pytest_edgeconform.profiles.litert import profile
from pytest_edgeconform.worker import Worker, WorkerDied, WorkerError
from pytest_edgeconform.worker.vulkan import vulkan_env
from tools.litert_probes import chains, elementwise, fusions, layers, layout, limits
from tools.litert_probes.program import Op, build

RECORD = Path(__file__).parents[1] / "tests/litert/verdicts"
FAMILIES = {
    f.__name__: f
    for module in (elementwise, layout, layers, fusions, chains, limits)
    for f in module.FAMILIES
}
#: The verdict of a probe that LiteRT's CPU kernels refuse, which leaves nothing to compare with.
INVALID = "invalid"
_MAX_LOG = 500_000


def probes(family: str) -> dict[str, Op]:
    return {repr(op): op for op in FAMILIES[family]()}


def precision(family: str) -> str:
    return "fp16" if family.startswith("half") else "fp32"


def recorded(family: str) -> dict[str, list[str]]:
    """Each probe's verdict and the reason for it."""
    path = RECORD / f"{family}.tsv"
    rows = (line.split("\t") for line in path.read_text().splitlines()) if path.exists() else ()
    return {name: [verdict, *reason] for verdict, name, *reason in rows}


class Prober:
    """The worker's side."""

    def __init__(self, family: str) -> None:
        self._probes, self._half = probes(family), precision(family) == "fp16"
        self._gpu = engines.Accelerator(precision(family))
        self._gpu.known_answer()

    def build(self, name: str) -> None:
        self._program = build(self._probes[name])
        rounded = self._half or re.search("qu?int|float16", name)
        self._limit = 0.04 if rounded else 1e-4

    def load(self) -> None:
        self._gpu.load(self._program.content, fallback=False)

    def run(self) -> bool:
        expected = self._program.outputs
        obtained = self._gpu.run(None, self._program.inputs, list(expected))
        return all(
            ours.shape == theirs.shape
            and np.allclose(
                ours, theirs, 0, self._limit * np.abs(theirs, dtype="f8").max(initial=1)
            )
            for ours, theirs in zip(obtained, expected.values(), strict=True)
        )


def attempt(worker: Worker, name: str) -> list[str]:
    start, failure = len(worker.log), INVALID
    try:
        worker.call("build", name)
        failure = "refused"
        worker.call("load")
        if worker.call("run"):
            return ["ok"]
        errors = reasons.device_errors(worker.log[start:])
        return ["wrong", *(error.message.partition(": ")[2][:160] for error in errors)]
    except WorkerDied:
        return [failure, "crash"]
    except WorkerError as refusal:
        log = worker.log[start:]
        why = reasons.unsupported(log) or reasons.complaints(log) or [str(refusal)]
        return [failure] if failure == INVALID else [failure, " ".join(why[0].split())[:120]]


def attempts(family: str, names: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    pending = deque(names)
    while pending:
        with Worker("tools.probe_litert:Prober", family, env=vulkan_env()).wait() as worker:
            while pending and len(worker.log) < _MAX_LOG:
                name = pending.popleft()
                yield name, (row := attempt(worker, name))
                # After an error on the device, later programs may come out wrong too.
                if row[-1] == "crash" or (row[0] == "wrong" and row[1:]):
                    break


def probe(family: str, again: bool) -> None:
    known, names = {} if again else recorded(family), probes(family)
    try:
        known.update(attempts(family, [name for name in names if name not in known]))
    finally:
        rows = ("\t".join([known[n][0], n, *known[n][1:]]) + "\n" for n in names if n in known)
        (RECORD / f"{family}.tsv").write_text("".join(rows))


def predictions(family: str) -> Iterator[tuple[str, str, str]]:
    """Each valid probe, with the accelerator's verdict and the profile's."""
    known = recorded(family)
    rules = profile({"profile": "accelerator", "precision": precision(family), "version": "2.3"})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "probe.tflite")
        for name, op in probes(family).items():
            if name not in known or known[name][0] == INVALID:
                continue
            path.write_bytes(build(op).content)
            kinds = {finding.kind for finding in rules.findings(tflite.read(path))}
            if kinds & {Kind.REFUSED, Kind.FALLBACK}:
                yield name, known[name][0], "refused"
            else:
                yield (
                    name,
                    known[name][0],
                    Kind.WRONG if Kind.WRONG in kinds else min(kinds or {"ok"}),
                )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--compare", action="store_true")
    args = parser.parse_args()
    totals: Counter[str] = Counter()
    for family in args.families or FAMILIES:
        if not args.compare:
            probe(family, args.again)
            print(family, dict(Counter(row[0] for row in recorded(family).values())), flush=True)
            continue
        for name, real, predicted in predictions(family):
            totals["right" if real == predicted else f"{real} but judged {predicted}"] += 1
            if real != predicted:
                print(f"{real} but judged {predicted}: {name}", *recorded(family)[name][1:])
    if args.compare:
        print(dict(totals))
    return int(any(key.endswith("judged ok") for key in totals))


if __name__ == "__main__":
    sys.exit(main())
