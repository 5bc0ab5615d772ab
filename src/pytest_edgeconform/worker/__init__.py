"""Runs native code in another process, so that a crash or a hang is one error with a log."""

from pytest_edgeconform.worker.parent import Worker, WorkerDied, WorkerError

__all__ = ["Worker", "WorkerDied", "WorkerError"]
