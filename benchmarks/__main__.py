"""Prints a Markdown table with a line for each row. The exit status is 1 if a target is missed."""

import os
import platform
import sys
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.measure import Cost, compare
from benchmarks.rows import ROOT, ROWS, Bench


def main() -> int:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"default: all that can run, of {', '.join(ROWS)}")
    add("--baseline", type=absolute, metavar="SCRIPT", help="the SAM 2 script; it is given --out")
    add("--encoder", type=absolute, metavar="FILE.pte", help="default: export the SAM 2 suite's")
    add("--work", type=absolute, default=ROOT / "build/benchmarks", help="keeps 3 GB of inputs")
    add("--runs", type=int, metavar="N", help="default: each row's own")
    args = parser.parse_args()
    if stray := set(args.rows) - set(ROWS):
        parser.error(f"unknown rows {sorted(stray)}; choose from {', '.join(ROWS)}")
    names = args.rows or [name for name in ROWS if args.baseline or not name.startswith("sam2")]
    bench = Bench(args.work, args.baseline, args.encoder)
    pairs = {name: ROWS[name].commands(bench) for name in names}

    print(f"Python {platform.python_version()}, {os.cpu_count()} {platform.machine()} cores\n")
    print("| Row | Ours | Against | Theirs | Times as fast (wall, CPU) | Target | Met |")
    print("|---" * 7 + "|", flush=True)
    # The two sam2 rows share one run of their baseline, which takes minutes.
    known: dict[tuple[object, ...], Cost] = {}
    missed = False
    for name, (ours, theirs) in pairs.items():
        row, key = ROWS[name], (theirs.folder, *theirs.words)
        our, *rest = compare([ours] if key in known else [ours, theirs], args.runs or row.runs)
        their = known[key] = rest[0] if rest else known[key]
        met = row.meets(our, their)
        missed |= not met
        ratios = f"{their.wall / our.wall:.2f}, {their.cpu / our.cpu:.2f}"
        cells = (name, our, row.against, their, ratios, row.target, "yes" if met else "NO")
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
