"""Times `edgeconform port` against a script that only exports and lowers the same model.

The exit status is 1 if the median port takes more than 1.5 times the median script.
"""

import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path
from statistics import median

from benchmarks.measure import Command, Cost
from benchmarks.rows import EDGECONFORM, ROOT
from pytest_edgeconform import backends
from tools.zoo.models import SETS, Model, models
from tools.zoo.records import BACKENDS

TARGET = 1.5


def _costs(model: Model, backend: str) -> list[Cost | None]:
    """The cost of `port` and that of the script. A side that makes no file has none."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        port = [EDGECONFORM, "port", model.source, "--backend", backend, "--precision", "fp32"]
        ours = ["env", f"EDGECONFORM_CACHE={folder / 'cache'}", *port, "--out", folder / "out"]
        file = folder / f"stock.{backends.get(backend).format}"
        theirs = [sys.executable, ROOT / "tools/zoo/stock_script.py", model.source, backend, file]
        return [_cost(Command(words, folder)) for words in (ours, theirs)]


def _cost(command: Command) -> Cost | None:
    try:
        return command.run()
    except SystemExit as failure:
        print(failure, file=sys.stderr)
        return None


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.port", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: those of --set")
    parser.add_argument("--set", action="append", choices=SETS, help="default: core")
    parser.add_argument("--backend", choices=BACKENDS, default="webgpu")
    args = parser.parse_args()
    if stray := set(args.models) - set(models()):
        parser.error(f"unknown models {sorted(stray)}; choose from {', '.join(models())}")
    names = args.models or [m.name for m in models().values() if m.set in (args.set or ["core"])]

    print("| Model | `port` | The stock script |\n|---|---|---|", flush=True)
    pairs = []
    for name in names:
        ours, theirs = _costs(models()[name], args.backend)
        print(f"| {name} | {ours or 'no file'} | {theirs or 'no file'} |", flush=True)
        pairs += [(ours.wall, theirs.wall)] if ours and theirs else []
    if not pairs:
        parser.exit(2, "no model gave a file on both sides, so there is nothing to compare\n")
    port, script = map(median, zip(*pairs, strict=True))
    print(
        f"\nOver {len(pairs)} models on {args.backend}, the median port takes {port:.1f} s and the "
        f"median script {script:.1f} s: {port / script:.2f} times, with a target of {TARGET}."
    )
    return int(port > TARGET * script)


if __name__ == "__main__":
    sys.exit(main())
