import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def passes(*args, python=sys.executable, cwd=ROOT, known_failures=False):
    """Run pytest as a user does, and return its output if it passed with nothing skipped."""
    __tracebackhide__ = True
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST")}
    run = subprocess.run(
        [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *map(str, args)],
        cwd=cwd,
        env=environment | {"CI": "true"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert run.returncode == 0, run.stdout
    counts = run.stdout.splitlines()[-1]
    outcomes = set(re.findall(r"\d+ (passed|skipped|xfailed)", counts))
    assert outcomes - ({"xfailed"} if known_failures else set()) == {"passed"}, run.stdout
    return run.stdout
