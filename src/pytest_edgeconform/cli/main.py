"""The ``edgeconform`` command. Each subcommand's module is imported only when it is run."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from pytest_edgeconform.cli.arguments import parser
from pytest_edgeconform.cli.output import UNCHECKED, complain
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.exiting import skip_last_scan

_INTERRUPTED = 130


def _tune_process() -> None:
    """For a short life: no BLAS threads that spin at import, and fewer searches for cycles."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    atexit.register(skip_last_scan)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status. Nothing that goes wrong is shown as a traceback."""
    if argv is None:
        _tune_process()
    args = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = importlib.import_module(f"{__package__}.{args.command}").run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        complain("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader has gone; without this, Python's own last flush would complain too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return UNCHECKED
    except (EdgeError, OSError) as error:
        complain(str(error))
        return UNCHECKED
    except Exception as error:
        if os.environ.get("EDGECONFORM_DEBUG"):
            raise
        complain(
            f"internal error ({type(error).__name__}: {error}); nothing was proven. "
            "Please report it, with the details that EDGECONFORM_DEBUG=1 shows"
        )
        return UNCHECKED
    return status
