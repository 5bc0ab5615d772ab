"""Runs a lowering beside the tests, in a copy of this process.

An exported program cannot be sent to a fresh interpreter unchanged, and a fork also shares the
converter's imports. The copy keeps a converter's crashes, logs and global settings to itself.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec
import torch

from pytest_edgeconform import progress
from pytest_edgeconform.checks.findings import Finding, Refused
from pytest_edgeconform.errors import EdgeError

_LOG_LINES = 40
_STUCK_SECONDS = 3
_SUBMIT = ThreadPoolExecutor.submit


class LoweringFailed(EdgeError):
    """The converter raised, crashed or hung."""


@dataclass(frozen=True)
class _Failure:
    message: str
    findings: list[Finding]


class Forked:
    """Starts ``work`` at once. ``stem`` is a path, with no suffix, for its log and its failure."""

    def __init__(self, title: str, work: Callable[[], None], stem: Path, timeout: float) -> None:
        self.title, self.timeout = title, timeout
        self._log, self._failure = Path(f"{stem}.log"), Path(f"{stem}.failure")
        self._started = time.monotonic()
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=self._run, args=(work, os.getpid()))
        self._process.start()

    @property
    def running(self) -> bool:
        return self._process.is_alive()

    @property
    def log(self) -> str:
        return _read(self._log)

    def wait(self) -> None:
        with progress.step(self.title, self._started):
            self._process.join(max(0.0, self._started + self.timeout - time.monotonic()))
        status = self._process.exitcode
        self.close()
        if status == 0:
            return
        if status is None:
            cause = f"it took more than {self.timeout:g} s (--edge-timeout)"
        elif status < 0:
            cause = f"the converter was killed by {signal.Signals(-status).name}"
        else:
            cause = f"the converter exited with status {status}"
            # A full disk can keep the failure from being written.
            with suppress(OSError, msgspec.DecodeError):
                failure = msgspec.json.decode(self._failure.read_bytes(), type=_Failure)
                if failure.findings:
                    print(self.log)
                    raise Refused(failure.findings)
                cause = failure.message
        raise LoweringFailed(f"{self.title} failed: {cause}{log_tail(self._log)}")

    def close(self) -> None:
        """End the process, and any that it started."""
        if self.running:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid or 0, signal.SIGKILL)
            self._process.kill()
        self._process.join()

    def _run(self, work: Callable[[], None], parent: int) -> None:
        detach(parent, self._log)
        try:
            work()
        except Exception as error:
            expected = isinstance(error, EdgeError | OSError)
            if not expected:
                traceback.print_exc()
            message = str(error) if expected else f"{type(error).__name__}: {error}"
            findings = error.findings if isinstance(error, Refused) else []
            self._failure.write_bytes(msgspec.json.encode(_Failure(message, findings)))
            raise SystemExit(1) from None


def _read(log: Path) -> str:
    return log.read_text("utf-8", "replace") if log.exists() else ""


def log_tail(log: Path) -> str:
    """The last lines of a forked process's output, to follow a message."""
    return "".join(f"\n  | {line}" for line in _read(log).splitlines()[-_LOG_LINES:])


def detach(parent: int, log: Path) -> None:
    """Set up a forked process: it writes to ``log``, and ends when the process ``parent`` does."""
    os.setsid()
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    # OpenMP's threads do not survive a fork; asking for one keeps clear of them.
    torch.set_num_threads(1)
    torch.set_num_threads = lambda _: None  # type: ignore[assignment]
    ThreadPoolExecutor.submit = _submit  # type: ignore[method-assign, assignment]
    stream = log.open("w", buffering=1, encoding="utf-8", errors="replace")
    for descriptor in (1, 2):
        os.dup2(stream.fileno(), descriptor)
    sys.stdout = sys.stderr = stream
    logging.basicConfig(stream=stream, force=True)


def _submit(pool: ThreadPoolExecutor, /, *args: Any, **keywords: Any) -> Future[Any]:
    """Have a pool from before the fork start new threads, because its own are gone."""
    if not all(thread.is_alive() for thread in pool._threads):
        vars(pool).update(
            _threads=set(), _idle_semaphore=threading.Semaphore(0), _work_queue=SimpleQueue()
        )
    return _SUBMIT(pool, *args, **keywords)


def _end_with(parent: int) -> None:
    moving = time.monotonic()
    while os.getppid() == parent:
        time.sleep(0.2)
        if not _waits_alone():
            moving = time.monotonic()
        elif time.monotonic() - moving > _STUCK_SECONDS:
            traceback.print_stack(sys._current_frames()[_main_thread()], limit=6)
            print(
                "This waits for a thread that was started before the process was forked, and so "
                "is gone. Start the thread or the pool in the function that uses it."
            )
            break
    os.killpg(0, signal.SIGKILL)


def _waits_alone() -> bool:
    """Whether the main thread waits with no timeout, and no thread is left that could wake it.

    No frame may outlive this call. A frame that is held keeps its tensors alive, and torch then
    loses track of some while it traces: they become constants with no values.
    """
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # This frame would hold itself, and so all the others.
    frame = frames[_main_thread()]
    waits = frame.f_code is threading.Condition.wait.__code__
    return waits and len(frames) == 1 and frame.f_locals["timeout"] is None


def _main_thread() -> int:
    return threading.main_thread().ident or 0
