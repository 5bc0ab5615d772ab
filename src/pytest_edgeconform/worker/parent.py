"""The parent's handle on a worker process."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.worker.channel import Channel, encode

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
_TAIL_LINES, _TAIL_CHARACTERS = 30, 4000

_open: weakref.WeakSet[Worker] = weakref.WeakSet()


class WorkerDied(EdgeError):
    """The worker crashed or ran out of time. The message ends with the tail of its log."""


class WorkerError(EdgeError):
    """The worker's object raised. The message is that exception's own."""

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__(message or type_name)
        self.type_name = type_name


class Worker:
    """An object, ``target(*arguments)``, that lives in its own process.

    Creating one does not wait for it: what building the object raises comes from ``wait`` or the
    first ``call``. ``timeout`` is the seconds that building, and then each call, may take.
    Arguments and results are JSON values, bytes and numpy arrays; tuples arrive as lists and paths
    as text. ``site`` is a folder of packages that win over the environment's, such as another
    version of a runtime.
    """

    def __init__(
        self,
        target: str,
        *arguments: object,
        env: Mapping[str, str] | None = None,
        timeout: float = 600,
        site: Path | None = None,
    ) -> None:
        first = [os.path.abspath(site)] if site else []
        request = encode([target, [[*first, *sys.path], *arguments]])
        if site:
            # The worker imports numpy before it reads its request.
            paths = filter(None, [*first, os.environ.get("PYTHONPATH")])
            env = {**(env or {}), "PYTHONPATH": os.pathsep.join(paths)}
        self._name, self.timeout = target.rpartition(":")[2], timeout
        self._built = False
        self._failure: EdgeError | None = None
        self._last_log = ""
        self._log = tempfile.TemporaryFile("ab+", buffering=0)  # noqa: SIM115
        ours, theirs = socket.socketpair()
        watched, held = os.pipe()
        self._ends = (ours, os.fdopen(held, "wb"))
        with theirs, os.fdopen(watched, "rb"):
            descriptors = (theirs.fileno(), watched)
            flags = ("-P", "-u", "-m", f"{__package__}.child")
            self._process = subprocess.Popen(
                [sys.executable, *flags, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=descriptors,
                env={**os.environ, **(env or {}), **NO_TELEMETRY},
                start_new_session=True,
            )
        self._release = weakref.finalize(self, _release, self._process, self._log, *self._ends)
        _open.add(self)
        self._channel = Channel(ours)
        with self._exchange("starting"):
            self._channel.send(request)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        """All that the worker has written to stdout and stderr, native code included."""
        if not self._log.closed:
            descriptor = self._log.fileno()
            data = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
            self._last_log = data.decode(errors="replace")
        return self._last_log

    def wait(self) -> Self:
        """Block until the object is built. If that fails, the worker is closed."""
        if self._failure:
            raise self._failure
        if not self._built:
            with self._exchange("starting"):
                error, message = self._channel.receive()
            if error:
                raise self._fail(WorkerError(error, message))
            self._built = True
        return self

    def call(self, method: str, *arguments: object) -> Any:
        request = encode([method, arguments])
        self.wait()
        with self._exchange(f"in {method}"):
            self._channel.send(request)
            error, value = self._channel.receive()
        if error:
            raise WorkerError(error, value)
        return value

    def close(self) -> None:
        """Kill the worker and whatever it started. Its log stays readable."""
        self._last_log = self.log
        self._failure = self._failure or WorkerDied(f"the {self._name} worker has been closed")
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _exchange(self, doing: str) -> Iterator[None]:
        self._channel.deadline = time.monotonic() + self.timeout
        try:
            yield
        except TimeoutError:
            raise self._died(f"was stopped after {self.timeout:g} s {doing}") from None
        except EOFError, ConnectionError:
            # The channel closes a moment before the exit status is set.
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            raise self._died(f"{_ending(self._process.returncode)} {doing}") from None
        except BaseException:
            # Ctrl-C, say. Half a message is left in the channel, so nothing can follow it.
            self.close()
            raise

    def _died(self, how: str) -> EdgeError:
        tail = "\n".join(self.log.splitlines()[-_TAIL_LINES:])[-_TAIL_CHARACTERS:]
        log = f"its log ends:\n{tail}" if tail else "its log is empty"
        return self._fail(WorkerDied(f"the {self._name} worker {how}; {log}"))

    def _fail(self, error: EdgeError) -> EdgeError:
        self._failure = error
        self.close()
        return error

    def _disown(self) -> None:
        """In a fork: the worker is the parent's to use and to end."""
        self._release.detach()
        self._failure = WorkerDied(f"the {self._name} worker belongs to another process")
        for end in self._ends:
            end.close()


def _ending(status: int | None) -> str:
    if status is None:
        return "closed its channel"
    if status < 0:
        return f"crashed with signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def _release(process: subprocess.Popen[bytes], *files: IO[bytes] | socket.socket) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    for file in files:
        file.close()


def _after_fork() -> None:
    for worker in _open:
        worker._disown()


os.register_at_fork(after_in_child=_after_fork)
