"""Says what is running and for how long, where a step takes more than a moment."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Seconds before a step is first mentioned, and between later mentions.
FIRST, EVERY = 3.0, 20.0

_listeners: list[Callable[[str], None]] = []
_under_way: list[threading.Event] = []


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Send progress lines to ``listener``, which is called from another thread."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def say(line: str) -> None:
    """Tell the listener, if there is one, that a new part of the work begins."""
    for listener in _listeners[-1:]:
        listener(line)


@contextmanager
def step(title: str, since: float | None = None) -> Iterator[None]:
    """Mention ``title`` while the block runs. Whole lines suit a terminal and a CI log alike.

    ``since`` is the ``time.monotonic`` at which the work began, if that was earlier.
    """
    start, done = since or time.monotonic(), threading.Event()

    def mention(state: str) -> None:
        # A step that has an inner one under way leaves the talking to it.
        for listener in _listeners[-1:] if _under_way[-1:] == [done] else ():
            listener(f"{title}: {state} {time.monotonic() - start:.0f} s")

    def tick() -> None:
        if done.wait(FIRST):
            return
        mention("running for")
        while not done.wait(EVERY):
            mention("running for")
        mention("ended after")

    ticker = threading.Thread(target=tick, daemon=True)
    _under_way.append(done)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
        _under_way.remove(done)
