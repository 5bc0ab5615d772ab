"""Ways to lower sooner that cannot change the bytes."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def shortcuts() -> Iterator[None]:
    """Lowering makes millions of small objects, which the collector would scan again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 50, 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
