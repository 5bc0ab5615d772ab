"""``edgeconform port``: from a model to a conforming file, and the recipe that makes it again."""

import os
import re
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from pytest_edgeconform import progress
from pytest_edgeconform.cli.output import CONFORMS, FAULTY, aside, say
from pytest_edgeconform.cli.requests import tolerances
from pytest_edgeconform.errors import Unavailable, UsageError, install_hint
from pytest_edgeconform.params import pairs


def run(args: Namespace) -> int:
    if args.size is not None and not re.fullmatch(r"\d+(x\d+)?", args.size):
        raise UsageError(f"--size {args.size}: give a side or HEIGHTxWIDTH, such as 192x256")
    sides = [int(side) for side in args.size.split("x")] if args.size else []
    settings, budget = pairs(args.set, "--set"), tolerances(args.budget, "--budget")
    # Each step says what it is doing, in whole lines.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        from pytest_edgeconform.port.outcome import PortFailed
        from pytest_edgeconform.porting import port
    except ModuleNotFoundError as error:
        hint = install_hint("recipes")
        raise Unavailable(f"port needs {error.name}; install it with: {hint}") from None
    try:
        with progress.listening(aside), redirect_stdout(sys.stderr):
            done = port(
                args.source,
                args.backend,
                out=args.out,
                precision=args.precision,
                settings=settings,
                inputs=args.input,
                image_size=(sides[0], sides[-1]) if sides else None,
                length=args.length,
                seconds=args.seconds,
                budget=budget,
                name=args.name,
                force=args.force,
            )
    except PortFailed as failure:
        say(str(failure))
        return FAULTY
    say(str(done))
    return CONFORMS
