"""A quick end for a process that holds millions of objects."""

import gc
import sys

from pytest_edgeconform import versions


def skip_last_scan() -> None:
    """For ``atexit``: spares the interpreter its last search for cycles.

    From 3.9, triton prints a page about leaks if its objects are not collected. torch imports it.
    """
    triton = getattr(sys.modules.get("triton"), "__version__", "")
    if versions.order(triton) < (3, 9):
        gc.freeze()
