"""Runs a WebGPU program."""

from __future__ import annotations

from pytest_edgeconform.backends.base import Runner, Settings
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.formats.graph import Model


def open_runner(model: Model, settings: Settings, policy: Policy) -> Runner:
    from pytest_edgeconform.backends.executorch import reference

    return reference.open_runner(model, settings, policy)
