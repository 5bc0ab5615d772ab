"""Plants seeded faults in real exports, and prints the share that each comparison catches.

It fails if our judge passes a fault that changes a model's answer, or fails a healthy file.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tools.mutants.subjects import SUBJECTS
from tools.mutants.tables import misjudged, tables
from tools.mutants.trials import on_backend

#: One for each format, the slowest first.
_BACKENDS = ["xnnpack", "litert-cpu", "onnx"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.mutants", description=__doc__)
    parser.add_argument("--backend", action="append", choices=_BACKENDS, help="default: all")
    parser.add_argument("--model", action="append", choices=list(SUBJECTS), help="default: all")
    parser.add_argument("--count", type=int, default=52, help="mutants of each model's export")
    parser.add_argument("--jobs", type=int, default=2, help="backends to run side by side")
    options = parser.parse_args()
    work = partial(on_backend, models=options.model or list(SUBJECTS), count=options.count)
    # litert-torch alters torch's tables, so each backend has a process of its own.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, spawn, max_tasks_per_child=1) as pool:
        done = [trial for some in pool.map(work, options.backend or _BACKENDS) for trial in some]
    print(tables(done))
    for trial in (wrong := misjudged(done)):
        print(f"misjudged: {trial.model} on {trial.backend}, {trial.kind} {trial.description}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
