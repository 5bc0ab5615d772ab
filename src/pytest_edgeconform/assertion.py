"""One line for people who have an export script of their own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_edgeconform import backends, versions
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.conformance.evidence import level_named, strongest
from pytest_edgeconform.conformance.known import KnownFailure
from pytest_edgeconform.conformance.policy import policy_for
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.gate import wording
from pytest_edgeconform.gate.checker import Checker
from pytest_edgeconform.gate.entry import Entry
from pytest_edgeconform.gate.plan import require_known_checks
from pytest_edgeconform.gate.verdicts import PASSED, verdicts
from pytest_edgeconform.names import harmless_lines
from pytest_edgeconform.session import RUNNING
from pytest_edgeconform.session.results import record
from pytest_edgeconform.session.settings import options_of
from pytest_edgeconform.sources import models
from pytest_edgeconform.sources.calls import calls_of

if TYPE_CHECKING:
    from torch.nn import Module


def assert_conforms(
    path: str | os.PathLike[str],
    model: Module,
    inputs: Any,
    backend: str,
    *,
    precision: str | None = None,
    settings: Mapping[str, object] | None = None,
    policy: Mapping[str, Any] | None = None,
    method: str | None = None,
    data: Sequence[str | os.PathLike[str]] = (),
    tolerances: Sequence[Tolerance] = (),
    nonfinite: Sequence[str | int] = (),
    uncompared: Sequence[str | int] = (),
    quantized: bool = False,
    repeat: bool = True,
    require: str | None = None,
    known_failures: Sequence[KnownFailure] = (),
) -> None:
    """Assert that an exported file loads, stays on the accelerator and matches its model.

    It makes the checks of ``edgeconform check``, and raises ``AssertionError`` unless all of them
    pass. For a mismatch, the message names the first module that differs. Arguments that make no
    sense raise ``UsageError``. The model is run in evaluation mode and left as it was.

    Args:
        path: The ``.pte``, ``.tflite`` or ``.onnx`` file.
        model: The untouched PyTorch model.
        inputs: A tuple of its arguments, a dict of its keywords, or a list of either for several
            samples. They go to the file by name where the names agree, and otherwise in order.
        backend: The runtime that the file is for, such as ``"litert-gpu"``.
        precision: ``"fp16"`` or ``"fp32"``. Default: the backend's own.
        settings: The backend's other settings. ``{"version": ["2.3", "2.5"]}`` checks on each.
        policy: Parts of the backend's policy to replace, such as ``{"max_rank": 4}``.
        method: The method or signature to compare. Default: the only one, or ``forward``.
        data: The ``.ptd`` files of a ``.pte``. Default: those beside it.
        tolerances: Limits other than the default ones.
        nonfinite: Outputs, by name or position, that may hold NaN or Inf where the model's do.
        uncompared: Outputs of the file that the model does not return.
        quantized: Whether ``tolerances`` alone set the limits, as a quantized file needs.
        repeat: Whether inputs A, B, A must give the same bits for A. Turn it off for a model that
            is meant to keep state.
        require: The weakest level of evidence that will do. ``--edge-require`` can raise it.
        known_failures: Faults that are accepted. The comparison's check is named ``shipped``.
    """
    __tracebackhide__ = True
    chosen, item = backends.get(backend), RUNNING.get()
    every = versions.each(settings or {})
    entry = Entry(
        path=Path(path),
        name=Path(path).name,
        backend=chosen,
        policy=policy_for(chosen, policy or {}),
        settings=every[0],
        precisions=[precision] if precision else (),
        data=tuple(map(Path, data)),
        method=method,
        original=models.of(model, calls_of(inputs)),
        tolerances=tolerances,
        nonfinite=_names(nonfinite),
        uncompared=_names(uncompared),
        quantized=quantized,
        repeat=repeat,
        require=strongest(
            level_named(require) if require else None,
            options_of(item.config).require if item else None,
        ),
        known=known_failures,
    )
    require_known_checks(entry)
    reproducer = options_of(item.config).reproducer if item else None
    checker = Checker(reproducer=reproducer, cost=bool(item and options_of(item.config).reporting))
    failures = []
    entries = [replace(entry, settings=one) for one in every]
    for verdict in list(verdicts(entries, checker)):
        for error in verdict.errors.values():
            if isinstance(error, UsageError):
                raise error
        if item:
            for outcome in verdict.outcomes.values():
                record(item, outcome.result, outcome.ending)
        if verdict.status != PASSED:
            failures += [*wording.lines(verdict), *verdict.errors]
    if failures:
        raise AssertionError(harmless_lines("\n".join(failures)).rstrip())


def _names(outputs: Sequence[str | int]) -> list[str]:
    return [outputs] if isinstance(outputs, str) else list(map(str, outputs))
