"""Keeps references where no rewrite can reach them.

A rewrite can change more than the copy that it is given: a class, a flag, a registry. So before
any has run, this process is forked, and the copy does nothing but wait. For each build that copy
forks again, and its child loads upstream and answers the build's requests.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import Any

from pytest_edgeconform.errors import EdgeError, UsageError
from pytest_edgeconform.recipes.edits import Edited
from pytest_edgeconform.recipes.forked import detach, log_tail
from pytest_edgeconform.recipes.functions import Functions
from pytest_edgeconform.recipes.patches import Loads
from pytest_edgeconform.recipes.reference import Reference
from pytest_edgeconform.recipes.variant import Variant


class Pristine:
    """This process as it was at ``freeze``, from which each of ``variants`` can be loaded."""

    def __init__(self, variants: Iterable[Variant]) -> None:
        self.variants, self.loads = list(variants), Loads()
        self._frozen: tuple[multiprocessing.process.BaseProcess, Connection] | None = None

    def freeze(self) -> None:
        """Take the copy, unless it has been taken."""
        if self._frozen or not self.variants:
            return
        for variant in self.variants:
            # Samples may be random, so they are made before the two processes part.
            with suppress(EdgeError):
                for program in variant.programs.values():
                    variant.samples(program)
        ours, theirs = Pipe()
        arguments = self.variants, theirs, os.getpid()
        process = multiprocessing.get_context("fork").Process(target=_wait, args=arguments)
        # As a daemon it cannot keep the interpreter from exiting.
        process.daemon = True
        process.start()
        theirs.close()
        self._frozen = process, ours

    def knows(self, variant: Variant) -> bool:
        return self._frozen is not None and self._index(variant) is not None

    def start(
        self, variant: Variant, sources: Mapping[str, Path | None], log: Path, timeout: float
    ) -> ReferenceProcess:
        """A new process that loads ``variant``. One request to it may take ``timeout`` seconds."""
        assert self._frozen
        process, connection = self._frozen
        ours, theirs = Pipe()
        try:
            with theirs:
                connection.send((self._index(variant), sources, log))
                send_handle(connection, theirs.fileno(), process.pid)
            return ReferenceProcess(ours, connection.recv(), log, timeout)
        except (EOFError, OSError) as error:
            raise EdgeError(f"no process could be started to run upstream: {error!r}") from error

    def close(self) -> None:
        if self._frozen:
            process, connection = self._frozen
            process.kill()
            process.join()
            connection.close()
            self._frozen = None

    def _index(self, variant: Variant) -> int | None:
        same = (n for n, known in enumerate(self.variants) if _same_upstream(known, variant))
        return next(same, None)


class ReferenceProcess:
    """Takes requests at once, and answers them in order."""

    def __init__(self, connection: Connection, pid: int, log: Path, timeout: float) -> None:
        self._connection, self._pid, self._log, self._timeout = connection, pid, log, timeout
        self._thread = ThreadPoolExecutor(1)
        self._ended: EdgeError | None = None

    def ask[T](self, method: Callable[..., T], *args: Any) -> Future[T]:
        """The result of calling a method of ``Reference`` with ``args``."""
        try:
            request = pickle.dumps((method.__name__, args))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(
                f"upstream runs in a process of its own, and a sample cannot be sent there: {error}"
                "; make the sample of plain values, arrays and classes that can be imported"
            ) from None
        return self._thread.submit(self._exchange, request)

    def _exchange(self, request: bytes) -> Any:
        if self._ended:
            raise self._ended
        try:
            self._connection.send_bytes(request)
            if not self._connection.poll(self._timeout):
                raise self._end(f"it took more than {self._timeout:g} s (--edge-timeout)")
            value, error = pickle.loads(self._connection.recv_bytes())
        except EOFError, OSError:
            raise self._end("its process crashed, got stuck or ran out of memory") from None
        # After an edit the model is another, so no later answer could be trusted.
        if isinstance(error, Edited):
            self._ended = error
        if error:
            raise error
        return value

    def _end(self, cause: str) -> EdgeError:
        self._ended = EdgeError(f"upstream could not be run: {cause}{log_tail(self._log)}")
        return self._ended

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        for kill in (os.killpg, os.kill):
            with suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        self._thread.shutdown()
        self._connection.close()


def _same_upstream(one: Variant, other: Variant) -> bool:
    """Whether they differ in their rewrites at most, as a variant and its ablations do."""
    parts = [part.name for part in fields(one.recipe) if part.name != "rewrites"]
    choices = [(v.backend.name, v.given_params, v.wants_standin) for v in (one, other)]
    same = all(getattr(one.recipe, part) is getattr(other.recipe, part) for part in parts)
    return same and choices[0] == choices[1]


def _wait(variants: list[Variant], connection: Connection, parent: int) -> None:
    """The life of the frozen copy."""
    detach(parent, Path(os.devnull))
    # A scan for garbage would write to every page that is shared with the parent.
    gc.freeze()
    multiprocessing.current_process().daemon = False  # Upstream may start processes.
    own = os.getpid()
    while True:
        index, sources, log = connection.recv()
        with Connection(recv_handle(connection)) as requests:
            # An ended child is reaped only here, so its id is not reused while its build lives.
            with suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)
            if (pid := os.fork()) == 0:
                try:
                    connection.close()
                    detach(own, log)
                    _serve(Functions(variants[index], sources), requests)
                finally:
                    os._exit(0)
        connection.send(pid)


def _serve(functions: Functions, requests: Connection) -> None:
    reference = None
    while True:
        request = requests.recv_bytes()
        try:
            reference = reference or Reference(functions)
            method, args = pickle.loads(request)
            answer = pickle.dumps((getattr(reference, method)(*args), None))
        except BaseException as error:  # ``pytest.skip`` and ``pytest.fail`` are no ``Exception``.
            answer = pickle.dumps((None, _sendable(error, loaded=reference is not None)))
        requests.send_bytes(answer)


def _sendable(error: BaseException, *, loaded: bool) -> BaseException:
    trace = "".join(traceback.format_exception(error)).rstrip()
    if not loaded:
        return UsageError(
            "load failed in the process that runs upstream, which sees what imports and session "
            f"fixtures have prepared, and nothing that a test or another fixture has:\n{trace}"
        )
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        return EdgeError(str(error) if isinstance(error, EdgeError) else trace)
    if not isinstance(error, EdgeError):
        copy.add_note(f"In the process that runs upstream:\n{trace}")
    return copy
