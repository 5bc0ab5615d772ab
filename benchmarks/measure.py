"""Runs commands in turn, and measures each with all the processes that it starts."""

import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

#: Both sides run from cached bytecode, as installed packages do.
_ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"} | {
    "ORT_DISABLE_TELEMETRY": "1"
}


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    #: The peak resident memory of the largest process.
    megabytes: float

    def __str__(self) -> str:
        return f"{self.wall:.3f} s, {self.cpu:.2f} CPU s, {self.megabytes:.0f} MB"


@dataclass(frozen=True)
class Command:
    words: Sequence[object]
    folder: Path
    #: Called before each run, and not timed.
    before: Callable[[], object] = lambda: None
    #: The exit statuses with which it has done its work.
    statuses: Sequence[int] = (0,)

    def run(self) -> Cost:
        """A command that fails ends the benchmark: its time would mean nothing."""
        self.before()
        words = list(map(str, self.words))
        with tempfile.TemporaryFile() as log:
            start = time.perf_counter()
            process = subprocess.Popen(
                words, cwd=self.folder, env=_ENVIRONMENT, stdout=log, stderr=log
            )
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode not in self.statuses:
                log.seek(0)
                tail = log.read()[-3000:].decode(errors="replace")
                raise SystemExit(f"{tail}\n{shlex.join(words)} exited with {process.returncode}")
        return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def compare(commands: Sequence[Command], runs: int) -> list[Cost]:
    """Each command's median times and highest memory. They alternate, so drift hits all alike.

    With more than one run, a first round only warms the caches.
    """
    rounds = [[command.run() for command in commands] for _ in range(runs + (runs > 1))][-runs:]
    return [
        Cost(
            statistics.median(cost.wall for cost in costs),
            statistics.median(cost.cpu for cost in costs),
            max(cost.megabytes for cost in costs),
        )
        for costs in zip(*rounds, strict=True)
    ]
