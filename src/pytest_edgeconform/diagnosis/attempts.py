"""Runs a diagnosis so that its own failure cannot hide the verdict that it explains."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind


def attempt(goal: str, diagnose: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """What ``diagnose`` finds, and if it fails on the way, a finding that says so."""
    causes: list[Finding] = []
    try:
        for finding in diagnose():
            causes.append(replace(finding, kind=Kind.CAUSE))
    except Exception as error:
        causes.append(Finding(Kind.CAUSE, "cause.unknown", f"could not {goal}: {gist(error)}"))
    return causes


def gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
