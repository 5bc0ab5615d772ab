"""Scores stock export and `port` on the zoo, in fp32, and can write the scores to docs/zoo.md.

A result that the results file already has is not made again. The exit status is 1 if `port`
released a file that is wrong on an unseen input.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pytest_edgeconform.errors import EdgeError, unknown
from tools.zoo import page, records
from tools.zoo.models import ROOT, SETS, models
from tools.zoo.records import BACKENDS, WAYS
from tools.zoo.sweep import Sweep


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.zoo", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="default: all")
    add("--set", action="append", choices=SETS, help="default: all")
    add("--backend", action="append", choices=BACKENDS, help="default: all")
    add("--way", action="append", choices=WAYS, help="default: both")
    add("--results", type=Path, default=ROOT / "build/zoo.jsonl", help="default: build/zoo.jsonl")
    add("--again", choices=["all", "failed"], help="replace these results")
    add("--keep", type=Path, metavar="DIR", help="keep the files, unseen samples and logs here")
    add("--reveal", action="store_true", help="say why a held-out model fails")
    add("--jobs", type=int, default=1, help="backends to run side by side")
    add("--no-run", action="store_true", help="only show the results that there are")
    add("--page", type=Path, metavar="FILE", help="write the page of scores here")
    return parser


def _chosen(options: argparse.Namespace) -> list[str]:
    for name in set(options.models) - set(models()):
        raise unknown("model", name, models())
    names = [n for n in options.models or models() if models()[n].set in (options.set or SETS)]
    if not names:
        raise EdgeError("none of those models is in that set")
    return names


def _run(options: argparse.Namespace, names: list[str]) -> None:
    done = {
        key
        for key, record in records.read(options.results).items()
        if not options.again or (options.again == "failed" and record.conforms)
    }
    options.results.parent.mkdir(parents=True, exist_ok=True)
    sweep = Sweep(options.results, options.keep, options.reveal)
    # litert-torch alters torch's tables, so each backend and way has a process of its own.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, spawn, max_tasks_per_child=1) as pool:
        started = [
            pool.submit(sweep.run, way, backend, left)
            for way in options.way or WAYS
            for backend in options.backend or BACKENDS
            if (left := [name for name in names if (name, backend, way) not in done])
        ]
        for one in started:
            one.result()


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        names = _chosen(options)
        if not options.no_run:
            _run(options, names)
    except EdgeError as error:
        parser.exit(2, f"{error}\n")
    every = list(records.read(options.results).values())
    shown = [record for record in every if record.model in names]
    print(page.scores(shown))
    if options.page:
        options.page.write_text(page.render(every))
    return int(any(record.false_pass for record in shown))


if __name__ == "__main__":
    sys.exit(main())
